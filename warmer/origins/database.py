"""A database as an origin: its pool, its transactions, and queries in its driver's terms.

SQLAlchemy reads the URL and pools the connections. Queries go straight to the driver's cursor,
which saves compiling a statement and wrapping each row.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any
from uuid import UUID

import sqlalchemy
from sqlalchemy import URL, make_url

from warmer.config.secrets import Secret, current
from warmer.config.settings import OriginSettings
from warmer.config.statement import Bind, parse
from warmer.errors import WarmerError
from warmer.origins import uuids
from warmer.origins.failures import OriginError, OriginTimeout, blame
from warmer.origins.pages import PAGE, spooled
from warmer.origins.redaction import origin_secrets, redact
from warmer.origins.usercode import misconfigured

Query = tuple[str, list[Any]]
Table = tuple[list[str], list[Any]]  # column names, rows


class Database:
    """Any database that SQLAlchemy knows. Subclasses add what is not portable, timeouts above all."""

    install = ""
    uuid_type = True  # otherwise a UUID is looked for in each form in which apps store one

    def __init__(self, origin: OriginSettings, url: URL) -> None:
        self.origin = origin
        url = self._driver_url(url)
        try:
            self._engine = sqlalchemy.create_engine(
                url,
                poolclass=sqlalchemy.QueuePool,
                pool_size=origin.concurrency,
                max_overflow=-1,  # the budget bounds loads, and a key set must not take one's place
                pool_use_lifo=True,
                **self._engine_options(url),
            )
        except ImportError as error:
            remedy = self.install or f"install the package that provides {error.name or 'it'}"
            raise misconfigured(f"origin {origin.name!r}: its driver is missing; {remedy}") from None
        except Exception as error:
            reason = redact(str(error), origin_secrets(origin))
            raise misconfigured(f"origin {origin.name!r}: its url cannot be used: {reason}") from None
        if isinstance(origin.url, Secret):
            sqlalchemy.event.listen(self._engine, "do_connect", self._connect_with_latest_url)
        self.dialect = self._engine.dialect.name
        self._style = self._engine.dialect.paramstyle

    def render(self, query: str, values: Mapping[str, Any]) -> Query:
        """The query with the driver's placeholders, and their values in order."""
        text: list[str] = []
        parameters: list[Any] = []
        parts = parse(query, self.dialect)
        if not self.uuid_type:
            parts = uuids.as_lists(parts, {name for name in values if isinstance(values[name], UUID)})
        for part in parts:
            if not isinstance(part, Bind):
                text.append(self._escaped(part))
            elif part.name == "keys" and isinstance(values["keys"], list):
                text.append(self._bind_keys(part, values["keys"], parameters))
            elif part.kind != "value":
                text.append(self._bind_keys(part, [values[part.name]], parameters))
            else:
                text.append(self._bind(values[part.name], parameters))
        return "".join(text), parameters

    @contextmanager
    def cursor(self) -> Iterator[Any]:
        """A cursor for one call, in a transaction that is never committed."""
        deadline = time.monotonic() + self.origin.timeout
        with self._errors(deadline), self._transaction(deadline) as cursor, self._limit(cursor, deadline):
            yield cursor

    def fetch(self, cursor: Any, query: Query) -> Table:
        self._execute(cursor, query)
        return self._columns(cursor), self._plain(cursor.fetchall())

    def classify(
        self, cursor: Any, query: Query, column: str, as_text: bool, texts: list[str]
    ) -> dict[str, int] | None:
        """A number for each text, shared by those that a column of the query holds equal. Reads no row."""
        name = self._escaped(self._quote(column))
        value = f"CAST({name} AS text)" if as_text else name
        parameters = list(query[1])
        table = self._texts_as(f"SELECT {value} AS v FROM ({query[0]}) q WHERE 1 = 0", texts, parameters)
        try:
            rows = self.fetch(
                cursor, (f"SELECT n, MIN(n) OVER (PARTITION BY v) FROM ({table}) t", parameters)
            )
        except Exception:  # as on a server without window functions; an outage will fail the next call too
            return None
        return {texts[at]: first for at, first in rows[1]}

    def stream(self, query: Query) -> Iterator[Table]:
        """The rows of a query in pages. The timeout is for each page."""
        return spooled(self._pages(query))

    def first_rows(self, query: Query, count: int) -> Table:
        """At least `count` rows, or all that there are. An empty result has no columns."""
        columns: list[str] = []
        rows: list[Any] = []
        with self._pages(query) as pages:
            while len(rows) < count and (page := next(pages, None)):
                columns = page[0]
                rows += page[1]
        return columns, rows

    def explain(self, query: Query) -> None:
        """Has the database check a query without running it."""
        with self.cursor() as cursor:
            self._execute(cursor, (f"EXPLAIN {query[0]}", query[1]))
            cursor.fetchall()

    def columns(self, query: Query) -> list[str] | None:
        """The names of a query's columns, without its rows. None if it cannot be a subquery."""
        try:
            with self.cursor() as cursor:
                return self._column_names(cursor, query)
        except OriginError:
            return None

    def close(self) -> None:
        self._engine.dispose()

    def _driver_url(self, url: URL) -> URL:
        return url

    def _engine_options(self, url: URL) -> dict[str, Any]:
        return {"pool_pre_ping": True}

    def _connect_with_latest_url(self, dialect: Any, *_: Any) -> Any:
        latest = make_url(current(self.origin.url or ""))
        url = self._driver_url(latest.set(drivername=self._engine.url.drivername))
        arguments, named = dialect.create_connect_args(url)
        return dialect.connect(*arguments, **named | self._engine_options(url).get("connect_args", {}))

    def _execute(self, cursor: Any, query: Query) -> None:
        cursor.execute(*query)

    def _column_names(self, cursor: Any, query: Query) -> list[str]:
        return self.fetch(cursor, (f"SELECT * FROM ({query[0]}) AS q LIMIT 0", query[1]))[0]

    def _escaped(self, text: str) -> str:
        return text.replace("%", "%%") if self._style.endswith("format") else text

    def _quote(self, name: str) -> str:
        return self._engine.dialect.identifier_preparer.quote(name)

    def _texts_as(self, column: str, texts: list[str], parameters: list[Any]) -> str:
        """A table of texts `v` and their positions `n`. `column` selects a `v` with the collation to take."""
        rows = [f"SELECT {self._bind(text, parameters)}, {at}" for at, text in enumerate(texts)]
        return " UNION ALL ".join([f"SELECT v, 0 AS n FROM ({column}) c", *rows])

    def _bind(self, value: Any, parameters: list[Any]) -> str:
        parameters.append(value)
        if self._style == "qmark":
            return "?"
        return "%s" if self._style.endswith("format") else f":{len(parameters)}"

    def _bind_keys(self, bind: Bind, keys: list[Any], parameters: list[Any]) -> str:
        if bind.kind == "value":
            raise misconfigured("write :keys as `column IN :keys`, or `(a, b) IN :keys`")
        keys = keys if self.uuid_type else uuids.stored_forms(keys)
        return f"{bind.kind.upper()} ({self._key_list(keys, parameters)})"

    def _key_list(self, keys: list[Any], parameters: list[Any]) -> str:
        if isinstance(keys[0], tuple):
            return ",".join(f"({self._key_list(list(key), parameters)})" for key in keys)
        return ",".join([self._bind(key, parameters) for key in keys])

    def _plain(self, rows: Sequence[Any]) -> list[Any]:
        return [[bytes(cell) if isinstance(cell, memoryview) else cell for cell in row] for row in rows]

    def _columns(self, cursor: Any) -> list[str]:
        if (description := cursor.description) is None:
            raise misconfigured("the query returns no rows; it must be a SELECT")
        return [column[0] for column in description]

    def _limit(self, cursor: Any, deadline: float) -> Any:
        """A context in which the cursor's calls fail once the deadline has passed."""
        return nullcontext()

    @contextmanager
    def _transaction(self, deadline: float) -> Iterator[Any]:
        connection = self._engine.raw_connection()
        try:
            cursor = connection.cursor()
            try:
                yield cursor
            finally:
                with suppress(Exception):
                    cursor.close()
        finally:
            connection.close()  # the pool rolls back

    @contextmanager
    def _pages(self, query: Query) -> Iterator[Iterator[Table]]:
        def pages(cursor: Any) -> Iterator[Table]:
            with self._step(cursor):
                self._execute(cursor, query)
            columns = self._columns(cursor)
            while True:
                with self._step(cursor):
                    rows = self._plain(cursor.fetchmany(PAGE))
                if not rows:
                    return
                yield columns, rows

        with self._long_transaction() as cursor:
            yield pages(cursor)

    @contextmanager
    def _long_transaction(self) -> Iterator[Any]:
        """The timeout applies to opening it, and then to each `_step`."""
        deadline = time.monotonic() + self.origin.timeout
        with self._errors(), ExitStack() as stack:
            with self._errors(deadline):
                cursor = stack.enter_context(self._transaction(deadline))
            yield cursor

    @contextmanager
    def _step(self, cursor: Any) -> Iterator[None]:
        """Gives one step of a long job a timeout of its own."""
        deadline = time.monotonic() + self.origin.timeout
        with self._errors(deadline), self._limit(cursor, deadline):
            yield

    @contextmanager
    def _errors(self, deadline: float = float("inf")) -> Iterator[None]:
        """Replaces the driver's errors, which may quote the URL or the parameters."""
        try:
            yield
        except WarmerError:
            raise
        except Exception as error:
            if time.monotonic() >= deadline or self._timed_out(error):
                raise OriginTimeout.after(self.origin.name, self.origin.timeout) from None
            reason = redact(str(error).partition("\n")[0], origin_secrets(self.origin))
            message = f"origin {self.origin.name!r}: {type(error).__name__}: {reason}"
            raise OriginError(message, blame(error)) from None

    def _timed_out(self, error: Exception) -> bool:
        return False
