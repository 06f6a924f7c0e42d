"""Load salt-rs's master and Python Salt's with the same fleet, and print a Markdown table.

CPU time is that of all of a master's processes, less what they use when idle. Its command is not counted.
"""

import contextlib
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from daemons import Command, daemon, memory_mib
from rig import Site, Swarm, arguments, cpu_seconds, loopback_bytes, swarm
from servers import wait_until

# Rounds are repeated until there have been this many sign-ins or returns.
LEAST_SAMPLE = 5000
IDLE_SECONDS = 10
# The best of so many is reported.
PINGS = 3


@contextlib.contextmanager
def listening(master: Command, site: Site) -> Iterator[int]:
    def answers() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", site.port)) == 0

    with daemon(master) as group:
        wait_until(answers, "starting the master")
        yield group


@dataclass
class Ping:
    answered: int
    seconds: float
    moved_bytes: int

    def __str__(self) -> str:
        each = self.moved_bytes / max(self.answered, 1) / 1000
        return f"{self.seconds:.2f} s, {self.answered:,} answer, {each:,.1f} kB each"


def ping(client: Command, *target: str) -> Ping:
    start, before = time.monotonic(), loopback_bytes()
    done = subprocess.run([*client, *target, "test.ping", "-t", "120", "--out=txt"], capture_output=True, check=False)
    seconds = time.monotonic() - start
    # Copies for minions that were not selected may still be on their way.
    time.sleep(seconds)
    return Ping(done.stdout.count(b": True\n"), seconds, loopback_bytes() - before)


def best(pings: list[Ping]) -> str:
    return str(min(pings, key=lambda ping: (-ping.answered, ping.seconds)))


def idle_cpu(group: int) -> float:
    before = cpu_seconds(group)
    time.sleep(IDLE_SECONDS)
    return (cpu_seconds(group) - before) / IDLE_SECONDS


def cpu_for_each(group: int, idle_rate: float, fleet: Swarm, count: str, round_: Callable[[], object]) -> str:
    start, cpu, before = time.monotonic(), cpu_seconds(group), fleet.counts()[count]
    while (done := fleet.counts()[count] - before) < LEAST_SAMPLE:
        round_()
    used = cpu_seconds(group) - cpu - idle_rate * (time.monotonic() - start)
    return f"{used / done * 1000:.3f} ms"


def measure(
    salt_rs: Path, master: Command, client: Command, site: Site, minions: int, options: list[str]
) -> Iterator[tuple[str, str]]:
    with contextlib.ExitStack() as first_run:
        group = first_run.enter_context(listening(master, site))
        with swarm(salt_rs, site, minions, "--at-once=20", *options) as fleet:

            def is_whole() -> bool:
                return fleet.counts()["ready"] == minions and not site.metrics().get("salt_subscribers_unnamed")

            def sign_in() -> None:
                goal = fleet.counts()["sign_ins"] + minions
                fleet.counts("sign-in")
                wait_until(lambda: fleet.counts()["sign_ins"] >= goal, "signing in")

            def ping_when_whole(*target: str) -> Ping:
                wait_until(is_whole, "reconnecting")
                return ping(client, *target)

            def ping_all() -> None:
                pings.append(ping_when_whole("*"))
                if not pings[-1].answered:
                    raise TimeoutError("nobody answered a ping")

            pings: list[Ping] = []
            yield "All started, 20 at a time", f"{wait_until(is_whole, 'starting', 1200):.0f} s"
            cpu = cpu_seconds(group)
            yield "CPU for each start: sign-in, pillar, mine", f"{cpu / minions * 1000:.2f} ms"
            # The least of several, because one may take in the reading of what the minions have sent.
            idle_rate = min(idle_cpu(group) for _ in range(3))
            yield "Idle CPU", f"{idle_rate:.1%}"
            yield "CPU for each sign-in", cpu_for_each(group, idle_rate, fleet, "sign_ins", sign_in)
            yield "CPU for each return", cpu_for_each(group, idle_rate, fleet, "returns", ping_all)
            first_id = min(key.name for key in (site.root / "pki/minions").iterdir())
            for target in (["*"], ["-G", "os:Ubuntu"], ["-G", "kernel:Linux"], [first_id]):
                label = "ONE_ID" if target == [first_id] else shlex.join(target)
                yield f"`{label} test.ping`", best([ping_when_whole(*target) for _ in range(PINGS)])
            yield "Requests and connections that failed", f"{fleet.counts()['failures']:,}"
            yield "Memory", f"{memory_mib(group) * 1.048576:.0f} MB"

            first_run.close()
            earlier_sign_ins = fleet.counts()["sign_ins"]

            def new_sign_ins() -> int:
                return fleet.counts()["sign_ins"] - earlier_sign_ins

            def is_back() -> bool:
                # A silent minion is ready before it has signed in again.
                return is_whole() and new_sign_ins() >= minions

            with listening(master, site) as group:
                try:
                    back = f"{wait_until(is_back, 'coming back', 180):.0f} s"
                except TimeoutError:
                    back = f"{min(fleet.counts()['ready'], new_sign_ins()):,} after 180 s"
                yield "After `kill -9`: all back, at once", back
                yield "Keys refused", str(fleet.counts()["refused"] + fleet.counts()["pending"])
                if is_back():
                    yield "Answering a ping then", f"{ping(client, '*').answered:,}"
                    yield "Memory then", f"{memory_mib(group) * 1.048576:.0f} MB"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--minions", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--masters", nargs="+", choices=["salt-rs", "Salt"], default=["salt-rs", "Salt"])
    parser.add_argument("--tcp", action="store_true", help="use Salt's TCP transport")
    parser.add_argument("--silent", action="store_true", help="have them reconnect as Salt 3006's do")
    args = parser.parse_args()
    options = ["--tcp"] * args.tcp + ["--silent"] * args.silent

    columns: dict[str, dict[str, str]] = {}
    for name in args.masters:
        for minions in args.minions:
            column = columns.setdefault(f"{name}, {minions:,}", {})
            with tempfile.TemporaryDirectory() as scratch:
                site, config = Site(Path(scratch), "transport: tcp\n" * args.tcp), ["-c", scratch]
                master, client = [args.salt_rs, "master", *config], [args.salt_rs, *config]
                if name == "Salt":
                    master, client = (
                        [args.salt_venv / "bin" / program, *config] for program in ("salt-master", "salt")
                    )
                try:
                    for row, figure in measure(args.salt_rs, master, client, site, minions, options):
                        column[row] = figure
                        print(f"{name}, {minions:,}: {row}: {figure}", file=sys.stderr, flush=True)
                except TimeoutError as error:
                    column["Failed"] = str(error)
    print("| |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        print(f"| {row} |", " | ".join(column.get(row, "") for column in columns.values()), "|")


if __name__ == "__main__":
    main()
