"""Call Salt's runners and wheel functions on a master's config, and print their results as a line of JSON.

master_calls.py DIR LINE...    each line is a function and its arguments, with spaces between
"""

import json
import logging
import sys

import salt.config
import salt.loader
import salt.utils.args

logging.disable()
opts = salt.config.master_config(f"{sys.argv[1]}/master")
runners = salt.loader.runner(opts, utils=salt.loader.utils(opts))
wheels = salt.loader.wheels(opts)
results = []
for line in sys.argv[2:]:
    name, *words = line.split()
    arguments, keywords = salt.utils.args.parse_input(words, condition=False)
    arguments = [str(value) if isinstance(value, int) else value for value in arguments]
    results.append((wheels if name.startswith("key.") else runners)[name](*arguments, **keywords))
print(json.dumps(results))
