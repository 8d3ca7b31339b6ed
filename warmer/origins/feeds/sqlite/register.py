"""The consumers of a SQLite feed, in a file of their own beside the database.

A transaction that reads and then writes fails at once, whatever its busy timeout, if anyone else has written
in between. So a follower that wrote to the app's file would make the app's writes fail.
"""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from warmer.config.settings import OriginSettings
from warmer.origins.failures import Blame, OriginError
from warmer.origins.feeds.consumers import Consumer, Seen

_SETUP = """
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS consumers (name TEXT PRIMARY KEY, position, dropped, heard_at, covers, seen);
"""


class RegisterFile:
    def __init__(self, database: Path, origin: OriginSettings) -> None:
        self._origin = origin
        self.path = database.with_name(f"{database.name}-warmer")
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None

    def position(self, name: str) -> int | None:
        with self._connected() as connection:
            query = "SELECT position FROM consumers WHERE name = ? AND NOT dropped"
            rows = connection.execute(query, [name]).fetchall()
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator["SqliteRegister"]:
        with self._connected() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield SqliteRegister(connection)

    def delete(self) -> None:
        self.close()
        with self._errors():
            for ending in ("", "-wal", "-shm"):
                Path(f"{self.path}{ending}").unlink(missing_ok=True)

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._errors():
            if self._connection is None or inode(self.path) != self._inode:
                self._disconnect()
                self._connection = self._connect()
                self._inode = inode(self.path)
            yield self._connection

    def _connect(self) -> sqlite3.Connection:
        deadline = time.monotonic() + self._origin.timeout
        connection = sqlite3.connect(
            self.path, timeout=self._origin.timeout, isolation_level=None, check_same_thread=False
        )
        while True:
            try:
                connection.executescript(f"PRAGMA journal_mode = WAL; {_SETUP}")
                return connection
            except sqlite3.Error as error:  # a change of journal mode does not wait for a busy file
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    connection.close()
                    raise
                time.sleep(0.01)

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            problem = f"cannot keep the followers' places in {self.path}: {error}"
            remedy = "let the workers write to that file and its folder"
            raise OriginError(f"origin {self._origin.name!r}: {problem}; {remedy}", Blame.OUTAGE) from None


def inode(path: Path) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


class SqliteRegister:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def consumers(self) -> dict[str, Consumer]:
        query = "SELECT name, position, dropped, ? - heard_at FROM consumers ORDER BY heard_at DESC"
        return {row[0]: Consumer(*row) for row in self._execute(query, [time.time()])}

    def covers(self, name: str) -> list[str]:
        return list(self._stored("covers", name))

    def seen(self, name: str) -> Seen:
        return Seen(*self._stored("seen", name))

    def enrol(self, name: str, covers: Collection[str], position: int, seen: Seen) -> None:
        row = [name, position, time.time(), json.dumps(sorted(covers)), json.dumps(seen)]
        self._execute("REPLACE INTO consumers VALUES (?, ?, 0, ?, ?, ?)", row)

    def advance(self, name: str, position: int, seen: Seen | None) -> None:
        self._execute(
            "UPDATE consumers SET position = ?, seen = coalesce(?, seen), heard_at = ? WHERE name = ?",
            [position, seen and json.dumps(seen), time.time(), name],
        )

    def share(self, donor: str, heir: str) -> None:
        """The ring holds every consumer's entries, so the donor's place is all that the heir needs."""

    def take(self, name: str, receipt: Any, others: list[str]) -> list[str]:
        """Only the ring's own trigger deletes from it."""
        return []

    def drop(self, name: str) -> None:
        self._execute("UPDATE consumers SET dropped = 1 WHERE name = ?", [name])

    def forget(self, name: str) -> None:
        self._execute("DELETE FROM consumers WHERE name = ?", [name])

    def _stored(self, column: str, name: str) -> Any:
        return json.loads(
            self._execute(f"SELECT {column} FROM consumers WHERE name = ?", [name]).fetchall()[0][0]
        )
