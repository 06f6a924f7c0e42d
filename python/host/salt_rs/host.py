"""One child process: it loads the config, and then carries out one call at a time."""

import contextlib
import copy
import importlib
import os
import socket
import traceback
from collections.abc import Iterator
from typing import Any

import salt.config
import salt.payload
import salt.utils.verify

from salt_rs import frames, logs

Data = dict[str, Any]


class CallError(Exception):
    """A failure that needs no traceback."""


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


class Host:
    """What every call is given."""

    def __init__(self) -> None:
        # The copy is not inherited, and modules that read stdin get nothing.
        self._connection = socket.socket(fileno=os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._pid = os.getpid()
        self._parent = os.getppid()
        self.opts: Data = {}

    def copy_of_opts(self) -> Data:
        """Salt's classes write to the opts that they are given."""
        return copy.deepcopy(self.opts)

    def is_orphan(self) -> bool:
        return os.getppid() != self._parent

    def ask(self, question: str, details: object = None) -> Any:
        """Have salt-rs do something in the middle of a call."""
        if os.getpid() != self._pid:
            raise ConnectionError("a forked process cannot reach salt-rs")
        self.send({"ask": question, "with": details})
        return self.receive()

    def send(self, message: Data) -> None:
        frames.send(self._connection, salt.payload.dumps(message))

    def receive(self) -> Any:
        return salt.payload.loads(frames.receive(self._connection))


def start(host: Host, role: str, settings: Data, log: Data, switches_user: bool) -> str:
    """The first call. The settings are those that salt-rs has read, whatever the files say by now."""
    logs.set_up(**log)
    if role == "master":
        importlib.import_module("salt_rs.bridge").prefer_own_modules()
    load = salt.config.master_config if role == "master" else salt.config.minion_config
    with (
        replaced(salt.config, "load_config", lambda *_, **__: settings),
        replaced(salt.config, "include_config", lambda *_, **__: {}),
    ):
        host.opts = load(settings["conf_file"], env_var="")
    host.opts["__cli"] = f"salt-{role}"
    if switches_user and not salt.utils.verify.check_user(host.opts["user"]):
        raise CallError(f"cannot become the user {host.opts['user']}")
    return str(importlib.import_module("salt.version").__version__)


def _carry_out(host: Host, request: Data) -> None:
    module, name = request["call"].split(".")
    try:
        function = getattr(importlib.import_module(f"salt_rs.{module}"), name)
        host.send({"done": function(host, **request["with"])})
    except CallError as error:
        host.send({"failed": str(error)})
    except Exception as error:  # noqa: BLE001
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = logs.without_source(str(error))
        host.send({"failed": f"{place.filename}, line {place.lineno}: {type(error).__name__}: {cause}"})


def serve() -> None:
    host = Host()
    with contextlib.suppress(ConnectionError):
        while True:
            _carry_out(host, host.receive())
    # A thread that a module has left behind must not keep the process alive.
    os._exit(0)
