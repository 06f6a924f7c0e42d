"""Measure how much reading large pillars makes a Consul server grow, and print a Markdown table."""

import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path

import raw
import salt.payload
from cache import make_caches
from rig import arguments
from servers import servers

READS = 5


def consul_in(folder: Path) -> Path:
    """The folder in /proc of the server that was started there."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_text() == "consul\n" and (process / "cwd").samefile(folder):
                return process
    raise LookupError("Consul is not running")


def heap_mb(process: Path) -> str:
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return f"{int(status['RssAnon'].split()[0]) * 1024 / 1e6:,.0f} MB"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--minions", type=int, default=1000)
    parser.add_argument("--pillar-kb", type=int, default=200)
    parser.set_defaults(without_3006=True)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, servers(Path(scratch)) as addresses:
        root = Path(scratch)
        consul = make_caches(root, addresses, args, ["localfs", "consul"])[1]
        server = consul_in(root)
        command = [args.salt_rs, "-c", consul.config_dir]
        for record in (root / "cache/pillar").iterdir():
            record.write_bytes(salt.payload.dumps({"role": "web", "text": os.urandom(args.pillar_kb * 500).hex()}))
        copy = ["run", "cache.migrate", "localfs", "consul", "overwrite=True", "--quiet"]
        subprocess.run([*command, *copy], check=True)
        time.sleep(5)
        print("| After | Consul's memory |\n|---|--:|")
        print(f"| Writing the pillars | {heap_mb(server)} |")
        for _ in range(READS):
            subprocess.run([*command, "-I", "role:web"], check=True, stdout=subprocess.DEVNULL)
        print(f"| {READS} previews of a pillar target | {heap_mb(server)} |")
        port = int(addresses.rpartition("consul.port: ")[2])
        for _ in range(READS):
            raw.drain(port, b"GET /v1/kv/pillar/?recurse HTTP/1.0\r\n\r\n")
        print(f"| {READS} reads of the bank in one request | {heap_mb(server)} |")


if __name__ == "__main__":
    main()
