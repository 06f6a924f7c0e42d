"""An engine, in this process."""

from typing import Any

import salt.engines

from salt_rs.host import CallError, Host


class _InThisProcess:
    """Stands in for Salt's manager of processes."""

    engine: Any = None

    def add_process(self, kind: Any, args: tuple[object, ...], **_: object) -> None:
        self.engine = kind(*args)


def run(host: Host, entry: object) -> None:
    opts = host.copy_of_opts()
    opts["engines"] = [entry]
    manager = _InThisProcess()
    salt.engines.start_engines(opts, manager)
    if manager.engine is None:
        raise CallError("Python Salt has no such engine")
    manager.engine.run()
