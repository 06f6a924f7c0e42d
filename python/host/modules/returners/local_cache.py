"""Salt's own job cache, with the jobs and returns of the other masters of a group."""

import logging
import site
from pathlib import Path
from typing import Any

import salt.exceptions
import salt.utils.jid

site.addsitedir(str(Path(__file__).resolve().parents[2]))

from salt_rs import bridge

_own = bridge.load_hidden(globals())


def _ask(action: str, jid: object = None) -> Any:
    answer = bridge.ask("jobs", salt.exceptions.SaltCacheError, action=action, jid=str(jid))
    if "gap" in answer:
        logging.getLogger(__name__).warning("The answer is partial, because %s", answer["gap"])
    return answer.get("found")


def returner(load: dict[str, Any]) -> Any:
    outcome = _own["returner"](load)
    _ask("written", load["jid"])
    return outcome


def save_load(jid: str, clear_load: dict[str, Any], minions: Any = None, recurse_count: int = 0) -> Any:
    outcome = _own["save_load"](jid, clear_load, minions, recurse_count)
    _ask("written", jid)
    return outcome


def get_load(jid: str) -> Any:
    return _own["get_load"](jid) or _ask("load", jid)


def get_jid(jid: str) -> Any:
    return _ask("returns", jid) | _own["get_jid"](jid)


def get_jids() -> Any:
    return {jid: salt.utils.jid.format_jid_instance(jid, load) for jid, load in _ask("loads").items()}


def get_jids_filter(count: int, filter_find_job: bool = True) -> Any:
    jobs = [salt.utils.jid.format_jid_instance_ext(jid, load) for jid, load in sorted(_ask("loads").items())]
    jobs = [job for job in jobs if not (filter_find_job and job["Function"] == "saltutil.find_job")]
    return jobs[max(len(jobs) - count, 0) :]


bridge.give_way_if_down(globals())
