"""Salt's log, as lines on stderr that salt-rs puts in its own."""

import logging
import re
import sys
import warnings

import salt._logging

# What follows a template's error is the text around it, which may be a secret.
_SOURCE = re.compile(r"\s*\n---\n.*", re.DOTALL)


def without_source(message: str) -> str:
    return _SOURCE.sub("", message)


class _ForParent(logging.Formatter):
    """One line, which starts with the level between two unit separators."""

    def format(self, record: logging.LogRecord) -> str:
        lines = without_source(super().format(record)).splitlines()
        return f"\x1f{record.levelno}\x1f" + " | ".join(line.strip() for line in lines if line.strip(" ^~"))


def set_up(level: int, is_for_terminal: bool) -> None:
    warnings.simplefilter("ignore")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("[%(levelname)-8s] %(message)s") if is_for_terminal else _ForParent())
    # Salt reports at this level each client that it has itself left open.
    handler.addFilter(lambda record: not str(record.msg).startswith("unclosed "))
    logging.root.handlers[:] = [handler]
    handler.setLevel(level)
    logging.root.setLevel(level)
    # The processes that Salt forks set their log up again from this.
    parts = ("console_logger", "file_logger", "ext_handlers", "granular_levels")
    salt._logging.set_logging_options_dict({f"configure_{part}": False for part in parts})
