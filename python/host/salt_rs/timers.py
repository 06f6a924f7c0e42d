"""A minion's schedule and beacons, and the events by which Salt's modules manage them."""

import copy
import logging
import time
from typing import Any

import salt.beacons
import salt.config
import salt.minion

from salt_rs import minion, schedule
from salt_rs.host import Data, Host

log = logging.getLogger(__name__)

_IDLE_SECONDS = 30


def _has_entries(entries: object) -> bool:
    return isinstance(entries, dict) and any(name != "enabled" and not str(name).startswith("__") for name in entries)


class _Timers:
    """Has the attributes that `manage_schedule` and `manage_beacons` expect of Salt's minion."""

    beacons_leader = True

    def __init__(self, host: Host, surroundings: Data, ignored: list[str]) -> None:
        self._host = host
        self._ignored = ignored
        self._as_received: Data = {}
        self.beacons: Any = None
        self.schedule: Any = None
        # Salt's modules save their changes there, and this may be the second process.
        saved = salt.config.minion_config(host.opts["conf_file"], env_var="", minion_id=host.opts["id"])
        for name in ("schedule", "beacons"):
            host.opts[name] = {} if name in ignored else copy.deepcopy(saved[name] or {})
        self.reload(surroundings)

    def reload(self, surroundings: Data) -> None:
        opts = self._host.opts
        pillar = surroundings["pillar"]
        for name in self._ignored:
            pillar.pop(name, None)
        received = copy.deepcopy(pillar.get("schedule"))
        running = opts.get("pillar", {}).get("schedule")
        self.functions = minion.load_functions(self._host, **surroundings)
        received = received if isinstance(received, dict) else {}
        # An entry holds the time of its next run, which an equal one must not reset.
        for name, entry in received.items():
            if entry == self._as_received.get(name) and name in running:
                opts["pillar"]["schedule"][name] = running[name]
        self._as_received = received
        if self.schedule is None:
            self.schedule = schedule.timetable(self._host, self.functions)
        self.schedule.functions = self.functions
        earlier = self.beacons
        if earlier is not None and hasattr(earlier, "close_beacons"):
            earlier.close_beacons()
        self.beacons = salt.beacons.Beacon(opts, self.functions)
        self.beacons.interval_map = earlier.interval_map if earlier else {}

    def _beacon_settings(self) -> Any:
        return self.functions["config.merge"]("beacons", self._host.opts["beacons"], omit_opts=True)

    def has_work(self) -> bool:
        opts = self._host.opts
        return any(map(_has_entries, (opts["schedule"], opts["pillar"].get("schedule"), self._beacon_settings())))

    def tick(self) -> None:
        for part in (self.schedule.eval, self._poll_beacons):
            try:
                part()
            except ConnectionError:
                raise
            except Exception:
                log.exception("the schedule or the beacons have failed")

    def _poll_beacons(self) -> None:
        settings = self._beacon_settings()
        events = settings and self.beacons.process(settings, self._host.opts["grains"])
        if events:
            self._host.ask("beacons", events)


def run(host: Host, surroundings: Data, ignored: list[str]) -> None:
    """This ends when there has been nothing to do for a while."""
    timers = _Timers(host, surroundings, ignored)
    due = busy_at = time.monotonic()
    while time.monotonic() < busy_at + _IDLE_SECONDS:
        news = host.ask("news", max(0.0, due - time.monotonic()))
        if news["surroundings"]:
            timers.reload(news["surroundings"])
        for tag, data in news["events"]:
            name = "manage_schedule" if tag.startswith("manage_schedule") else "manage_beacons"
            getattr(salt.minion.Minion, name)(timers, tag, data)
        if time.monotonic() >= due:
            timers.tick()
            due = max(due + host.opts["loop_interval"], time.monotonic())
        if news["events"] or timers.has_work():
            busy_at = time.monotonic()
