"""The stores that the benchmarks use, on loopback and in a scratch folder. Each gives the settings that reach it."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

# The SQL servers refuse to run as root.
SQL_USER = 65534 if os.geteuid() == 0 else None


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


def wait_until(is_so: Callable[[], bool], what: str, seconds: float = 600) -> float:
    """How long it took."""
    start = time.monotonic()
    while not is_so():
        if time.monotonic() > start + seconds:
            raise TimeoutError(f"{what} took over {seconds:.0f} s")
        time.sleep(0.2)
    return time.monotonic() - start


def succeeds(command: list[str]) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


@contextlib.contextmanager
def running(command: list[str], directory: Path, user: int | None = None) -> Iterator[None]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=directory, user=user, stdout=quiet, stderr=quiet) as process:
        try:
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def sql_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        if SQL_USER:
            os.chown(folder, SQL_USER, SQL_USER)
        yield Path(folder)


@contextlib.contextmanager
def redis(directory: Path) -> Iterator[str]:
    (port,) = free_ports(1)
    with running(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], directory):
        wait_until(lambda: succeeds(["redis-cli", "-p", str(port), "ping"]), "starting Redis")
        yield f"cache.redis.host: 127.0.0.1\ncache.redis.port: {port}\n"


@contextlib.contextmanager
def consul(directory: Path) -> Iterator[str]:
    http, lan, rpc = free_ports(3)
    ports = f"http = {http}, serf_lan = {lan}, server = {rpc}, serf_wan = -1, dns = -1, grpc = -1"
    # Not -dev, which indents every answer and so takes several times as long as a real server.
    agent = ["consul", "agent", "-server", "-bootstrap", "-data-dir=consul", "-bind=127.0.0.1"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def has_leader() -> bool:
        with contextlib.suppress(OSError), opener.open(f"http://127.0.0.1:{http}/v1/kv/?keys"):
            return True
        return False

    with running([*agent, "-hcl", f"disable_update_check = true ports {{ {ports} }}"], directory):
        wait_until(has_leader, "starting Consul")
        yield f"consul.port: {http}\n"


@contextlib.contextmanager
def postgres(*databases: str) -> Iterator[str]:
    """A server with its default settings. The URL names no database: PostgreSQL takes the user's name for one."""
    (port,) = free_ports(1)
    server = ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
    with sql_folder() as folder:
        setup = ["initdb", "-D", "data", "-U", "salt", "-A", "trust", "-E", "UTF8", "--no-locale"]
        subprocess.run(setup, cwd=folder, user=SQL_USER, stdout=subprocess.DEVNULL, check=True)
        with running(server, folder, SQL_USER):
            client = ["-h", "127.0.0.1", "-p", str(port), "-U", "salt"]
            wait_until(lambda: succeeds(["pg_isready", *client]), "starting PostgreSQL")
            for name in ("salt", *databases):
                subprocess.run(["createdb", *client, name], check=True)
            yield f"cache.postgres.url: postgres://salt@127.0.0.1:{port}/\n"


@contextlib.contextmanager
def mariadb() -> Iterator[str]:
    (port,) = free_ports(1)
    with sql_folder() as folder:
        options = ["--no-defaults", f"--datadir={folder}/data"]
        subprocess.run(["mariadb-install-db", *options], cwd=folder, user=SQL_USER, capture_output=True, check=True)
        options += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket", "--skip-grant-tables"]
        with running(["mariadbd", *options], folder, SQL_USER):
            client = ["mariadb", "--no-defaults", f"--socket={folder}/socket"]
            wait_until(lambda: succeeds([*client, "-e", "CREATE DATABASE salt_cache"]), "starting MariaDB")
            yield f"mysql.host: 127.0.0.1\nmysql.port: {port}\nmysql.user: salt\n"


@contextlib.contextmanager
def servers(directory: Path) -> Iterator[str]:
    """All of them. PostgreSQL also has the databases `old` and `sealed`."""
    with postgres("old", "sealed") as first, mariadb() as second, redis(directory) as third, consul(directory) as last:
        yield first + second + third + last
