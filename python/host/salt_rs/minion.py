"""Salt's execution modules, on the grains, the pillar and the session of a salt-rs minion."""

import contextlib
import importlib
import importlib.util
import os
from typing import Any

import salt.crypt
import salt.loader
import salt.utils.files

from salt_rs.host import Data, Host


def set_data(opts: Data, grains: Data, pillar: Data) -> None:
    if importlib.util.find_spec("salt.utils.secret"):
        pillar = importlib.import_module("salt.utils.secret").hide(pillar)
    opts["grains"] = grains
    opts["pillar"] = pillar


def _use_session(opts: Data, master: Data) -> None:
    """Another sign-in would fire `salt/auth`, which may have a reaction that starts this job again."""
    opts.update(master["settings"])
    key = salt.crypt.AsyncAuth._AsyncAuth__key(opts)
    salt.crypt.AsyncAuth.creds_map[key] = {**master["keys"], "master_uri": opts["master_uri"]}


_walk = salt.utils.files.safe_walk


def _hide_own_folder(cachedir: str) -> None:
    """`saltutil.clear_cache` would delete the daemon's journal, guards and locks."""
    own = os.path.join(cachedir, "salt-rs")

    def walk(top: str, *more: object, **keywords: object) -> Any:
        return iter(()) if top == own else _walk(top, *more, **keywords)

    salt.utils.files.safe_walk = walk


def load_functions(host: Host, grains: Data, pillar: Data, master: Data | None, settings: Data) -> Any:
    opts = host.opts
    opts.update(settings)
    opts["multiprocessing"] = True
    set_data(opts, grains, pillar)
    _hide_own_folder(opts["cachedir"])
    if master is not None:
        _use_session(opts, master)

    def reload_grains(*_: object, **__: object) -> Data:
        nonlocal grains
        with contextlib.suppress(ConnectionError):
            grains = host.ask("grains")
        return grains

    salt.loader.grains = reload_grains
    context: Data = {}
    return salt.loader.minion_mods(opts, utils=salt.loader.utils(opts, context=context), context=context)
