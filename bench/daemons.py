"""Measure salt-rs's master, minion and call beside Python Salt's, and print Markdown tables.

Each pair of daemons in turn runs on the same configs and keys, with its default settings.
"""

import argparse
import contextlib
import getpass
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from servers import free_ports

Command = Sequence[str | Path]
SETTLE_SECONDS = 15


@contextlib.contextmanager
def daemon(command: Command) -> Iterator[int]:
    """Run a command in a process group of its own, and give that group."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, start_new_session=True) as process:
        try:
            yield process.pid
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            # Its children hold their sockets for a moment more.
            time.sleep(2)


def memory_mib(group: int, field: str = "Pss") -> float:
    """The proportional set size of a process group, which counts a page shared within it once."""
    total_kib = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getpgid(int(process.name)) == group:
                lines = (process / "smaps_rollup").read_text().splitlines()
                total_kib += sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
    return total_kib / 1024


def ping_seconds(command: Command, answerer: str = "web1") -> float | None:
    start = time.perf_counter()
    done = subprocess.run([*command, "test.ping"], capture_output=True, check=False)
    return time.perf_counter() - start if done.stdout == f"{answerer}:\n    True\n".encode() else None


def measure(master: Command, minion: Command, client: Command, runs: int) -> tuple[float, float, float]:
    """The idle master's memory, the idle minion's, and the median time of a ping."""
    client = [*client, "web1"]
    with daemon(master) as master_group, daemon(minion) as minion_group:
        deadline = time.monotonic() + 120
        while ping_seconds(client) is None:
            if time.monotonic() > deadline:
                sys.exit(f"the minion never answered {master[0]}")
            time.sleep(1)
        time.sleep(SETTLE_SECONDS)
        memory = memory_mib(master_group), memory_mib(minion_group)
        times = []
        for _ in range(runs):
            # The minion's last job process must be gone, or it would compete for a core.
            time.sleep(1)
            times.append(ping_seconds(client) or sys.exit(f"a ping through {master[0]} failed"))
        return *memory, statistics.median(times)


def write_configs(root: Path) -> None:
    publish, request = free_ports(2)
    common = f"user: {getpass.getuser()}\nenable_fqdns_grains: False\nsock_dir: run\n"
    (root / "master").write_text(
        f"{common}root_dir: {root}/m\ninterface: 127.0.0.1\npublish_port: {publish}\nret_port: {request}\n"
        f"auto_accept: True\nfile_roots: {{base: [{root}/files]}}\npillar_roots: {{base: [{root}/pillar]}}\n"
    )
    (root / "minion").write_text(
        f"{common}root_dir: {root}/w\nid: web1\nmaster: 127.0.0.1\nmaster_port: {request}\nmaster_tries: -1\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--salt-rs", type=Path, required=True)
    parser.add_argument("--salt-venv", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=21, help="timed pings through each master")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        write_configs(Path(scratch))
        ours = [args.salt_rs, "-c", scratch]
        salt_master, salt_minion, salt_call, salt = (
            [args.salt_venv / "bin" / f"salt{name}", "-c", scratch] for name in ("-master", "-minion", "-call", "")
        )
        pairs: dict[str, tuple[Command, Command, Command]] = {
            "Salt | Salt": (salt_master, salt_minion, salt),
            "salt-rs | Salt": ([*ours, "master"], salt_minion, ours),
            "Salt | salt-rs": (salt_master, [*ours, "minion"], salt),
            "salt-rs | salt-rs": ([*ours, "master"], [*ours, "minion"], ours),
        }
        print("| Master and command | Minion | Idle master | Idle minion | `test.ping` |\n|---|---|--:|--:|--:|")
        for name, commands in pairs.items():
            master_mib, minion_mib, seconds = measure(*commands, args.runs)
            print(f"| {name} | {master_mib:.1f} MiB | {minion_mib:.1f} MiB | {seconds:.3f} s |", flush=True)

        print("\n| `call --local test.ping` | Time |\n|---|--:|")
        for name, call in {"Salt": salt_call, "salt-rs": [*ours, "call"]}.items():
            times = [ping_seconds([*call, "--local"], "local") or sys.exit("a call failed") for _ in range(args.runs)]
            print(f"| {name} | {statistics.median(times):.4f} s |", flush=True)


if __name__ == "__main__":
    main()
