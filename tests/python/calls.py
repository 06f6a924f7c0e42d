"""Run calls on a masterless Python minion, in one process, and print their returns as a JSON list."""

import json
import os
import sys

import salt.config
import salt.minion
import salt.utils.args

config, *calls = sys.argv[1:]
opts = salt.config.minion_config(config)
opts["local"] = True
os.makedirs(opts["cachedir"])
minion = salt.minion.SMinion(opts)
returns = []
for call in calls:
    function, *words = call.split(" ")
    args, kwargs = salt.utils.args.parse_input(words, condition=False)
    if function.startswith("cmd."):
        # As for any job, and for salt-call.
        kwargs["python_shell"] = True
    if function.startswith("pillar."):
        kwargs["unmask"] = True
    returns.append(json.loads(json.dumps(minion.functions[function](*args, **kwargs))))
print(json.dumps(returns))
