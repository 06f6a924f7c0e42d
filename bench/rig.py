"""A master in a scratch folder, and the load generator pointed at it."""

import argparse
import contextlib
import getpass
import json
import os
import resource
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from servers import free_ports

# A master keeps 1,024 open files back from connections, and a few more leave room for reconnecting.
SPARE_FILES = 1100
PILLAR = """\
ntp: {servers: [ntp1.{{ grains.domain }}, ntp2.{{ grains.domain }}]}
motd: {{ grains.id }} runs {{ grains.os }}
apps: {{ grains.roles | json }}
"""


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--salt-rs", type=Path, required=True)
    parser.add_argument("--salt-venv", type=Path, required=True)
    return parser


def cpu_seconds(group: int) -> float:
    """The user and system time of a process group, with that of its children that have ended."""
    ticks = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            fields = (process / "stat").read_text().rpartition(")")[2].split()
            if int(fields[2]) == group:
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def bytes_read(group: int) -> int:
    """What the live processes of a group have read from files and pipes."""
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getpgid(int(process.name)) == group:
                total += int((process / "io").read_text().split()[1])
    return total


def loopback_bytes() -> int:
    """All that has crossed the loopback interface, in both directions and with its headers."""
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.partition(":")[2].split()[0]) for line in lines if line.strip().startswith("lo:"))


def scrape(port: int) -> dict[str, float]:
    """Empty while the master is not up."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), opener.open(f"http://127.0.0.1:{port}/metrics") as answer:
        lines = (line.rpartition(" ") for line in answer.read().decode().splitlines() if line[0] != "#")
        return {name: float(value) for name, _, value in lines}
    return {}


class Site:
    """A master's config, which either master can run on."""

    def __init__(self, root: Path, settings: str = "") -> None:
        self.root = root
        publish, self.port, self.metrics_port = free_ports(3)
        (root / "pillar").mkdir()
        (root / "pillar/top.sls").write_text("base: {'*': [common]}\n")
        (root / "pillar/common.sls").write_text(PILLAR)
        (root / "master").write_text(
            f"root_dir: {root}\nuser: {getpass.getuser()}\npki_dir: pki\ncachedir: cache\nsock_dir: run\n"
            f"interface: 127.0.0.1\npublish_port: {publish}\nret_port: {self.port}\nenable_fqdns_grains: False\n"
            f"file_roots: {{base: [{root}/files]}}\npillar_roots: {{base: [{root}/pillar]}}\n"
            f"metrics_port: {self.metrics_port}\n{settings}"
        )

    def metrics(self) -> dict[str, float]:
        return scrape(self.metrics_port)


class Swarm:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def counts(self, order: str = "") -> dict[str, int]:
        assert self.process.stdin
        assert self.process.stdout
        print(order, file=self.process.stdin, flush=True)
        counts: dict[str, int] = json.loads(self.process.stdout.readline())
        return counts


@contextlib.contextmanager
def swarm(salt_rs: Path, site: Site, minions: int, *options: str) -> Iterator[Swarm]:
    command = [str(salt_rs.with_name("salt-rs-swarm")), f"127.0.0.1:{site.port}", f"--minions={minions}", *options]
    lines = resource.getrlimit(resource.RLIMIT_NOFILE)[1] - SPARE_FILES - minions
    if lines < minions:
        print(f"Open files are limited, so {minions:,} minions share {lines:,} request connections", file=sys.stderr)
        command.append(f"--request-connections={lines}")
    command.append(f"--accept-in={site.root}/pki/minions")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Swarm(process)
        finally:
            process.kill()
