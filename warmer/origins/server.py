"""A database across a network, whose pooled connections may be dead or frozen."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from warmer.origins.database import Database

GRACE = 0.25  # for a server that is well to report its own timeout, which keeps the connection


class Server(Database):
    def _opening(self) -> str:
        """The first statement of each call. It doubles as the ping of a pooled connection."""
        raise NotImplementedError

    @contextmanager
    def _transaction(self, deadline: float) -> Iterator[Any]:
        try:
            connection, cursor = self._begin(deadline)
        except _Stale:
            connection, cursor = self._begin(deadline, retry=False)
        try:
            yield cursor
        finally:
            try:
                with self._limit(cursor, max(deadline, time.monotonic() + 1)):
                    self._roll_back(connection, cursor)
            except Exception:
                connection.invalidate()
            connection.close()

    def _cursor(self, connection: Any) -> Any:
        return connection.cursor()

    def _roll_back(self, connection: Any, cursor: Any) -> None:
        cursor.execute("ROLLBACK")

    def _begin(self, deadline: float, retry: bool = True) -> tuple[Any, Any]:
        connection = self._engine.raw_connection()
        try:
            cursor = self._cursor(connection)
            with self._limit(cursor, deadline):
                cursor.execute(self._opening())
        except Exception:
            connection.invalidate()
            self._engine.pool.dispose()  # after a restart the other idle ones are dead too
            if retry and time.monotonic() < deadline:
                raise _Stale from None
            raise
        return connection, cursor


class _Stale(Exception):
    """A pooled connection was dead; no query has been sent."""
