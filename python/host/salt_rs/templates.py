"""Compiling each Jinja template once. Salt does so for every minion, and that is most of a pillar's time."""

from typing import Any

import jinja2
import jinja2.nodes

_MOST_KEPT_CHARACTERS = 32 << 20


class _Compiled:
    """Code that follows from a template's text alone, and so holds nothing of any minion's."""

    def __init__(self) -> None:
        self._compile = jinja2.Environment.compile
        self._code: dict[object, Any] = {}
        self._characters = 0
        self.filters_run = 0

    def get(self, environment: Any, source: object, *more: object, **keywords: object) -> Any:
        if not isinstance(source, str):
            return self._compile(environment, source, *more, **keywords)
        settings = (type(environment), environment.lexer, *environment.extensions, environment.autoescape)
        key = (source, settings, more, *keywords.items())
        if key in self._code:
            return self._code[key]
        before = self.filters_run
        code = self._compile(environment, source, *more, **keywords)
        # Jinja runs a filter of constants while it compiles. The result may be a time, or a new password.
        if self.filters_run == before and self._characters + len(source) <= _MOST_KEPT_CHARACTERS:
            self._characters += len(source)
            self._code[key] = code
        return code


def compile_once() -> None:
    compiled = _Compiled()
    as_const = jinja2.nodes.Filter.as_const

    def counted(*arguments: object, **keywords: object) -> Any:
        value = as_const(*arguments, **keywords)
        compiled.filters_run += 1
        return value

    def compile_(*arguments: Any, **keywords: object) -> Any:
        return compiled.get(*arguments, **keywords)

    jinja2.nodes.Filter.as_const = counted
    jinja2.Environment.compile = compile_
