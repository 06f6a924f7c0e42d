"""print_states.py FILE STATE_OUTPUT STATE_VERBOSE: web1's state run, as Salt prints it."""

import json
import sys

import salt.config
import salt.output

file, mode, verbose = sys.argv[1:]
opts = salt.config.master_config(None) | {"color": False, "state_output_profile": True}
opts |= {"state_output": mode, "state_verbose": verbose == "True"}
with open(file) as states:
    print(salt.output.out_format({"web1": json.load(states)}, "highstate", opts))
