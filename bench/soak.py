"""Run jobs through one master while minions reconnect and Redis restarts empty.

It fails if a return that the master acknowledged is not in the job cache, if a grain target selects a
minion that it should not, if the cache does not refill, or if memory grows.
"""

import collections
import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from daemons import daemon, memory_mib
from rig import Site, arguments, swarm
from servers import free_ports, running, wait_until

JOBS = [["*", "test.ping"], ["-G", "os:Ubuntu", "saltutil.refresh_pillar"], ["-G", "roles:db", "grains.items"]]
PARTS = 5
# The last part of the run may use this much more than the second. The first is for warming up.
MOST_GROWTH = 1.1


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--minions", type=int, default=2000)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--restart-every", type=float, default=90, help="seconds between restarts of Redis")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        root, (port,) = Path(scratch), free_ports(1)
        site = Site(root, f"cache: redis\ncache.redis.host: 127.0.0.1\ncache.redis.port: {port}\n")
        redis = stack.enter_context(contextlib.ExitStack())

        def restart_redis() -> None:
            redis.close()
            time.sleep(2)
            redis.enter_context(
                running(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], root)
            )

        def ask(*words: str) -> bytes:
            command = [args.salt_rs, "-c", root, *words, "--out=json"]
            return subprocess.run(command, capture_output=True, check=False).stdout

        def ubuntu() -> set[str]:
            return set(json.loads(ask("-G", "os:Ubuntu") or "[]"))

        restart_redis()
        group = stack.enter_context(daemon([args.salt_rs, "master", "-c", root]))
        wait_until(lambda: bool(site.metrics()), "starting the master")
        fleet = stack.enter_context(swarm(args.salt_rs, site, args.minions, f"--receipts={root}/receipts"))
        wait_until(lambda: fleet.counts()["ready"] == args.minions, "starting the minions")
        expected, start, restarts = ubuntu(), time.monotonic(), 0
        memory: list[list[float]] = [[] for _ in range(PARTS)]
        for job in itertools.cycle(JOBS):
            elapsed = time.monotonic() - start
            if elapsed >= args.minutes * 60:
                break
            if elapsed > (restarts + 1) * args.restart_every:
                restart_redis()
                restarts += 1
            fleet.counts(f"reconnect {args.minions // 100}")
            ask(*job, "-t", "1")
            if wrong := ubuntu() - expected:
                sys.exit(f"selected wrongly: {wrong}")
            # The program's own pages are left out: their share changes when another copy starts or ends.
            memory[int(elapsed / 60 / args.minutes * PARTS)].append(memory_mib(group, "Pss_Anon") * 1.048576)
        wait_until(lambda: ubuntu() == expected and site.metrics()["salt_minions_unknown"] == 0, "refilling the cache")

        acknowledged = collections.defaultdict(set)
        for line in (root / "receipts").read_text().splitlines():
            jid, minion = line.split()
            acknowledged[jid].add(minion)
        lost = sum(
            len(ids - json.loads(ask("run", "jobs.lookup_jid", jid)).keys()) for jid, ids in acknowledged.items()
        )
        medians, counts = [statistics.median(part) for part in memory], fleet.counts()
    print(f"{len(acknowledged):,} jobs, {sum(map(len, acknowledged.values())):,} acknowledged returns, {lost} lost")
    print(f"{counts['sign_ins'] - args.minions:,} further sign-ins, {counts['refused']} refused, {restarts} restarts")
    print("Median anonymous memory in each fifth, in MB:", ", ".join(f"{median:.0f}" for median in medians))
    if lost or counts["refused"] or not expected or medians[-1] > MOST_GROWTH * medians[1]:
        sys.exit("the soak failed")


if __name__ == "__main__":
    main()
