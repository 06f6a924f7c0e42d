"""Pillar and master tops. Each call has loaders of its own, so no minion's data reaches another's."""

import contextlib
from collections.abc import Iterator
from typing import Any

import salt.loader
import salt.pillar
import salt.utils.dictupdate

from salt_rs import logs, templates
from salt_rs.host import CallError, Data, Host

# salt-rs keeps a minion's id from the shell, and takes a failed command for an error.
_RUN_BY_SALT_RS = ("cmd_json", "cmd_yaml")

templates.compile_once()


@contextlib.contextmanager
def _compiler(host: Host, request: Data, sources: list[Data], overrides: Data | None = None) -> Iterator[Any]:
    opts = host.copy_of_opts()
    opts["ext_pillar"] = sources
    opts["pillar_safe_render_error"] = False
    compiler = salt.pillar.Pillar(
        opts,
        request["grains"],
        request["id"],
        request["saltenv"],
        ext=request["on_demand"],
        pillar_override=overrides,
        pillarenv=request["pillarenv"],
        extra_minion_data=request["extra"],
    )
    in_python = compiler._external_pillar_data

    def load(pillar: Data, arguments: object, name: str) -> Any:
        if name not in _RUN_BY_SALT_RS:
            return in_python(pillar, arguments, name)
        answer = host.ask("source", {"name": name, "arguments": arguments})
        if "failed" in answer:
            raise CallError(answer["failed"])
        return answer["done"]

    compiler._external_pillar_data = load
    try:
        yield compiler
    finally:
        compiler.destroy()


def _result(compiler: Any, pillar: Data, errors: list[str]) -> Data:
    """Salt passes over a source that it lacks or refuses, and so would give a part for the whole."""
    names = [name for source in compiler.opts["ext_pillar"] for name in source]
    lacking = [name for name in names if name not in compiler.ext_pillars]
    errors = [*errors, *(f"Failed to load ext_pillar {name}: Python Salt has no such module" for name in lacking)]
    return {"pillar": pillar, "errors": [logs.without_source(str(error)) for error in errors]}


def whole(host: Host, request: Data, sources: list[Data], overrides: Data) -> Data:
    with _compiler(host, request, sources, overrides) as compiler:
        pillar = compiler.compile_pillar()
        errors = pillar.pop("_errors", [])
        if request["on_demand"] and request["on_demand"] not in compiler.opts["ext_pillar"]:
            errors.append("Failed to load ext_pillar on demand: on_demand_ext_pillar does not allow it")
        return _result(compiler, pillar, errors)


def external(host: Host, request: Data, sources: list[Data], so_far: Data) -> Data:
    """What some sources make of the pillar so far."""
    with _compiler(host, request, sources) as compiler:
        # From 3008, modules see the pillar so far as their own.
        pillar = getattr(compiler, "pillar_data", {})
        pillar.update(so_far)
        pillar, errors = compiler.ext_pillar(pillar)
        return _result(compiler, pillar, errors + pillar.pop("_errors", []))


def top(host: Host, request: Data) -> Data:
    with _compiler(host, request, []) as compiler:
        return _result(compiler, *compiler.get_top())


def master_tops(host: Host, opts: Data) -> Any:
    """`opts` are the minion's."""
    modules = salt.loader.tops(host.copy_of_opts())
    found: Data = {}
    for name in host.opts["master_tops"]:
        if name not in modules:
            raise CallError(f"Python Salt has no module {name} for master_tops")
        found = salt.utils.dictupdate.merge(found, modules[name](opts=opts, grains=opts["grains"]), merge_lists=True)
    return found
