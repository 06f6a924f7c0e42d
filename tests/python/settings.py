"""Print, as JSON, the settings that this installation of Salt has, and the defaults of each role."""

import json
import pathlib
import re

import salt
import salt.config
from salt.utils import parsers
from salt.utils.immutabletypes import ImmutableDict, ImmutableList

PARSERS = {
    "master": [
        parsers.MasterOptionParser,
        parsers.SaltCMDOptionParser,
        parsers.SaltKeyOptionParser,
        parsers.SaltRunOptionParser,
    ],
    "minion": [parsers.MinionOptionParser, parsers.SaltCallOptionParser],
}
DEFAULTS = {"master": salt.config.DEFAULT_MASTER_OPTS, "minion": salt.config.DEFAULT_MINION_OPTS}

# The parts of Salt whose work salt-rs does.
CORE = """
    crypt.py fileclient.py key.py master.py minion.py runner.py template.py
    cache/__init__.py cache/consul.py cache/localfs*.py cache/redis_cache.py channel/*.py
    cli/batch.py cli/call.py cli/caller.py cli/daemons.py cli/key.py cli/run.py cli/salt.py client/__init__.py
    daemons/masterapi.py fileserver/__init__.py fileserver/roots.py grains/*.py loader/*.py matchers/*.py
    modules/cmdmod.py modules/cp.py modules/event.py modules/grains.py modules/key.py modules/mine.py
    modules/pillar.py modules/saltutil.py modules/test.py
    output/__init__.py output/highstate.py output/json_out.py output/key.py output/nested.py output/yaml_out.py
    pillar/__init__.py renderers/gpg.py renderers/jinja.py renderers/yaml.py returners/local_cache.py
    runners/jobs.py transport/*.py
    utils/event.py utils/extmods.py utils/jid.py utils/jinja.py utils/job.py utils/master.py utils/minions.py
    utils/templates.py
"""
READ = re.compile(
    r"""(?:\bopts|__opts__)(?:\.get\(\s*|\[)"([a-z][\w.]*\w)"|"([a-z][\w.]*\w)" (?:not )?in (?:self\.)?_*opts"""
)

# Salt also keeps its own state in `opts`, under names that no config sets.
STATE = """
    alert_master arg auth_trb beacons_leader caller denied detect_mode error full fun git hash_id key keydir keyname
    loaded_base_name local_masters logger master_ip master_list master_uri master_uri_list match match_dict minion_id
    multimaster outdir pend pillar pool_index pool_name pool_worker_count proxyminion proxymodule raw resource_type
    resources ret saltversion secrets selected_target_option source_ip subproxy tgt tgt_type uid workers_ipc_name
"""


def read_by_core():
    root = pathlib.Path(salt.__file__).parent
    names = set()
    for pattern in CORE.split():
        for path in root.glob(pattern):
            text = path.read_text()
            # The Redis driver gives that name to a copy whose keys have lost their prefix.
            if path.name == "redis_cache.py":
                text = re.sub(r"\bopts\b", "copy", text)
            names.update(got or tested for got, tested in READ.findall(text))
    return names - set(STATE.split())


def flags(role):
    """Salt fills each flag from the setting of the same name."""
    return {option.dest for parser in PARSERS[role] for option in parser()._get_all_options() if option.dest}


def thaw(value):
    return {ImmutableDict: dict, ImmutableList: list}.get(type(value), list)(value)


other_defaults = {*salt.config.DEFAULT_API_OPTS, *salt.config.DEFAULT_PROXY_MINION_OPTS}
names = {role: sorted({*DEFAULTS[role], *flags(role)}) for role in DEFAULTS}
names["either"] = sorted({*salt.config.VALID_OPTS, *other_defaults, *read_by_core()})
print(json.dumps({"names": names, "defaults": DEFAULTS}, default=thaw))
