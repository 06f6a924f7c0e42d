"""Print what Salt's own compiler makes of pillar trees, each on a line of JSON, with null for a failure.

render_pillar.py GRAINS trees DIR...    one pillar for each master's folder
render_pillar.py GRAINS files DIR SLS...    one pillar for each SLS file of one folder
"""

import copy
import json
import logging
import sys

import salt.config
import salt.pillar
import salt.utils.yaml


def compiler(folder, grains):
    opts = salt.config.master_config(f"{folder}/master")
    return salt.pillar.Pillar(opts, copy.deepcopy(grains), grains["id"], "base", pillarenv=opts["pillarenv"])


def main(grains_file, mode, *names):
    logging.disable()
    with open(grains_file) as file:
        grains = salt.utils.yaml.safe_load(file)
    if mode == "trees":
        pillars = [compiler(folder, grains).compile_pillar() for folder in names]
        results = [(pillar, pillar.get("_errors")) for pillar in pillars]
    else:
        shared = compiler(names[0], grains)
        results = [shared.render_pillar({"base": [sls]}) for sls in names[1:]]
    for pillar, errors in results:
        print(json.dumps(None if errors else pillar, ensure_ascii=False))


main(*sys.argv[1:])
