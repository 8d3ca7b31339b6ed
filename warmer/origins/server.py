"""A database across a network, whose pooled connections may be dead or frozen."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from warmer import threads
from warmer.origins.database import Database

GRACE = 0.25  # for a server that is well to report its own timeout, which keeps the connection


class Server(Database):
    def _opening(self) -> str:
        """The first statement of each call. It doubles as the ping of a pooled connection."""
        raise NotImplementedError

    @contextmanager
    def _transaction(self, deadline: float) -> Iterator[Any]:
        connection, cursor = self._open(deadline, self._opening())
        try:
            yield cursor
        finally:
            try:
                with self._limit(cursor, max(deadline, time.monotonic() + 1)):
                    self._roll_back(connection, cursor)
            except Exception:
                connection.invalidate()
            connection.close()

    def _connection(self, deadline: float) -> Any:
        return self._engine.raw_connection()

    @staticmethod
    def _fileno(connection: Any) -> Any:
        return connection.fileno()

    def _cursor(self, connection: Any) -> Any:
        return connection.cursor()

    def _roll_back(self, connection: Any, cursor: Any) -> None:
        cursor.execute("ROLLBACK")

    def _open(self, deadline: float, opening: str) -> tuple[Any, Any]:
        """A connection, and a cursor that has run `opening`, which must be safe to run twice."""
        try:
            return self._begin(deadline, opening)
        except _Stale:
            return self._begin(deadline, opening, retry=False)

    def _begin(self, deadline: float, opening: str, retry: bool = True) -> tuple[Any, Any]:
        connection = self._connection(deadline)
        threads.keep_from_children(connection.dbapi_connection, self._fileno)
        try:
            cursor = self._cursor(connection)
            with self._limit(cursor, deadline):
                cursor.execute(opening)
        except Exception:
            connection.invalidate()
            self._engine.pool.dispose()  # after a restart the other idle ones are dead too
            if retry and time.monotonic() < deadline:
                raise _Stale from None
            raise
        return connection, cursor


class _Stale(Exception):
    """A pooled connection was dead; no query has been sent."""
