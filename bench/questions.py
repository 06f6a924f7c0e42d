"""Time the questions about a fleet beside a plain grain preview, on each backend, and print a Markdown table."""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from cache import make_caches
from servers import servers

TARGET = ["-G", "os:Ubuntu"]
FIELDS = ["run", "cache.grains", "*", "fields=os,osrelease,ipv4"]
QUESTIONS = {
    "Preview": TARGET,
    "`--explain`": [*TARGET, "--explain"],
    "`--why`": [*TARGET, "--why", "MINION"],
    "`--where 'osrelease<22.10'`": [*TARGET, "--where", "osrelease<22.10"],
    "`--where 'age<1d'`": [*TARGET, "--where", "age<1d"],
    "`cache.summary roles`": ["run", "cache.summary", "roles"],
    "`fields=`, as a table": [*FIELDS, "--out=table"],
    "`fields=`, as CSV": [*FIELDS, "--out=csv"],
    "`fields=`, for Ansible": [*FIELDS, "--out=ansible"],
    "`cache.paths`": ["run", "cache.paths"],
    "A suggestion": ["-G", "rolse:web", "--explain"],
}


def seconds(command: list[str | Path]) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
    if done.returncode not in (0, 2):
        raise SystemExit(done.stderr)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--salt-rs", type=Path, required=True)
    parser.add_argument("--salt-venv", type=Path, required=True)
    parser.add_argument("--minions", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=9, help="rounds, each of which asks every question once")
    parser.set_defaults(without_3006=True)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, servers(Path(scratch)) as addresses:
        caches = make_caches(Path(scratch), addresses, args)
        minion = min(key.name for key in Path(scratch, "pki/minions").iterdir())
        questions = [[minion if word == "MINION" else word for word in words] for words in QUESTIONS.values()]
        subprocess.run(["sync"], check=True)
        columns = []
        for cache in caches:
            ours = [args.salt_rs, "-c", cache.config_dir]
            rounds = [[seconds([*ours, *words]) for words in questions] for _ in range(args.runs)]
            preview, *others = (statistics.median(times) for times in zip(*rounds, strict=True))
            columns.append([f"{preview:.3f} s", *(f"{other / preview:.1f}x" for other in others)])
    print("| | " + " | ".join(cache.driver for cache in caches) + " |\n|---|" + "--:|" * len(caches))
    for row in zip(QUESTIONS, *columns, strict=True):
        print("| " + " | ".join(row) + " |")


if __name__ == "__main__":
    main()
