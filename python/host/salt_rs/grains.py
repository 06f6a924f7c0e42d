"""The grains that only Python can find: some of Salt's, and the site's own."""

import inspect
import logging

import salt.loader

from salt_rs.host import Data, Host

log = logging.getLogger(__name__)

# salt-rs has these, and they wait for DNS or read the config.
_SKIPPED = ("core.fqdns", "core.hostname", "core.ip_fqdn", "extra.config", "opts.opts")


def collect(host: Host, known: Data, earlier: Data) -> Data:
    """The grains of each function, in the order that they are laid over each other.

    One that fails keeps what it gave `earlier`, which may be a guard.
    """
    host.opts["grains"] = {}
    functions = salt.loader.grain_funcs(host.opts, context={})
    names = [name for name in functions if name not in _SKIPPED and "." in name]
    custom = [name for name in names if functions[name].__module__.startswith("salt.loaded.ext.")]
    unloadable = [module for module, cause in functions.missing_modules.items() if isinstance(cause, BaseException)]
    kept = {name: grains for name, grains in earlier.items() if name.split(".")[0] in unloadable}
    for name in kept:
        log.error("the grains of %s stay as they were, because its module cannot be loaded", name)
    found: Data = {"salts": {}, "custom": kept}
    so_far = dict(known)
    for name in sorted(names, key=lambda name: (name in custom, not name.startswith("core."))):
        offered = {"grains": so_far, "proxy": None}
        parameters = inspect.signature(functions[name]).parameters
        try:
            grains = functions[name](**{key: value for key, value in offered.items() if key in parameters})
        except Exception:
            log.exception("the grains of %s stay as they were", name)
            grains = earlier.get(name)
        if not isinstance(grains, dict):
            continue
        if name in custom:
            found["custom"][name] = grains
            so_far = {**so_far, **grains}
        else:
            found["salts"].update(grains)
            so_far = {**grains, **so_far}
    return found
