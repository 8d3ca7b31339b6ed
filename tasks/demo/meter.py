"""Counts load where it lands: SQLite reports each query that it runs, to a file shared by all processes."""

import functools
import os
import re
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

VARIABLE = "ORIGIN_LOG"
WARMER, ASIDE = "warmer", "cache-aside"
POLL = "poll"  # stands for a side, where a query reads the feed and none of the shop's data

_KEY_LIST = re.compile(r"\bIN \(([^)]*)\)")
_OF_THE_FEED = re.compile(r"\b(warmer_changes|sqlite_master|pragma_\w+)\b")


class Query(NamedTuple):
    at: float
    side: str
    keys: int


@functools.cache
def _log() -> int:
    return os.open(os.environ[VARIABLE], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def record(side: str, keys: int) -> None:
    os.write(_log(), f"{time.time()} {side} {keys}\n".encode())


def watch(connection: sqlite3.Connection, side: str) -> None:
    def on_statement(sql: str) -> None:
        if sql.startswith("SELECT"):
            if _OF_THE_FEED.search(sql):
                record(POLL, 0)
            else:
                record(side, sum(keys.count(",") + 1 for keys in _KEY_LIST.findall(sql)))

    connection.set_trace_callback(on_statement)


def install() -> None:
    """A schedule's `setup` hook: watches every connection that a reader or a worker opens."""
    from sqlalchemy import Pool, event

    event.listen(Pool, "connect", lambda connection, _: watch(connection, WARMER))


class Log:
    """Reads the file. Processes that are started from here on write to it."""

    def __init__(self, path: Path) -> None:
        path.touch()
        os.environ[VARIABLE] = str(path)
        self._path, self._offset = path, 0

    def news(self) -> Iterator[Query]:
        """The queries since the last call."""
        with self._path.open("rb") as file:
            file.seek(self._offset)
            lines, _, _ = file.read().rpartition(b"\n")
        self._offset += len(lines) + bool(lines)
        return (Query(float(at), side, int(n)) for at, side, n in map(str.split, lines.decode().splitlines()))
