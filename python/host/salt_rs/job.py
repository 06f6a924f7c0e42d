"""One function of a minion's job."""

import contextlib
import fcntl
import os
import time
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import salt.exceptions
import salt.loader
import salt.minion
import salt.payload
import salt.utils.args

from salt_rs import minion
from salt_rs.host import Data, Host


def _reply(value: object, retcode: int, outputter: object = None) -> Data:
    return {"return": value, "retcode": retcode, "out": outputter}


def _private(path: Path) -> BinaryIO:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


@contextlib.contextmanager
def _listed(opts: Data, functions: Any, job: Data, is_exclusive: bool, waits: bool) -> Iterator[list[str]]:
    """List the job where Salt's modules look, unless a state run is in its way. Gives those.

    Salt's own check lets two runs that start together both refuse, and its queue needs a Python minion.
    """
    entry = Path(opts["cachedir"], "proc", job["jid"])
    conflicts: list[str] = []
    with _private(entry.parents[1] / "salt-rs/state-queue") if waits else contextlib.nullcontext() as queue:
        if queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
        while True:
            with _private(entry.parents[1] / "salt-rs/state-lock") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                conflicts = functions["state.running"]() if is_exclusive else []
                if not conflicts:
                    staged = entry.parents[1] / f"salt-rs/job-{os.getpid()}"
                    with _private(staged) as file:
                        file.write(salt.payload.dumps({**job, "pid": os.getpid()}))
                    entry.parent.mkdir(exist_ok=True)
                    staged.rename(entry)
            if not conflicts or not waits:
                break
            time.sleep(0.2)
    try:
        yield conflicts
    finally:
        entry.unlink(missing_ok=True)


def _execute(opts: Data, functions: Any, job: Data, function: Any, arguments: list[object], keywords: Data) -> Any:
    names = job.get("module_executors") or opts.get("module_executors") or ["direct_call"]
    names = [names] if isinstance(names, str) else list(names)
    if opts.get("sudo_user"):
        names[-1] = "sudo"
    if names == ["direct_call"]:
        return function(*arguments, **keywords)
    executors = salt.loader.executors(opts, functions=functions, context=functions.pack["__context__"])
    for name in names:
        if f"{name}.execute" not in executors:
            raise salt.exceptions.SaltInvocationError(f"Executor '{name}' is not available")
        result = executors[f"{name}.execute"](opts, job, function, arguments, keywords)
        if result is not None:
            return result
    return None


def _gathered(parts: list[object]) -> object:
    """What a function that yields comes to."""
    maps = [part for part in parts if isinstance(part, dict)]
    return {key: value for part in maps for key, value in part.items()} if maps == parts else parts


def _is_keywords(value: object) -> bool:
    return isinstance(value, dict) and value.get("__kwarg__") is True


def _call(opts: Data, functions: Any, job: Data, given: list[object], is_nested: bool) -> Data:
    name = job["fun"]
    function = functions[name]
    # salt-rs has taken out the keywords, so a value that looks like one is not.
    arguments = [value for value in given if not _is_keywords(value)]
    marked = list(filter(_is_keywords, given))
    _, keywords = salt.minion.load_args_and_kwargs(function, marked, None if is_nested else job)
    takes_queue = "queue" in salt.utils.args.get_function_argspec(function).args
    is_state_run = name.startswith("state.") and (takes_queue or name in ("state.apply", "state.test"))
    waits = is_state_run and bool(keywords.pop("queue", functions["config.option"]("state_queue", False)))
    if is_state_run:
        keywords["queue"] = False
    outputter = getattr(function, "__outputter__", None)
    with _listed(opts, functions, job, is_state_run and not keywords.get("concurrent"), waits) as conflicts:
        if conflicts:
            return _reply(conflicts, 1, outputter)
        value = _execute(opts, functions, job, function, arguments, keywords)
        if isinstance(value, types.GeneratorType):
            value = _gathered(list(value))
    has_failed = isinstance(value, dict) and not (value.get("result", True) and value.get("success", True))
    return _reply(value, functions.pack["__context__"].get("retcode") or int(has_failed), outputter)


def _explained(error: Exception, name: str, functions: Any) -> str:
    """In the words of a Python minion, which scripts look for."""
    if isinstance(error, salt.exceptions.CommandNotFoundError):
        return f"Command required for '{name}' not found: {error}"
    if isinstance(error, salt.exceptions.CommandExecutionError):
        return f"ERROR: {error}"
    if isinstance(error, (salt.exceptions.SaltInvocationError, salt.exceptions.SaltClientError)):
        return f"ERROR executing '{name}': {error}"
    if isinstance(error, TypeError):
        return f"Passed invalid arguments to {name}: {error}\n{functions[name].__doc__ or ''}"
    return f"The minion function caused an exception: {traceback.format_exc()}"


def _run(host: Host, surroundings: Data, job: Data, arguments: list[object], is_nested: bool) -> Data:
    functions = minion.load_functions(host, **surroundings)
    name = job["fun"]
    if name not in functions:
        return {"unavailable": functions.missing_fun_string(name)}
    try:
        return _call(host.opts, functions, job, arguments, is_nested)
    except Exception as error:  # noqa: BLE001
        # The function that called this one must not take an error for a result, as for the mine.
        if is_nested:
            return {"raised": f"{type(error).__name__}: {error}"}
        return _reply(_explained(error, name, functions), 1, "nested")


def run(host: Host, result_file: str | None, **call: Any) -> Data:
    """If the job restarts the minion, the next one waits for the lock on `result_file`, and reads that."""
    if result_file is None:
        return _run(host, **call)
    with _private(Path(result_file)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(b"%10d" % os.getpid())
        file.flush()
        reply = _run(host, **call)
        if host.is_orphan():
            file.write(salt.payload.dumps(reply))
    return reply
