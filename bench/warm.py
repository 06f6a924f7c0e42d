"""Time selection in the daemon on each backend, by its own metrics, and print a Markdown table.

Each target must select what a command with no daemon selects, or the benchmark fails.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cache import Cache, make_caches
from daemons import daemon, memory_mib
from rig import arguments, scrape
from servers import free_ports, servers, wait_until

TARGETS = [
    "G@os:Ubuntu",
    "G@roles:web and G@stage:prod and not G@site:ams1",
    "G@os_family:Debian and S@10.16.0.0/12 and not db*",
    "G@kernel:Linux and not G@maintenance:yes",
    "P@fqdn:web\\d+5\\..*",
    "G@os:Ubuntu and I@backup:enabled:True",
]
SELECTION = "salt_selection_seconds_sum"
LOOKS = 'salt_cache_seconds_sum{operation="revalidate"}'
READS = 'salt_cache_seconds_count{operation="read"}'


def measure(salt_rs: Path, cache: Cache, runs: int) -> list[str]:
    def preview(target: str) -> bytes:
        return subprocess.run([salt_rs, "-c", cache.config_dir, "-C", target], capture_output=True, check=True).stdout

    def timed(target: str) -> tuple[float, float, float]:
        """In milliseconds: the selection less its revalidation, that, and the whole command."""
        before, start = scrape(metrics), time.perf_counter()
        answer, whole = preview(target), time.perf_counter() - start
        after = scrape(metrics)
        if answer != plain[target] or after[SELECTION] == before[SELECTION]:
            sys.exit(f"{cache}: the daemon did not give the plain answer to {target}")
        looks = after[LOOKS] - before[LOOKS]
        return (after[SELECTION] - before[SELECTION] - looks) * 1000, looks * 1000, whole * 1000

    publish, request, metrics = free_ports(3)
    with (cache.config_dir / "master").open("a") as config:
        config.write(f"publish_port: {publish}\nret_port: {request}\nmetrics_port: {metrics}\n")
    plain = {target: preview(target) for target in TARGETS}
    with daemon([salt_rs, "master", "-c", cache.config_dir]) as group:
        wait_until(lambda: scrape(metrics).get(READS, 0) > 0, "reading the cache")
        time.sleep(5)
        samples = [[timed(target) for _ in range(runs)] for target in TARGETS]
        cells = [f"{statistics.median(sample[0] for sample in own):.1f}" for own in samples]
        cells += [f"{statistics.median(sample[part] for sample in samples[0]):.1f}" for part in (1, 2)]
        subprocess.run([salt_rs, "-c", cache.config_dir, "run", "cache.store", *changed(cache), "{}"], check=True)
        cells.append(f"{timed(TARGETS[0])[0]:.0f}")
        return [*cells, f"{memory_mib(group) * 1.048576:.0f}"]


def changed(cache: Cache) -> list[str]:
    return ["grains", "other", "--quiet"] if cache.layout == "3008" else ["minions/other", "data", "--quiet"]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--minions", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=21, help="timed selections of each target")
    parser.add_argument("--without-3006", action="store_true", help="time the 3008 layout alone")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, servers(Path(scratch)) as addresses:
        caches = make_caches(Path(scratch), addresses, args)
        columns = [measure(args.salt_rs, cache, args.runs) for cache in caches]
    rows = [f"`{target}`" for target in TARGETS]
    rows += ["One revalidation", "The whole preview command", "The first after a write", "Memory, in MB"]
    print("| |", " | ".join(f"{cache.driver} {cache.layout}" for cache in caches), "|\n|---|" + "--:|" * len(caches))
    for row, *cells in zip(rows, *columns, strict=True):
        print(f"| {row} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
