"""Time whole salt-rs commands beside Python Salt's on the same caches, and print Markdown tables.

Python Salt writes a fleet to localfs, and cache.migrate copies it to the other backends.
Every command must give the same answer, or the benchmark fails.
"""

import argparse
import contextlib
import getpass
import hashlib
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import raw

FLEET_SCRIPT = Path(__file__).resolve().parent.parent / "tests/python/fleet.py"
PREVIEW = ["--preview-target", "-G", "os:Ubuntu"]
GRAINS = ["cache.grains", "*", "--out=json"]


@dataclass
class Cache:
    driver: str
    layout: str
    config_dir: Path

    @property
    def salt_can_read(self) -> bool:
        return self.driver != "sqlite" and self.layout == "3008"


@dataclass
class Sample:
    seconds: float
    peak_mb: float
    answer: str


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


@contextlib.contextmanager
def running(command: list[str], directory: Path) -> Iterator[None]:
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def servers(directory: Path) -> Iterator[str]:
    """Start Redis and Consul, and give the config lines that reach them."""
    redis, http, lan, rpc = free_ports(4)
    ports = f"http = {http}, serf_lan = {lan}, server = {rpc}, serf_wan = -1, dns = -1, grpc = -1"
    # Not -dev, which indents every answer and so takes several times as long as a real server.
    consul = ["consul", "agent", "-server", "-bootstrap", "-data-dir=consul", "-bind=127.0.0.1"]
    with (
        running(["redis-server", "--bind", "127.0.0.1", "--port", str(redis), "--save", ""], directory),
        running([*consul, "-hcl", f"disable_update_check = true ports {{ {ports} }}"], directory),
    ):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(120):
            with contextlib.suppress(OSError), opener.open(f"http://127.0.0.1:{http}/v1/kv/?keys"):
                break
            time.sleep(0.5)
        yield f"cache.redis.host: 127.0.0.1\ncache.redis.port: {redis}\nconsul.port: {http}\n"


def make_caches(root: Path, addresses: str, args: argparse.Namespace) -> list[Cache]:
    salt_rs, salt_venv, minions = args.salt_rs, args.salt_venv, args.minions
    subprocess.run([salt_venv / "bin/python", FLEET_SCRIPT, root, "--minions", str(minions)], check=True)
    common = f"root_dir: {root}\nuser: {getpass.getuser()}\npki_dir: pki\nsock_dir: run\ninterface: 127.0.0.1\n"
    apart = {"3008": "cachedir: cache\n"}
    if not args.without_3006:
        apart["3006"] = "cachedir: old\ncache.redis.db: 1\nconsul.prefix: old\n"
    caches: list[Cache] = []
    for layout, settings in apart.items():
        for driver in ("localfs", "redis", "consul", "sqlite"):
            cache = Cache(driver, layout, root / f"{driver}-{layout}")
            cache.config_dir.mkdir()
            (cache.config_dir / "master").write_text(f"{common}{addresses}{settings}cache: {driver}\n")
            if caches:
                print(f"Copying to {driver} in the {layout} layout", file=sys.stderr)
                copy = [f"dst_driver={driver}", f"dst_layout={layout}", f"src_options={{cachedir: {root}/cache}}"]
                subprocess.run([salt_rs, "-c", cache.config_dir, "run", "cache.migrate", "--quiet", *copy], check=True)
            caches.append(cache)
    return caches


def measure(command: list[str | Path], runs: int) -> Sample:
    """One run for the answer and the peak memory, which also warms up, then `runs` timed ones."""
    with tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        first = subprocess.run(["time", "-f", "%M", "-o", usage.name, *command], capture_output=True, check=True)
        times = [] if runs else [time.perf_counter() - start]
        peak_mb = int(usage.read()) * 1024 / 1e6
    for _ in range(runs):
        start = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - start)
    return Sample(statistics.median(times), peak_mb, digest(first.stdout))


def digest(output: bytes) -> str:
    """Salt gives minions in any order."""
    items = json.loads(output).items() if output.startswith(b"{") else output.splitlines()
    return hashlib.sha256(repr(sorted(items)).encode()).hexdigest()


def print_table(title: str, rows: list[tuple[Cache, Sample, Sample | None]]) -> None:
    if len({sample.answer for _, *samples in rows for sample in samples if sample}) != 1:
        sys.exit(f"{title}: the answers differ")
    print(f"\n{title}\n")
    print("| Backend | Layout | salt-rs | Peak | Salt | Peak | Faster by |\n|---|---|--:|--:|--:|--:|--:|")
    for cache, ours, salts in rows:
        beside = "| |"
        if salts:
            beside = f"{salts.seconds:.1f} s | {salts.peak_mb:.0f} MB | {salts.seconds / ours.seconds:.0f}x"
        print(f"| {cache.driver} | {cache.layout} | {ours.seconds:.3f} s | {ours.peak_mb:.0f} MB | {beside} |")
    sys.stdout.flush()


def print_limits(rows: list[tuple[Cache, Sample, Sample | None]], runs: int) -> None:
    print("\n| Backend | Reading the bytes | The preview takes |\n|---|--:|--:|")
    for cache, ours, _ in rows:
        if cache.layout == "3008":
            least = statistics.median(raw.seconds(cache.driver, cache.config_dir) for _ in range(runs))
            print(f"| {cache.driver} | {least:.3f} s | {ours.seconds / least:.1f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--salt-rs", type=Path, required=True)
    parser.add_argument("--salt-venv", type=Path, required=True)
    parser.add_argument("--minions", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=11, help="timed runs of each salt-rs command")
    parser.add_argument("--without-salt", action="store_true", help="time salt-rs alone")
    parser.add_argument("--without-3006", action="store_true", help="time the 3008 layout alone")
    args = parser.parse_args()

    # Salt's program, the words for salt-rs, the words for both, and how many timed runs Salt gets.
    commands = [("salt", [], PREVIEW, 3), ("salt-run", ["run"], GRAINS, 0)]
    with tempfile.TemporaryDirectory() as scratch, servers(Path(scratch)) as addresses:
        caches = make_caches(Path(scratch), addresses, args)
        subprocess.run(["sync"], check=True)
        for program, lead, words, salt_runs in commands:
            rows = []
            for cache in caches:
                ours = measure([args.salt_rs, "-c", cache.config_dir, *lead, *words], args.runs)
                salts = None
                if cache.salt_can_read and not args.without_salt:
                    salts = measure([args.salt_venv / "bin" / program, "-c", cache.config_dir, *words], salt_runs)
                rows.append((cache, ours, salts))
            print_table(f"`{' '.join(words)}` on {args.minions:,} minions", rows)
            if words == PREVIEW:
                print_limits(rows, args.runs)


if __name__ == "__main__":
    main()
