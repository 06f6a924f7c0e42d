"""Spread a fleet over a group of three masters, and print a Markdown table.

It fails unless a ping through each master is answered by every minion.
"""

import contextlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from daemons import daemon, memory_mib
from rig import Site, arguments, cpu_seconds, swarm
from scale import idle_cpu
from servers import postgres, redis, succeeds, wait_until

PREFIXES = "abc"
PAIRS = 31


def ping(salt_rs: Path, site: Site, target: str, expected: int) -> float:
    start = time.perf_counter()
    command = [str(salt_rs), "-c", str(site.root), target, "test.ping", "-t", "120", "--out=txt"]
    done = subprocess.run(command, capture_output=True, check=False)
    if (answered := done.stdout.count(b": True\n")) != expected or done.returncode:
        sys.exit(f"{answered:,} of {expected:,} answered {target}: {done.stderr.decode()}")
    return time.perf_counter() - start


def make_sites(salt_rs: Path, root: Path, settings: str) -> list[Site]:
    """Each has its config and the key pair, and nothing else."""
    subprocess.run([salt_rs, "key", "-c", root, "--gen-keys=master", f"--gen-keys-dir={root}", "-q"], check=True)
    sites = []
    for prefix in PREFIXES:
        (root / prefix / "pki").mkdir(parents=True)
        shutil.copy(root / "master.pem", root / prefix / "pki")
        sites.append(Site(root / prefix, f"master_group: bench\n{settings}"))
    return sites


def measure(salt_rs: Path, sites: list[Site], each: int) -> Iterator[tuple[str, str]]:
    minions = each * len(sites)
    with contextlib.ExitStack() as stack:
        fleets = []
        for site, prefix in zip(sites, PREFIXES, strict=True):
            fleets.append(stack.enter_context(swarm(salt_rs, site, each, f"--prefix={prefix}", "--at-once=20")))
            # It answers once it has written its keys.
            fleets[-1].counts()
        start = time.monotonic()
        subprocess.run([salt_rs, "-c", sites[0].root, "run", "group.join", "--quiet"], check=True)
        yield f"`group.join` with {each:,} keys", f"{time.monotonic() - start:.1f} s"
        for site in sites[1:]:
            subprocess.run([salt_rs, "-c", site.root, "run", "group.join", "--quiet"], check=True)
        groups = [stack.enter_context(daemon([salt_rs, "master", "-c", site.root])) for site in sites]

        def is_whole() -> bool:
            return all(fleet.counts()["ready"] == each for fleet in fleets) and all(
                not site.metrics().get("salt_subscribers_unnamed")
                and succeeds([str(salt_rs), "-c", str(site.root), "run", "group.status"])
                for site in sites
            )

        yield "All started, 20 at a time on each", f"{wait_until(is_whole, 'starting', 1200):.0f} s"
        yield "Idle CPU of one master", f"{min(idle_cpu(groups[0]) for _ in range(2)):.1%}"
        before = sum(map(cpu_seconds, groups))
        times = [ping(salt_rs, site, "*", minions) for site in sites]
        used = sum(map(cpu_seconds, groups)) - before
        yield "`'*' test.ping` through each, all answering", ", ".join(f"{it:.1f} s" for it in times)
        yield "CPU of all masters for each return", f"{used / minions / len(sites) * 1000:.2f} ms"
        time.sleep(5)
        one = min(key.name for key in (sites[0].root / "pki/minions").iterdir())
        pairs = [[ping(salt_rs, site, one, 1) * 1000 for site in sites[:2]] for _ in range(PAIRS)]
        yield "A ping through the minion's own master", f"{statistics.median(own for own, _ in pairs):.0f} ms"
        yield "Through another", f"{statistics.median(other for _, other in pairs):.0f} ms"
        yield "Memory of the largest master", f"{max(map(memory_mib, groups)) * 1.048576:.0f} MB"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--each", type=int, default=5000, help="minions on each master")
    parser.add_argument("--stores", nargs="+", choices=["redis", "postgres"], default=["redis", "postgres"])
    args = parser.parse_args()

    columns: dict[str, dict[str, str]] = {}
    for store in args.stores:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            with redis(root) if store == "redis" else postgres() as address:
                sites = make_sites(args.salt_rs, root, f"cache: {store}\n{address}")
                for row, figure in measure(args.salt_rs, sites, args.each):
                    columns.setdefault(store, {})[row] = figure
                    print(f"{store}: {row}: {figure}", file=sys.stderr, flush=True)
    print("| |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for row in columns[args.stores[0]]:
        print(f"| {row} |", " | ".join(column[row] for column in columns.values()), "|")


if __name__ == "__main__":
    main()
