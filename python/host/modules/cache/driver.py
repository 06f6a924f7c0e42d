"""Salt's cache, in whichever backend salt-rs uses. This file is installed under that backend's name."""

import site
from pathlib import Path
from typing import Any

import salt.exceptions
import salt.payload

site.addsitedir(str(Path(__file__).resolve().parents[2]))

from salt_rs import bridge

__func_alias__ = {"list_": "list"}


def _ask(action: str, bank: str, key: object = None, **more: object) -> Any:
    name = None if key is None else str(key)
    return bridge.ask("cache", salt.exceptions.SaltCacheError, action=action, bank=bank, key=name, **more)


def store(bank: str, key: str, data: object) -> None:
    _ask("store", bank, key, value=salt.payload.dumps(data))


def fetch(bank: str, key: str) -> Any:
    value = _ask("fetch", bank, key)
    return {} if value is None else salt.payload.loads(value)


def updated(bank: str, key: str) -> Any:
    return _ask("updated", bank, key)


def flush(bank: str, key: str | None = None) -> Any:
    return _ask("flush", bank, key)


def list_(bank: str) -> Any:
    return _ask("list", bank)


def contains(bank: str, key: str | None = None) -> Any:
    return _ask("contains", bank, key)


bridge.give_way_if_down(globals())
