"""Sending events, jobs and returns to returners."""

import functools
from collections.abc import Callable
from typing import Any

import salt.loader
import salt.minion
import salt.utils.args

from salt_rs import minion
from salt_rs.host import CallError, Data, Host


@functools.cache
def of_master(host: Host) -> Any:
    return salt.minion.MasterMinion(host.copy_of_opts(), states=False, rend=False)


def _function(returners: Any, name: str) -> Any:
    if name not in returners:
        raise CallError(returners.missing_fun_string(name))
    return returners[name]


def _each(items: list[Any], send: Callable[[Any], object]) -> None:
    """One failure keeps nothing else from being sent. The first is raised at the end."""
    failures = []
    for item in items:
        try:
            send(item)
        except Exception as error:  # noqa: BLE001
            failures.append(error)
    if failures:
        raise failures[0]


def send_return(host: Host, names: list[str], load: Data, surroundings: Data | None = None) -> None:
    if surroundings is None:
        returners = of_master(host).returners
    else:
        returners = salt.loader.returners(host.opts, minion.load_functions(host, **surroundings))
    load["id"] = host.opts["id"]
    _each(names, lambda name: _function(returners, f"{name}.returner")(load))


def send_events(host: Host, names: list[str], events: list[Data]) -> None:
    _each(names, lambda name: _function(of_master(host).returners, f"{name}.event_return")(events))


def save_job(host: Host, names: list[str], load: Data) -> None:
    returners = of_master(host).returners
    minions = load.pop("minions")

    def save(name: str) -> None:
        if f"{name}.prep_jid" in returners:
            returners[f"{name}.prep_jid"](False, passed_jid=load["jid"])
        save_load = _function(returners, f"{name}.save_load")
        parameters = salt.utils.args.get_function_argspec(save_load)
        takes_minions = "minions" in parameters.args or parameters.keywords
        save_load(load["jid"], load, **({"minions": minions} if takes_minions else {}))

    _each(names, save)


def save_return(host: Host, names: list[str], load: Data, job: Data | None) -> None:
    """`job` is given if no master sent it."""
    if job is not None:
        save_job(host, names, job)
    _each(names, lambda name: _function(of_master(host).returners, f"{name}.returner")(load))


def expire(host: Host, names: list[str]) -> None:
    returners = of_master(host).returners
    _each([f"{name}.clean_old_jobs" for name in names], lambda name: name in returners and returners[name]())
