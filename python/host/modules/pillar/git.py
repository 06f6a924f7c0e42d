"""git_pillar, from the commits that salt-rs has fetched."""

import copy
import site
from pathlib import Path
from typing import Any

import salt.pillar
import salt.utils.dictupdate

site.addsitedir(str(Path(__file__).resolve().parents[2]))

from salt_rs import bridge

__opts__: dict[str, Any]
__grains__: dict[str, Any]


def ext_pillar(minion_id: str, _: object, *remotes: object) -> Any:
    opts = copy.deepcopy(__opts__)  # noqa: F821
    trees = bridge.ask("git_pillar", remotes=remotes, saltenv=opts.get("saltenv"), pillarenv=opts.get("pillarenv"))
    pillar: dict[str, Any] = {}
    for tree in trees:
        if tree["is_mounted"]:
            continue
        environment = tree["environment"]
        others = [other for other in trees if other is not tree and other["environment"] == environment]
        roots = [tree, *others] if opts["git_pillar_includes"] else [tree]
        opts["pillar_roots"] = {environment: [root["folder"] for root in roots]}
        own = salt.pillar.Pillar(opts, __grains__, minion_id, environment).compile_pillar(ext=False)  # noqa: F821
        pillar = salt.utils.dictupdate.merge(
            pillar, own, strategy=opts["pillar_source_merging_strategy"], merge_lists=opts["pillar_merge_lists"]
        )
    return pillar


bridge.give_way_if_down(globals())
