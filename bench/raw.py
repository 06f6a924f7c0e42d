"""Read the grains of a whole fleet from a store and do nothing with them: the least that a preview could cost."""

import contextlib
import os
import socket
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

BUFFER = bytearray(1 << 20)


def drain(port: int, request: bytes) -> None:
    """`request` must make the server hang up after its answer."""
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(request)
        while connection.recv_into(BUFFER):
            pass


def read_files(folder: Path) -> None:
    parent = os.open(folder, os.O_RDONLY)
    for name in os.listdir(parent):
        file = os.open(name, os.O_RDONLY, dir_fd=parent)
        os.readv(file, [BUFFER])
        os.close(file)
    os.close(parent)


def read_sqlite(path: Path) -> None:
    with contextlib.closing(sqlite3.connect(path)) as db:
        for _ in db.execute("SELECT value FROM entries WHERE bank = 'grains'"):
            pass


def seconds(driver: str, config_dir: Path) -> float:
    """One reading of a cache in the 3008 layout, and of the names of the accepted keys."""
    settings = dict(line.split(": ", 1) for line in (config_dir / "master").read_text().splitlines())
    root = Path(settings["root_dir"])
    readers: dict[str, Callable[[], None]] = {
        "localfs": lambda: read_files(root / "cache/grains"),
        "redis": lambda: drain(int(settings["cache.redis.port"]), b"HVALS $KEYS_grains/\r\nQUIT\r\n"),
        "consul": lambda: drain(int(settings["consul.port"]), b"GET /v1/kv/grains/?recurse HTTP/1.0\r\n\r\n"),
        "sqlite": lambda: read_sqlite(root / "cache/cache.sqlite3"),
    }
    start = time.perf_counter()
    os.listdir(root / "pki/minions")
    readers[driver]()
    return time.perf_counter() - start
