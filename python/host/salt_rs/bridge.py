"""The way from any Python process to a salt-rs master's cache, git remotes and runners."""

import os
import socket
from pathlib import Path
from types import FunctionType
from typing import Any

import salt.exceptions
import salt.payload

from salt_rs import frames

_FOLDER = Path(__file__).resolve().parents[1]
_SOCKET = (_FOLDER / "socket").read_text()


def _connect() -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(_SOCKET)
    except OSError:
        connection.close()
        raise
    return connection


def ask(question: str, /, error_type: type[Exception] = salt.exceptions.SaltException, **details: object) -> Any:
    """Each question has a connection of its own, so threads and forks need no care."""
    try:
        with _connect() as connection:
            frames.send(connection, salt.payload.dumps({"ask": question, **details}, use_bin_type=True))
            answer = salt.payload.loads(frames.receive(connection), encoding="utf-8")
    except OSError as error:
        raise error_type(f"cannot reach salt-rs at {_SOCKET}: {error}") from error
    if "failed" in answer:
        raise error_type(answer["failed"])
    return answer["done"]


def run(name: str, **keywords: object) -> Any:
    """Call one of salt-rs's runners."""
    return ask("runner", name=name, keywords=keywords)


def load_hidden(module: dict[str, Any]) -> dict[str, Any]:
    """Add to a module all that is in the one of Salt's that it hides, and return a copy of that."""
    hidden = Path(salt.__file__).parent.joinpath(*Path(module["__file__"]).parts[-2:])
    exec(compile(hidden.read_bytes(), hidden, "exec"), module)  # noqa: S102
    return dict(module)


def give_way_if_down(module: dict[str, Any]) -> None:
    """With no salt-rs to ask, turn a module into the one of Salt's that it hides.

    A master that was killed leaves its modules behind, and Salt's own may be started next.
    """
    try:
        _connect().close()
    except OSError:
        for name in [name for name, value in module.items() if isinstance(value, FunctionType)]:
            del module[name]
        module["__func_alias__"] = {}
        try:
            load_hidden(module)
        except FileNotFoundError:
            module["__virtual__"] = lambda: (False, "salt-rs is not running")


def prefer_own_modules() -> None:
    """For a child of salt-rs. Salt reads the config again in places, so no setting would reach all its loaders."""
    import salt.loader
    import salt.utils.minions

    original = salt.loader._module_dirs

    def module_dirs(opts: object, kind: str, *more: object, **keywords: object) -> list[str]:
        own = os.path.join(_FOLDER, "modules", kind)
        return [own] * os.path.isdir(own) + list(original(opts, kind, *more, **keywords))

    def connected_ids(_: object, subset: Any = None, show_ip: bool = False) -> set[object]:
        present = run("manage.present", subset=list(subset or ()), show_ip=show_ip)
        return set(present.items() if show_ip else present)

    salt.loader._module_dirs = module_dirs
    salt.utils.minions.CkMinions.connected_ids = connected_ids
