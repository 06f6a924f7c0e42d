"""Use a master as programs do, through Salt's own clients, and print what they got as JSON.

client.py DIR HELPERS_VENV
"""

import glob
import json
import os
import sys

import salt.client
import salt.config
import salt.runner
import salt.wheel

folder, helpers = sys.argv[1:]
sys.path += glob.glob(f"{helpers}/lib/*/site-packages")
os.environ["SALT_MASTER_CONFIG"] = f"{folder}/master"

import testinfra

opts = salt.config.client_config(f"{folder}/master")
client = salt.client.LocalClient(mopts=opts)
credentials = {"key": client.key, "user": client.salt_user}
wheel = salt.wheel.WheelClient(opts).master_call(fun="key.list", match="acc", **credentials)
listed = client.cmd(["ours", "no key"], ["test.echo"], [["hi"]], tgt_type="list")
got = {
    "ping": client.cmd("*", "test.ping"),
    "keywords": client.cmd("os_role:web", "test.arg", ["a", "n=1"], kwarg={"k": [2]}, tgt_type="grain")["ours"]["args"],
    "list of one": listed["ours"],
    "no key": listed["no key"].splitlines()[0],
    "nodegroup": client.cmd("webs", "test.ping", tgt_type="nodegroup"),
    "slow": client.cmd("ours", "cmd.run", ["sleep 2; echo late"], timeout=1),
    "retcode": client.cmd("ours", "cmd.run", ["exit 3"], full_return=True)["ours"]["retcode"],
    "runner": salt.runner.RunnerClient(opts).cmd_sync({"fun": "manage.up", "kwarg": {"tgt": "ours"}, **credentials}),
    "wheel": [wheel["data"]["return"], wheel["data"]["success"]],
    "testinfra": {host.backend.host: host.check_output("echo hi") for host in testinfra.get_hosts(["salt://*"])},
}
print(json.dumps(got))
