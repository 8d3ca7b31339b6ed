"""Logs a cache's failing loads, in a form that an error tracker can group and that is safe to send to one.

A tracker sends all that hangs on a logged exception: its causes, their messages, and the variables of every
frame. So the log gets a likeness of the error. That has the same types, files and lines, with redacted
messages, and frames that have no variables.
"""

import itertools
import logging
import re
import time
import traceback
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, TracebackType
from typing import Any
from urllib.parse import quote, quote_plus

from warmer.config import CacheSettings, PythonLoader, Schedule
from warmer.keys import Key
from warmer.origins import describe

log = logging.getLogger("warmer")

_QUIET_FOR = 30.0
_MOST_CAUSES = 5
_MOST_FRAMES = 50
_MOST_PARTS = 10_000
_PLAIN_MODULES = ("builtins", "datetime", "decimal", "uuid", "ipaddress", "pathlib")


class FailureLog:
    """One cache's, in one process."""

    def __init__(self, cache: CacheSettings, schedule: Schedule) -> None:
        self._cache = cache
        self._schedule = schedule
        self._again_at = 0.0

    def describe(self, error: BaseException, keys: Mapping[str, Key]) -> str:
        """One line for a log, without secrets, and without these keys."""
        return describe(error, self._schedule, _parts([*keys.items()]))

    def failed(self, error: BaseException, keys: Mapping[str, Key]) -> None:
        if not self._may_log():
            return
        # Where a query or a request failed says nothing: that is always in warmer and its libraries.
        own_code = isinstance(self._cache.loader, PythonLoader)
        problem = self.describe(error, keys)
        # Trackers group by type and frames, and two caches may fail in the same line.
        likeness = top = _exception(f"LoadFailed[{self._cache.name}]", "warmer", problem)
        top.__traceback__ = _bare(error.__traceback__) if own_code else None
        for cause in _chain(error) if own_code else ():
            kind, message = type(cause), self.describe(cause, keys).partition(": ")[2]
            likeness.__cause__ = _exception(kind.__name__, kind.__module__, message)
            likeness = likeness.__cause__.with_traceback(_bare(cause.__traceback__))
        extra = {"event": "load_failed", "cache": self._cache.name}
        log.error("Loading %s fails: %s", self._cache.name, problem, exc_info=top, extra=extra)

    def warn(self, problem: str) -> None:
        if self._may_log():
            extra = {"event": "load_failed", "cache": self._cache.name}
            log.warning("Loading %s fails: %s", self._cache.name, problem, extra=extra)

    def _may_log(self) -> bool:
        if may := time.monotonic() >= self._again_at:
            self._again_at = time.monotonic() + _QUIET_FOR
        return may


def _parts(keys: list[Any]) -> set[str]:
    """The ways in which a message might spell these keys, or any value inside them."""
    spellings = set()
    for leaf in _leaves(keys):
        text = leaf.decode(errors="replace") if isinstance(leaf, bytes) else str(leaf)
        escaped = quote(text, safe="", errors="replace"), quote_plus(text, errors="replace")
        spellings |= {text, *escaped, repr(text)[1:-1], ascii(text)[1:-1]}
        if isinstance(leaf, bytes):
            spellings.add(repr(leaf)[2:-1])
    return {each for each in spellings if re.search(r"\w", each)}


def _leaves(values: list[Any]) -> Iterator[Any]:
    """Breadth first, and of a bounded number of values."""
    for value in itertools.islice(values, _MOST_PARTS):  # the list grows meanwhile
        if isinstance(value, Mapping):
            values += value.values()
        elif isinstance(value, list | tuple | set | frozenset):
            values += value
        elif isinstance(value, str | bytes) or type(value).__module__ in _PLAIN_MODULES:
            yield from () if value is None or isinstance(value, bool) else [value]
        else:  # its `__str__` may be the app's, and might raise or query
            values += getattr(value, "__dict__", {}).values()
            values += [getattr(value, name, None) for name in getattr(value, "__slots__", ())]


def _chain(error: BaseException) -> Iterator[BaseException]:
    """What an error was raised from or during, as a traceback would show it."""
    for _ in range(_MOST_CAUSES):
        first = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        cause = first or error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        if cause is None:
            return
        yield (error := cause)


def _exception(name: str, module: str, message: str) -> BaseException:
    made: BaseException = type(name, (Exception,), {"__module__": module})(message)
    return made


def _never_run() -> Iterator[None]:
    yield


def _bare(original: TracebackType | None) -> TracebackType | None:
    """The frame of a generator that has not begun has no variables, and no caller whose might be reached."""
    copy = None
    for frame, line in reversed(list(traceback.walk_tb(original))[-_MOST_FRAMES:]):
        was: CodeType = frame.f_code
        code = _never_run.__code__.replace(
            co_filename=was.co_filename,
            co_name=was.co_name,
            co_qualname=was.co_qualname,
            co_firstlineno=line or 1,
        )
        generator = FunctionType(code, {"__name__": frame.f_globals.get("__name__")})()
        copy = TracebackType(copy, generator.gi_frame, -1, line or 1)
    return copy
