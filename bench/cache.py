"""Time whole salt-rs commands beside Python Salt's on the same caches, and print Markdown tables.

Python Salt writes a fleet to localfs, and cache.migrate copies it to the other backends.
Every command must give the same answer, or the benchmark fails.
"""

import argparse
import getpass
import hashlib
import json
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import raw
from servers import servers

FLEET_SCRIPT = Path(__file__).resolve().parent.parent / "tests/python/fleet.py"
PREVIEW = ["--preview-target", "-G", "os:Ubuntu"]
DRIVERS = ["localfs", "redis", "consul", "sqlite", "postgres", "mysql"]
SEALED = "3008, sealed"
GRAINS = ["cache.grains", "*", "--out=json"]


@dataclass
class Cache:
    driver: str
    layout: str
    config_dir: Path

    @property
    def salt_can_read(self) -> bool:
        return self.driver not in ("sqlite", "postgres") and self.layout == "3008"


@dataclass
class Sample:
    seconds: float
    peak_mb: float
    answer: str


def make_caches(root: Path, addresses: str, args: argparse.Namespace, drivers: Sequence[str] = DRIVERS) -> list[Cache]:
    """The first of `drivers` must be localfs."""
    salt_rs, salt_venv, minions = args.salt_rs, args.salt_venv, args.minions
    subprocess.run([salt_venv / "bin/python", FLEET_SCRIPT, root, "--minions", str(minions)], check=True)
    common = f"root_dir: {root}\nuser: {getpass.getuser()}\npki_dir: pki\nsock_dir: run\ninterface: 127.0.0.1\n"
    forms = {"3008": f"{addresses}cachedir: cache\n"}
    if not args.without_3006:
        forms["3006"] = apart(addresses, "old", 1)
    if getattr(args, "sealed", False):
        (root / "keys").write_text(secrets.token_hex(32))
        forms[SEALED] = apart(addresses, "sealed", 2) + f"cache.encryption_key_file: {root}/keys\n"
    source = f"src_options={{cachedir: {root}/cache, cache.encryption_key_file: null}}"
    caches: list[Cache] = []
    for form, settings in forms.items():
        for driver in drivers:
            cache = Cache(driver, form, root / f"config-{len(caches)}")
            cache.config_dir.mkdir()
            (cache.config_dir / "master").write_text(f"{common}{settings}cache: {driver}\n")
            if caches:
                print(f"Copying to {driver}, {form}", file=sys.stderr)
                copy = [f"dst_driver={driver}", f"dst_layout={form[:4]}", source]
                subprocess.run([salt_rs, "-c", cache.config_dir, "run", "cache.migrate", "--quiet", *copy], check=True)
            caches.append(cache)
    return caches


def apart(addresses: str, name: str, number: int) -> str:
    """The settings for another cache on the same servers."""
    addresses = addresses.replace("/\n", f"/{name}\n")
    return f"{addresses}cachedir: {name}\ncache.redis.db: {number}\nconsul.prefix: {name}\nmysql.table_name: {name}\n"


def measure(commands: list[list[str | Path]], runs: int) -> list[Sample]:
    """One run of each for the answer and the peak memory, then `runs` timed ones. They take turns, to share any noise."""
    samples = []
    for command in commands:
        with tempfile.NamedTemporaryFile("r") as usage:
            start = time.perf_counter()
            first = subprocess.run(["time", "-f", "%M", "-o", usage.name, *command], capture_output=True, check=True)
            samples.append(Sample(time.perf_counter() - start, int(usage.read()) * 1024 / 1e6, digest(first.stdout)))
    rounds = [[seconds_for(command) for command in commands] for _ in range(runs)]
    for sample, times in zip(samples, zip(*rounds, strict=True), strict=False):
        sample.seconds = statistics.median(times)
    return samples


def seconds_for(command: list[str | Path]) -> float:
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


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
        if cache.layout == "3008" and cache.driver not in ("postgres", "mysql"):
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
    parser.add_argument("--sealed", action="store_true", help="also time caches that are encrypted")
    parser.add_argument("--without-dump", action="store_true", help="time the preview alone")
    args = parser.parse_args()

    # Salt's program, the words for salt-rs, the words for both, and how many timed runs Salt gets.
    commands = [("salt", [], PREVIEW, 3), ("salt-run", ["run"], GRAINS, 0)]
    with tempfile.TemporaryDirectory() as scratch, servers(Path(scratch)) as addresses:
        caches = make_caches(Path(scratch), addresses, args)
        subprocess.run(["sync"], check=True)
        for program, lead, words, salt_runs in commands[: 1 if args.without_dump else None]:
            rows = []
            samples = measure([[args.salt_rs, "-c", cache.config_dir, *lead, *words] for cache in caches], args.runs)
            for cache, ours in zip(caches, samples, strict=True):
                salts = None
                if cache.salt_can_read and not args.without_salt:
                    (salts,) = measure([[args.salt_venv / "bin" / program, "-c", cache.config_dir, *words]], salt_runs)
                rows.append((cache, ours, salts))
            print_table(f"`{' '.join(words)}` on {args.minions:,} minions", rows)
            if words == PREVIEW:
                print_limits(rows, args.runs)


if __name__ == "__main__":
    main()
