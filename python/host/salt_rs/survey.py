"""For `salt-rs check`: the modules that the config names, and that this Salt cannot load."""

import importlib.util
from collections.abc import Iterator
from typing import Any

import salt.loader

from salt_rs import returners
from salt_rs.host import Data, Host


def _lacking(setting: str, modules: Any, names: list[str]) -> Iterator[tuple[str, str]]:
    for name in names:
        if name not in modules:
            yield setting, modules.missing_fun_string(name)


def master(host: Host, wanted: Data) -> list[tuple[str, str]]:
    """`wanted` has the functions that each setting needs."""
    opts = host.copy_of_opts()
    base = returners.of_master(host)
    runners = salt.loader.runner(opts, utils=base.utils)
    loaders = {
        "engines": lambda: salt.loader.engines(opts, base.functions, runners, base.utils),
        "ext_pillar": lambda: salt.loader.pillars(opts, base.functions)._dict,
        "external_auth": lambda: salt.loader.auth(opts),
        "master_tops": lambda: salt.loader.tops(opts)._dict,
        "schedule": lambda: runners,
    }
    found: list[tuple[str, str]] = []
    for setting, names in wanted.items():
        found += _lacking(setting, loaders[setting]() if setting in loaders else base.returners, names)
    if opts.get("rest_cherrypy") and not importlib.util.find_spec("cherrypy"):
        found.append(("rest_cherrypy", "CherryPy is not installed."))
    return found
