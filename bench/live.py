"""Measure what a write costs a daemon that follows the cache, on each backend, and print a Markdown table.

Python Salt is the writer, except on SQLite, which it cannot write. The daemon must end with the answer
that a command with no daemon gives, or the benchmark fails.
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from cache import Cache, make_caches
from daemons import daemon
from rig import arguments, bytes_read, loopback_bytes, scrape
from servers import free_ports, servers, wait_until

WRITER = Path(__file__).with_name("writer.py")
SELECTION = "salt_selection_seconds_sum"
READS = 'salt_cache_seconds_count{operation="read"}'
SINGLE_WRITES = 9


class Writer:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def write(self, count: int, per_second: float) -> None:
        print(count, per_second, file=self.process.stdin, flush=True)

    def wait(self) -> int:
        """The size of the last record that was written."""
        assert self.process.stdout
        return int(self.process.stdout.readline())


@contextlib.contextmanager
def writer(cache: Cache) -> Iterator[Writer]:
    command = [sys.executable, "-B", str(WRITER), str(cache.config_dir)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Writer(process)


def measure(salt_rs: Path, cache: Cache, minions: int, rate: int, seconds: int) -> dict[str, str]:
    def preview() -> bytes:
        command = [str(salt_rs), "-c", str(cache.config_dir), "-G", "stage:live"]
        return subprocess.run(command, capture_output=True, check=False).stdout

    def moved() -> int:
        return loopback_bytes() if cache.driver in ("redis", "consul") else bytes_read(group)

    def cost_of_one_write() -> tuple[int, int]:
        other.write(1, rate)
        size = other.wait()
        before = moved()
        preview()
        return moved() - before, size

    def selection_ms() -> float:
        before = scrape(metrics)[SELECTION]
        preview()
        return (scrape(metrics)[SELECTION] - before) * 1000

    publish, request, metrics = free_ports(3)
    with (cache.config_dir / "master").open("a") as config:
        config.write(f"publish_port: {publish}\nret_port: {request}\nmetrics_port: {metrics}\n")
    with writer(cache) as other, daemon([salt_rs, "master", "-c", cache.config_dir]) as group:
        wait_until(lambda: scrape(metrics).get(READS, 0) > 0, "reading the cache")
        time.sleep(8)
        costs = [cost_of_one_write() for _ in range(SINGLE_WRITES)]
        cost, size = (statistics.median(part) for part in zip(*costs, strict=True))
        other.write(rate * seconds, rate)
        times, end = [], time.monotonic() + seconds
        while time.monotonic() < end:
            times.append(selection_ms())
            time.sleep(0.02)
        other.wait()
        warm = preview()
    if not warm or warm != preview():
        sys.exit(f"{cache}: the daemon did not end with the plain answer")
    return {
        "One record": f"{size / 1000:.1f} kB",
        "Read after one write": f"{cost / 1000:.0f} kB",
        "As a share of the bank's values": f"{cost / size / minions:.2%}",
        f"A grain target at {rate} writes a second, median": f"{statistics.median(times):.1f} ms",
        "The same, 95th percentile": f"{statistics.quantiles(times, n=20)[-1]:.1f} ms",
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--minions", type=int, default=10_000)
    parser.add_argument("--rate", type=int, default=50, help="writes in a second")
    parser.add_argument("--seconds", type=int, default=15, help="how long they go on")
    parser.set_defaults(without_3006=True)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, servers(Path(scratch)) as addresses:
        caches = make_caches(Path(scratch), addresses, args, ["localfs", "redis", "consul", "sqlite"])
        columns = [measure(args.salt_rs, cache, args.minions, args.rate, args.seconds) for cache in caches]
    print("| |", " | ".join(cache.driver for cache in caches), "|\n|---|" + "--:|" * len(caches))
    for row in columns[0]:
        print(f"| {row} |", " | ".join(column[row] for column in columns), "|")


if __name__ == "__main__":
    main()
