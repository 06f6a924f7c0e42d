"""external_auth: who a password or a token stands for. salt-rs decides what they may do."""

import functools
import os
from typing import Any

import salt.auth

from salt_rs.host import Data, Host


class _ConfiguredRules:
    """Stands in for the class that Salt picks a user's rules with."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.backend = ""

    def fill_auth_list(self, _: object, name: str, groups: Any) -> Any:
        return self._host.ask("rules", {"backend": self.backend, "name": name, "groups": list(groups)})


@functools.cache
def _parts(host: Host) -> tuple[Any, _ConfiguredRules]:
    os.makedirs(host.opts["token_dir"], mode=0o700, exist_ok=True)
    rules = _ConfiguredRules(host)
    return salt.auth.LoadAuth(host.copy_of_opts(), ckminions=rules), rules


@functools.cache
def _remove_expired_tokens(host: Host) -> None:
    """Once in a process. Reading an expired token removes it."""
    auth, _ = _parts(host)
    for token in auth.list_tokens():
        auth.get_tok(token)


def log_in(host: Host, credentials: Data) -> Any:
    token = _parts(host)[0].mk_token(credentials)
    if token:
        _remove_expired_tokens(host)
    return token


def look_up(host: Host, credentials: Data) -> Any:
    return _parts(host)[0].authenticate_token(credentials) or {}


def identify(host: Host, credentials: Data) -> Data:
    """The user's name and rules, or nothing. A backend may supply the rules, or expand those of the config."""
    auth, rules = _parts(host)
    token = None
    if "token" in credentials:
        token = auth.authenticate_token(credentials)
        if not token:
            return {}
        credentials = {"username": token["name"], "eauth": token["eauth"]}
        if token.get("auth_list") is None:
            token.pop("auth_list", None)
    elif not auth.authenticate_eauth(credentials):
        return {}
    rules.backend = credentials["eauth"]
    name = token["name"] if token else auth.load_name(credentials)
    return {"name": name, "rules": auth.get_auth_list(credentials, token=token) or []}
