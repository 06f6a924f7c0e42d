"""Reading all that one of Salt's cache drivers holds. They disagree on what a listing shows."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import salt.cache
import salt.payload

from salt_rs.host import CallError, Data, Host

# Few drivers can list the top level, so Salt's own banks are asked for by name.
_KNOWN_BANKS = ("grains", "pillar", "mine", "minions", "tokens", "cloud", "resources", "resource_grains")
_DEEPEST = 32
_BATCH_RECORDS = 200
_BATCH_BYTES = 1 << 20


class Driver:
    """The driver's own functions, which unlike Salt's wrapper keep a record's expiry."""

    def __init__(self, opts: Data, name: str) -> None:
        self._cache = salt.cache.Cache(opts)
        self._name = name
        self._seen: set[str] = set()
        if not self._has("fetch"):
            raise CallError(self._cache.modules.missing_fun_string(f"{name}.fetch"))
        self._keywords = {}
        if self._has("init_kwargs"):
            self._keywords = self._cache.modules[f"{name}.init_kwargs"]({"cachedir": self._cache.cachedir})

    def _has(self, function: str) -> bool:
        return f"{self._name}.{function}" in self._cache.modules

    def _call(self, function: str, *arguments: str) -> Any:
        return self._cache.modules[f"{self._name}.{function}"](*arguments, **self._keywords)

    def _names(self, bank: str) -> list[str]:
        return sorted({os.fsdecode(name) for name in self._call("list", bank)})

    def banks(self, ids: list[str]) -> list[str]:
        if self._name == "mmap_cache":
            # It lists no banks, and makes the files of any that it is asked about.
            top = self._cache.cachedir
            return [os.path.relpath(folder, top) for folder, _, files in os.walk(top) if ".mmap_cache.idx" in files]
        listed = []
        with contextlib.suppress(Exception):
            listed = self._names("")
        return [*_KNOWN_BANKS, *listed, *(f"minions/{minion}" for minion in ids)]

    def records(self, bank: str) -> Iterator[Data]:
        if bank in self._seen or bank.count("/") > _DEEPEST:
            return
        self._seen.add(bank)
        for name in self._names(bank):
            try:
                record = self._record(bank, name)
            except Exception as error:  # noqa: BLE001
                # Its words may quote the value.
                record = {"error": type(error).__name__}
            if record:
                yield {"bank": bank, "key": name, **record}
            else:
                yield from self.records(f"{bank}/{name}")

    def _record(self, bank: str, key: str) -> Data | None:
        if self._has("contains") and not self._call("contains", bank, key):
            return None
        value = self._call("fetch", bank, key)
        # Some drivers say that they contain a child bank, and fetch it as an empty map.
        if value == {} and self._name != "mmap_cache" and set(self._names(f"{bank}/{key}")) - {key}:
            return None
        updated = self._call("updated", bank, key) if self._has("updated") else None
        return {"value": salt.payload.dumps(value, use_bin_type=True), "updated": updated and int(updated)}


def read(host: Host, name: str, only: str | None, ids: list[str]) -> None:
    driver = Driver(host.opts, name)
    banks = driver.banks(ids)
    if only is not None:
        named = [] if name == "mmap_cache" else [only]
        banks = named + [bank for bank in banks if f"{bank}/".startswith(f"{only}/")]
    batch: list[Data] = []
    size = 0
    for number, bank in enumerate(banks, 1):
        for record in driver.records(bank):
            batch.append(record)
            size += len(record.get("value", b""))
            if len(batch) == _BATCH_RECORDS or size > _BATCH_BYTES:
                host.ask("records", batch)
                batch, size = [], 0
        # Many empty banks in a row must not look like a driver that hangs.
        if number % _BATCH_RECORDS == 0:
            host.ask("records", [])
    host.ask("records", batch)
