"""PostgreSQL, through psycopg 3."""

import functools
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy
from sqlalchemy import URL

from warmer.config.settings import OriginSettings
from warmer.config.statement import Bind
from warmer.origins.database import Query, Table
from warmer.origins.pages import PAGE
from warmer.origins.server import GRACE, Server
from warmer.origins.watchdog import Watchdog

_QUERY_CANCELED = "57014"


class Postgres(Server):
    install = "run: pip install 'warmer[postgres]'"

    def __init__(self, origin: OriginSettings, url: URL) -> None:
        super().__init__(origin, url)
        self._watchdog = Watchdog()
        sqlalchemy.event.listen(self._engine, "connect", _configure)
        self.user = url.username

    def read(self, queries: str) -> list[list[Any]]:
        """The rows of each of warmer's own queries, from one snapshot and in one round trip."""
        deadline = time.monotonic() + self.origin.timeout
        with self._errors(deadline):
            connection, cursor = self._open(deadline, f"{self._own_settings('REPEATABLE READ')}; {queries}")
            try:
                results = []
                while cursor.nextset():
                    if cursor.description is not None:
                        results.append(cursor.fetchall())
                return results
            finally:
                connection.close()

    @contextmanager
    def committing(self) -> Iterator[Any]:
        """A cursor for warmer's own writes. If this process freezes, the server frees its locks."""
        deadline = time.monotonic() + self.origin.timeout
        patience = f"SET LOCAL idle_in_transaction_session_timeout = {math.ceil(self.origin.timeout * 1000)}"
        opening = f"BEGIN; {self._own_settings('READ COMMITTED')}; {patience}"
        with self._errors(deadline):
            connection, cursor = self._open(deadline, opening)
            try:
                with self._limit(cursor, deadline):
                    yield cursor
                    cursor.execute("COMMIT")
            except BaseException:
                connection.invalidate()
                raise
            finally:
                connection.close()

    def _own_settings(self, isolation: str) -> str:
        # Whatever the database's default: a serializable reader could make the app's commits fail.
        return (
            f"SET TRANSACTION ISOLATION LEVEL {isolation}; SET LOCAL jit = off; "
            f"SET LOCAL statement_timeout = {math.ceil(self.origin.timeout * 1000)}"
        )

    @contextmanager
    def _pages(self, query: Query) -> Iterator[Iterator[Table]]:
        with self._errors(), self._transaction(time.monotonic() + self.origin.timeout) as cursor:
            for name in ("date", "timestamp", "timestamptz"):
                cursor.adapters.register_loader(name, _time_or_text())
            with self._step(cursor):
                cursor.execute("SET LOCAL cursor_tuple_fraction = 1")  # every row will be read
                cursor.execute(f"DECLARE warmer_keys NO SCROLL CURSOR FOR {query[0]}", query[1])

            def page() -> Table | None:
                with self._step(cursor):
                    table = self.fetch(cursor, (f"FETCH {PAGE} FROM warmer_keys", []))
                return table if table[1] else None

            yield iter(page, None)

    def _engine_options(self, url: URL) -> dict[str, Any]:
        # No prepared statements and no session settings, so that PgBouncer can be in between.
        arguments: dict[str, Any] = {"prepare_threshold": None}
        if "connect_timeout" not in url.query:
            arguments["connect_timeout"] = math.ceil(self.origin.timeout)
        if "application_name" not in url.query:
            arguments["fallback_application_name"] = "warmer"
        return {"connect_args": arguments, "pool_reset_on_return": None, "use_native_hstore": False}

    def _bind_keys(self, bind: Bind, keys: list[Any], parameters: list[Any]) -> str:
        if isinstance(keys[0], tuple):
            return super()._bind_keys(bind, keys, parameters)
        parameters.append(keys)  # one array is cheaper than a parameter a key
        return {"value": "%s", "in": "= ANY(%s)", "not in": "<> ALL(%s)"}[bind.kind]

    def _plain(self, rows: Sequence[Any]) -> list[Any]:
        return list(rows)

    def _limit(self, cursor: Any, deadline: float) -> Any:
        return self._watchdog.watch(cursor.connection.fileno(), deadline + GRACE)

    def _timed_out(self, error: Exception) -> bool:
        return getattr(error, "sqlstate", None) == _QUERY_CANCELED and "timeout" in str(error)

    def _opening(self) -> str:
        return f"BEGIN; SET LOCAL statement_timeout = {math.ceil(self.origin.timeout * 1000)}"

    def _texts_as(self, column: str, texts: list[str], parameters: list[Any]) -> str:
        # The CASE gives the array the column's type and collation.
        parameters.append(texts)
        return (
            f"SELECT v, n - 1 AS n FROM unnest(CASE WHEN false THEN ARRAY(SELECT COALESCE(v, NULL) "
            f"FROM ({column}) AS c) ELSE %s END) WITH ORDINALITY AS t (v, n)"
        )


@functools.cache
def _time_or_text() -> Any:
    """A loader that gives 'infinity' as text. psycopg's own would fail the whole result for one such row."""
    import psycopg
    from psycopg.adapt import Loader

    class TimeOrText(Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            usual: Any = psycopg.adapters.get_loader(oid, self.format)
            self._usual = usual(oid, context)

        def load(self, data: Any) -> Any:
            try:
                return self._usual.load(data)
            except psycopg.DataError:
                return bytes(data).decode()

    return TimeOrText


def _configure(connection: Any, _record: Any) -> None:
    from psycopg.types.string import TextLoader

    connection.rollback()
    connection.autocommit = True  # so that BEGIN and the timeout can share one round trip
    for name in ("inet", "cidr"):
        connection.adapters.register_loader(name, TextLoader)
