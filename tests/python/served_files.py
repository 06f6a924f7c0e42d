"""Print, on a line of JSON for each master's folder, what Salt serves from its backends and as pillar.

served_files.py ENVIRONMENTS DIR...    the environments are separated by commas
"""

import json
import logging
import sys

import salt.config
import salt.fileserver
import salt.pillar
import salt.pillar.git_pillar
import salt.utils.gitfs


def files(server, environment):
    def load(**more):
        return {"saltenv": environment, **more}

    def describe(name):
        digest, stat = server.file_hash_and_stat(load(path=name))
        return [digest["hsum"], stat[0]] if digest else None

    try:
        names = server.file_list(load())
    except ValueError:
        # Salt fails on a commit id unless every remote has that commit.
        return None
    return {
        "files": {name: describe(name) for name in names},
        "folders": server.dir_list(load()),
        "links": server.symlink_list(load()),
    }


def pillar(opts, environment):
    compiler = salt.pillar.Pillar(dict(opts), {"id": "web1", "os": "Debian"}, "web1", None, pillarenv=environment)
    return compiler.compile_pillar()


def served(folder, environments):
    opts = salt.config.master_config(f"{folder}/master")
    module = salt.pillar.git_pillar
    for source in opts["ext_pillar"]:
        options = module.PER_REMOTE_OVERRIDES, module.PER_REMOTE_ONLY, module.GLOBAL_ONLY
        salt.utils.gitfs.GitPillar(opts, source["git"], *options).fetch_remotes()
    if opts["ext_pillar"]:
        return {environment or "": pillar(opts, environment) for environment in [None, *environments]}
    # Salt keeps one GitFS for the whole process.
    salt.utils.gitfs.GitFS.instance_map.clear()
    server = salt.fileserver.Fileserver(opts)
    server.update()
    return {"": sorted(server.envs())} | {environment: files(server, environment) for environment in environments}


logging.disable()
for folder in sys.argv[2:]:
    print(json.dumps(served(folder, sys.argv[1].split(","))))
