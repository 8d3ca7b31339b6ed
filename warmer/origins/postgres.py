"""PostgreSQL, through psycopg 3."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import sqlalchemy
from sqlalchemy import URL

from warmer.config.settings import OriginSettings
from warmer.config.statement import Bind
from warmer.origins import postgres_urls
from warmer.origins.database import Query, Table
from warmer.origins.pages import PAGE
from warmer.origins.server import GRACE, Server
from warmer.origins.watchdog import Watchdog

_QUERY_CANCELED = "57014"
_INDETERMINATE_DATATYPE = "42P18"

_connecting: ContextVar[tuple[ExitStack, float]] = ContextVar("warmer_postgres_connecting")


class Postgres(Server):
    install = "run: pip install 'warmer[postgres]'"

    def __init__(self, origin: OriginSettings, url: URL) -> None:
        super().__init__(origin, url)
        from warmer.origins import postgres_types  # only now, when a missing psycopg has been reported

        self._types = postgres_types
        self._watchdog = Watchdog()
        self._untyped: dict[str, frozenset[int]] = {}
        sqlalchemy.event.listen(self._engine, "connect", self._watch_first_queries, insert=True)
        sqlalchemy.event.listen(self._engine, "connect", self._configure)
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
        with self._long_transaction() as cursor:
            self._types.read_keys(cursor)
            with self._step(cursor):
                cursor.execute("SET LOCAL cursor_tuple_fraction = 1")  # every row will be read
                self._execute(cursor, (f"DECLARE warmer_keys NO SCROLL CURSOR FOR {query[0]}", query[1]))

            def page() -> Table | None:
                with self._step(cursor):
                    table = self.fetch(cursor, (f"FETCH {PAGE} FROM warmer_keys", []))
                return table if table[1] else None

            yield iter(page, None)

    def _driver_url(self, url: URL) -> URL:
        return postgres_urls.for_libpq(url)

    def _engine_options(self, url: URL) -> dict[str, Any]:
        arguments = postgres_urls.connect_arguments(url, self.origin.timeout)
        return {"connect_args": arguments, "pool_reset_on_return": None, "use_native_hstore": False}

    def _connection(self, deadline: float) -> Any:
        with ExitStack() as watches:
            watches.callback(_connecting.reset, _connecting.set((watches, deadline)))
            return super()._connection(deadline)

    def _watch_first_queries(self, connection: Any, _record: Any) -> None:
        # SQLAlchemy asks its own questions of a new server, and a full PgBouncer makes them wait.
        if connecting := _connecting.get(None):
            watches, deadline = connecting
            watches.enter_context(self._watchdog.watch(connection.fileno(), deadline + GRACE))

    def _configure(self, connection: Any, _record: Any) -> None:
        connection.rollback()
        connection.autocommit = True  # so that BEGIN and the timeout can share one round trip
        self._types.read_values(connection)

    def _execute(self, cursor: Any, query: Query) -> None:
        """Text is sent with no type, to suit any column. Where nothing implies one, the server says so."""
        while True:
            untyped = self._untyped.get(query[0], frozenset())
            try:
                cursor.execute(*(_cast_to_text(query, untyped) if untyped else query))
                return
            except Exception as error:
                indeterminate = getattr(error, "sqlstate", None) == _INDETERMINATE_DATATYPE
                found = indeterminate and re.search(r"\$([0-9]+)", str(error).partition("\n")[0])
                if not found or int(found[1]) in untyped:
                    raise
            self._untyped[query[0]] = untyped | {int(found[1])}
            cursor.execute(f"ROLLBACK; {self._opening()}")

    def _bind(self, value: Any, parameters: list[Any]) -> str:
        return super()._bind(self._types.as_written(value), parameters)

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


def _cast_to_text(query: Query, numbers: frozenset[int]) -> Query:
    """Gives these parameters, counted from 1, the type text, unless they have one of their own."""
    places = enumerate(query[1], 1)

    def cast(found: re.Match[str]) -> str:
        if found[0] == "%%":
            return found[0]
        number, value = next(places)
        return "%s::text" if number in numbers and isinstance(value, str | None) else found[0]

    return re.sub("%[%s]", cast, query[0]), query[1]
