"""Measure what a large file_roots costs salt-rs's master and Python Salt's, and print a Markdown table.

One Python minion runs the highstates and asks for the hashes. Calls of salt-rs's minion ask for the listings.
The column for gitfs serves the same files from a commit, and counts the time of git's processes too.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from daemons import Command, daemon, memory_mib, ping_seconds, write_configs
from rig import arguments, bytes_read, cpu_seconds
from servers import wait_until

LARGE_FILE_MIB = 200
GITFS = "fileserver_backend: [gitfs]\ngitfs_remotes: ['file://{root}/git']\n"
MASTERS = ["salt-rs", "salt-rs, gitfs", "Salt"]
STATE = "{name}:\n  file.managed:\n    - name: {root}/out/{name}\n    - source: salt://{source}\n    - makedirs: True\n"


def write_tree(root: Path, files: int, per_folder: int) -> None:
    names = [f"formula{n // per_folder // 10}/files{n // per_folder % 10}/config-{n}.conf" for n in range(files)]
    for name in names:
        path = root / "files" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    states = (STATE.format(name=f"file{n}", root=root, source=name) for n, name in enumerate(names[:: files // 10]))
    (root / "files/site.sls").write_text("".join(states))
    (root / "files/top.sls").write_text("base: {'*': [site]}\n")


def commit(root: Path) -> None:
    git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.com"]
    git += ["--git-dir", f"{root}/git", "--work-tree", f"{root}/files"]
    for words in (["init", "-q", "-b", "master"], ["add", "."], ["commit", "-q", "-m", "files"]):
        subprocess.run(git + words, check=True)


def at_once(command: Command, count: int, group: int) -> float:
    """Run a command so many times at once, and give the most memory that the process group had."""
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(count)]
    peak = 0.0
    while any(process.poll() is None for process in processes):
        peak = max(peak, memory_mib(group))
        time.sleep(0.02)
    if any(process.returncode for process in processes):
        sys.exit(f"{command} failed")
    return peak


def measure(
    root: Path, master: Command, client: Command, is_gitfs: bool, programs: dict[str, Command]
) -> Iterator[tuple[str, str]]:
    def highstate() -> None:
        subprocess.run([*client, "web1", "state.apply", "-t", "300"], capture_output=True, check=True)

    (root / "master.d").mkdir(exist_ok=True)
    (root / "master.d/git.conf").write_text(GITFS.format(root=root) if is_gitfs else "")
    with daemon(master) as group, daemon(programs["minion"]):
        wait_until(lambda: ping_seconds([*client, "web1"]) is not None, "the first ping")
        highstate()
        before = cpu_seconds(group)
        time.sleep(10)
        idle = (cpu_seconds(group) - before) / 10
        runs, start, before = 10, time.monotonic(), cpu_seconds(group)
        for _ in range(runs):
            highstate()
        used = cpu_seconds(group) - before - idle * (time.monotonic() - start)
        yield "CPU for each highstate", f"{used / runs:.3f} s"

        yield "Memory, idle", f"{memory_mib(group):.0f} MiB"
        yield "Memory, with 40 listings at once", f"{at_once([*programs['call'], 'cp.list_master'], 40, group):.0f} MiB"

        if is_gitfs:
            return
        name = f"large-{group}"
        (root / "files" / name).write_bytes(os.urandom(LARGE_FILE_MIB << 20))
        before = bytes_read(group)
        at_once([*client, "web1", "cp.hash_file", f"salt://{name}", "-t", "300"], 30, group)
        yield f"Read to hash a new {LARGE_FILE_MIB} MiB file for 30", f"{(bytes_read(group) - before) / 2**20:,.0f} MiB"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--per-folder", type=int, default=25)
    parser.add_argument("--masters", nargs="+", choices=MASTERS, default=MASTERS)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_configs(root)
        write_tree(root, args.files, args.per_folder)
        commit(root)
        ours = [args.salt_rs, "-c", scratch]
        salt_master, salt_minion, salt = (
            [args.salt_venv / "bin" / f"salt{name}", "-c", scratch] for name in ("-master", "-minion", "")
        )
        masters = {
            "salt-rs": ([*ours, "master"], ours, False),
            "salt-rs, gitfs": ([*ours, "master"], ours, True),
            "Salt": (salt_master, salt, False),
        }
        programs: dict[str, Command] = {"minion": salt_minion, "call": [*ours, "call", "--no-return-event"]}
        columns = {name: dict(measure(root, *masters[name], programs)) for name in args.masters}
    print("| |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for row in columns[args.masters[0]]:
        print(f"| {row} |", " | ".join(column.get(row, "") for column in columns.values()), "|")


if __name__ == "__main__":
    main()
