"""Time what runs in a child of salt-rs beside the same in Python Salt's daemons, and print a Markdown table.

Calls of salt-rs's minion ask each master for pillar. Both minions run their highstate under salt-rs's master.
"""

import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import files
import pillar
from daemons import Command, daemon, memory_mib, ping_seconds, write_configs
from rig import arguments
from servers import wait_until

CALLS, AT_ONCE = 12, 4
INVENTORY = "def ext_pillar(minion_id, pillar):\n    return {'fib': 8}\n"
# The first file of the tree, and the master's further settings.
PILLARS = {
    "Pillar, with a function that only Salt has": ("fib: {{ salt['test.fib'](6)[0] }}\n", ""),
    "Pillar, with an `ext_pillar` in Python": ("", "ext_pillar: [{inventory: []}]\n"),
}


def seconds_of(command: Command, expected: str) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, check=False, text=True)
    if done.returncode or expected not in done.stdout:
        raise SystemExit(done.stdout + done.stderr)
    return time.perf_counter() - start


def pillar_seconds(master: Command, call: Command) -> float:
    """For each call, in the second round. The first warms the master's workers."""
    with daemon(master), ThreadPoolExecutor(AT_ONCE) as threads:
        wait_until(lambda: subprocess.run([*call, "test.ping"], capture_output=True, check=False).returncode == 0, "it")
        for calls in (AT_ONCE * 2, CALLS):
            start = time.perf_counter()
            list(threads.map(lambda _: seconds_of([*call, "pillar.get", "fib"], "8"), range(calls)))
        return (time.perf_counter() - start) / CALLS


def highstate(minion: Command, client: Command) -> tuple[float, float]:
    """The median time, and the memory of the minion when it is idle again."""
    with daemon(minion) as group:
        wait_until(lambda: ping_seconds([*client, "web1"]) is not None, "the first ping")
        times = []
        for _ in range(8):
            time.sleep(1)
            times.append(seconds_of([*client, "web1", "state.apply", "-t", "300"], "Succeeded: 10"))
        time.sleep(3)
        return statistics.median(times[1:]), memory_mib(group)


def main() -> None:
    args = arguments(__doc__).parse_args()
    print("| | salt-rs | Salt |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        pillar.write_tree(root)
        files.write_tree(root, 100, 25)
        write_configs(root)
        for folder in ("master.d", "minion.d", "m/ext/pillar"):
            (root / folder).mkdir(parents=True)
        (root / "m/ext/pillar/inventory.py").write_text(INVENTORY)
        python = f"python_salt: {args.salt_venv}/bin/python\n"
        (root / "minion.d/bench.conf").write_text(python + "grains: {roles: [web]}\n")
        ours = [args.salt_rs, "-c", scratch]
        salt_master, salt_minion = (
            [args.salt_venv / f"bin/salt-{name}", "-c", scratch] for name in ("master", "minion")
        )

        for row, (first_file, settings) in PILLARS.items():
            (root / "pillar/service0.sls").write_text(first_file)
            (root / "master.d/bench.conf").write_text(f"{python}extension_modules: {root}/m/ext\n{settings}")
            call = [*ours, "call", "--no-return-event"]
            times = [pillar_seconds(master, call) for master in ([*ours, "master"], salt_master)]
            print(f"| {row} | {times[0]:.3f} s | {times[1]:.3f} s |", flush=True)

        (root / "master.d/bench.conf").unlink()
        with daemon([*ours, "master"]):
            (our_time, our_memory), (salts_time, salts_memory) = (
                highstate(minion, ours) for minion in ([*ours, "minion"], salt_minion)
            )
        print(f"| A highstate | {our_time:.2f} s | {salts_time:.2f} s |")
        print(f"| The minion's memory afterwards | {our_memory:.0f} MiB | {salts_memory:.0f} MiB |")


if __name__ == "__main__":
    main()
