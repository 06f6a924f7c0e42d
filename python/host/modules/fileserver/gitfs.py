"""gitfs, from the commits that salt-rs serves to minions."""

import site
from pathlib import Path
from typing import Any

site.addsitedir(str(Path(__file__).resolve().parents[2]))

from salt_rs import bridge

Data = dict[str, Any]


def _ask(command: str, load: Data) -> Any:
    return bridge.ask("gitfs", command=command, saltenv=load.get("saltenv"), prefix=load.get("prefix"))


def _about(command: str, name: str, saltenv: str, **more: Any) -> Any:
    # The bar keeps a question mark from being read as the start of options.
    return bridge.ask("gitfs", command=command, path=f"|{name}", saltenv=saltenv, **more)


def envs() -> Any:
    return _ask("_file_envs", {})


def file_list(load: Data) -> Any:
    return _ask("_file_list", load)


def dir_list(load: Data) -> Any:
    return _ask("_dir_list", load)


def file_list_emptydirs(load: Data) -> Any:
    return _ask("_file_list_emptydirs", load)


def symlink_list(load: Data) -> Any:
    return _ask("_symlink_list", load)


def find_file(path: str, saltenv: str = "base", **_: object) -> Any:
    return _about("_file_find", path, saltenv) | {"saltenv": saltenv}


def file_hash(_: Data, found: Data) -> Any:
    return _about("_file_hash", found["rel"], found["saltenv"])


def serve_file(load: Data, found: Data) -> Any:
    return _about("_serve_file", found["rel"], found["saltenv"], loc=load["loc"])


def update(remotes: object = None) -> None:
    bridge.run("fileserver.update", remotes=remotes)


def clear_cache() -> None:
    bridge.run("fileserver.clear_cache")


bridge.give_way_if_down(globals())
