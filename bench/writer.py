"""Rewrite the grains of random minions, as another master would.

Each line on stdin is a number of writes and a rate. It is answered with the size of the last record.
"""

import contextlib
import random
import sqlite3
import sys
import time
from pathlib import Path
from typing import Any

import salt.cache
import salt.config
import salt.payload


def main() -> None:
    opts = salt.config.master_config(f"{sys.argv[1]}/master")
    files = salt.cache.factory({**opts, "cache": "localfs"})
    ids = [key.name for key in Path(opts["pki_dir"], "minions").iterdir()]

    def store_in_sqlite(bank: str, key: str, grains: dict[str, Any]) -> None:
        with contextlib.closing(sqlite3.connect(Path(opts["cachedir"], "cache.sqlite3"))) as db, db:
            db.execute("PRAGMA synchronous = NORMAL")
            sql = "UPDATE entries SET value = ?, updated = ? WHERE bank = ? AND key = ?"
            db.execute(sql, (salt.payload.dumps(grains), int(time.time()), bank, key))

    store = store_in_sqlite if opts["cache"] == "sqlite" else salt.cache.factory(opts).store
    for line in sys.stdin:
        count, per_second = map(float, line.split())
        start, grains = time.monotonic(), {}
        for number in range(int(count)):
            time.sleep(max(0, start + number / per_second - time.monotonic()))
            minion = random.choice(ids)
            grains = {**files.fetch("grains", minion), "stage": "live", "pid": random.randrange(60_000)}
            store("grains", minion, grains)
        print(len(salt.payload.dumps(grains)), flush=True)


if __name__ == "__main__":
    main()
