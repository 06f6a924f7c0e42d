"""Rendering reactions, and carrying them out."""

import functools
from typing import Any

import salt.utils.args
import salt.utils.reactor

from salt_rs.host import Data, Host


class _Reactions(salt.utils.reactor.ReactWrap):  # type: ignore[misc]
    """Runners go to salt-rs, so that an orchestration does not share the fate of this process."""

    def __init__(self, host: Host) -> None:
        opts = host.copy_of_opts()
        opts["reactor_worker_threads"] = 0
        super().__init__(opts)
        self._host = host

    def runner(self, fun: str, **kwargs: Any) -> None:
        self._start(False, fun, kwargs)

    def wheel(self, fun: str, **kwargs: Any) -> None:
        self._start(True, fun, kwargs)

    def _start(self, is_wheel: bool, name: str, given: Data) -> None:
        # Salt has filled in its function's defaults, some of which a runner of salt-rs's does not take.
        function = self.client_cache["wheel" if is_wheel else "runner"].functions.get(name)
        defaults = salt.utils.args.arg_lookup(function)["kwargs"] if function else {}
        keywords = {
            key: value
            for key, value in given["kwarg"].items()
            if not key.startswith("__") and (key not in defaults or value is not defaults[key])
        }
        self._host.ask("start", {"is_wheel": is_wheel, "name": name, "arguments": given["arg"], "keywords": keywords})


@functools.cache
def _parts(host: Host) -> tuple[Any, _Reactions]:
    return salt.utils.reactor.Reactor(host.copy_of_opts()), _Reactions(host)


def react(host: Host, tag: str, data: Data, files: list[str]) -> None:
    renderer, reactions = _parts(host)
    for reaction in renderer.reactions(tag, data, files):
        reactions.run(reaction)
