"""Salt's reading of `schedule`. It only says when a job is due, and salt-rs runs that."""

import time
from typing import Any

import salt.loader
import salt.utils.schedule

from salt_rs.host import Data, Host


def _listed(names: object) -> list[object]:
    return names if isinstance(names, list) else [names] if names else []


class Timetable(salt.utils.schedule.Schedule):  # type: ignore[misc]
    host: Host

    def _check_max_running(self, _: str, entry: Data, *__: object) -> Data:
        return entry

    def _run_job(self, function: str, entry: Data, jid: str | None = None) -> None:
        # Those are a Python minion's own, which it has left in the config.
        if entry.get("dry_run") or str(entry["name"]).startswith("__"):
            return
        returners = _listed(entry.get("returner")) + _listed(self.schedule_returner)
        job = {
            "schedule": entry["name"],
            "name": function,
            "arguments": _listed(entry.get("args")),
            "keywords": entry.get("kwargs", {}),
            "at_most": int(entry.get("maxrunning", 1)) if entry.get("jid_include", True) else None,
            "returners": list(dict.fromkeys(returners)),
            "ret_config": entry.get("return_config"),
            "ret_kwargs": entry.get("return_kwargs"),
            "metadata": entry.get("metadata"),
            "return_job": entry.get("return_job", True),
        }
        self.host.ask("due", job)


def timetable(host: Host, functions: Any) -> Any:
    made = Timetable(host.opts, functions, returners={}, new_instance=True)
    made.host = host
    return made


def of_master(host: Host) -> None:
    """This never ends."""
    # Salt takes a time for due if it is within the last interval.
    host.opts["loop_interval"] = 1
    schedule = timetable(host, salt.loader.runner(host.opts, utils=salt.loader.utils(host.opts)))
    while True:
        schedule.eval()
        host.ask("alive")
        time.sleep(1 - time.time() % 1 + 0.05)
