"""SQLite, which has no types for dates, instants or UUIDs, and no statement timeout."""

import functools
import os
import re
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from sqlalchemy import URL

from warmer.config.statement import Bind, parse
from warmer.origins.database import Database, Query
from warmer.origins.usercode import misconfigured

_STEPS_BETWEEN_CHECKS = 50_000


class Sqlite(Database):
    uuid_type = False
    _inode: int | None = None

    def render(self, query: str, values: Mapping[str, Any]) -> Query:
        if Bind("as_of") in parse(query, self.dialect):
            self._refuse_numbers_as_instants(query)
        return super().render(query, values)

    @contextmanager
    def committing(self) -> Iterator[Any]:
        """A cursor for warmer's own writes, on a connection of its own."""
        with self._errors(), closing(self._connect()) as connection, connection:
            connection.execute("PRAGMA query_only = OFF")
            yield connection.execute("BEGIN IMMEDIATE")

    def _refuse_numbers_as_instants(self, query: str) -> None:
        """SQLite holds any number less than any text, so such a query would be wrong without an error."""
        from warmer.queries import compared_with_as_of

        with self.cursor() as cursor:
            for table, column in compared_with_as_of(query, self.dialect):
                first = f"SELECT t.{self._quote(column)} AS v FROM {self._quote(table)} t LIMIT 20"
                with suppress(sqlite3.OperationalError):  # a CTE, or the column is another table's
                    kinds = {row[0] for row in cursor.execute(f"SELECT typeof(v) FROM ({first})")}
                    if "text" not in kinds and kinds & {"integer", "real"}:
                        raise misconfigured(
                            f"the query compares the text :as_of with the numbers in {table}.{column}; "
                            "write unixepoch(:as_of) for epoch seconds, or julianday(:as_of) for days"
                        )

    def _column_names(self, cursor: Any, query: Query) -> list[str]:
        names = super()._column_names(cursor, query)
        return [re.sub(r":\d+$", "", name) for name in names]  # a subquery numbers duplicates

    @contextmanager
    def _transaction(self, deadline: float) -> Iterator[Any]:
        # A connection would go on reading a file that an import has replaced.
        with suppress(OSError):
            if (inode := os.stat(self.path).st_ino) != self._inode:
                self._engine.pool.dispose()
                self._inode = inode
        with super()._transaction(deadline) as cursor:
            yield cursor

    def _engine_options(self, url: URL) -> dict[str, Any]:
        name = url.database or ":memory:"
        self.path = Path(name.removeprefix("file:")).absolute()
        if name.startswith("file:"):
            options = {"mode": "rw", **url.query}
            self._uri = f"{name}?" + "&".join(f"{key}={value}" for key, value in options.items())
        else:
            self._uri = f"file:{name}" if name == ":memory:" else f"{self.path.as_uri()}?mode=rw"
        return {"creator": self._connect}

    def _connect(self) -> sqlite3.Connection:
        try:
            connection = sqlite3.connect(
                self._uri, uri=True, timeout=self.origin.timeout, check_same_thread=False
            )
        except sqlite3.OperationalError:
            raise misconfigured(
                f"origin {self.origin.name!r}: the SQLite file {self.path} does not exist or cannot be read"
            ) from None
        connection.execute("PRAGMA query_only = ON")  # some writes would commit by themselves
        connection.create_collation("warmer_instant", _compare_instants)
        return connection

    def _bind(self, value: Any, parameters: list[Any]) -> str:
        if isinstance(value, datetime):
            # As plain text "2027-01-01T09:00" sorts after "2027-01-01 10:00", and "...Z" after "...".
            parameters.append(value.replace(tzinfo=None).isoformat(" "))
            return "(? COLLATE warmer_instant)"
        parameters.append(str(value) if isinstance(value, date | UUID) else value)
        return "?"

    def _key_list(self, keys: list[Any], parameters: list[Any]) -> str:
        if isinstance(keys[0], int | str):
            parameters += keys
            return ",".join("?" * len(keys))
        rows = [key if isinstance(key, tuple) else (key,) for key in keys]
        values = ",".join(f"({','.join([self._bind(field, parameters) for field in row])})" for row in rows)
        return f"SELECT * FROM (VALUES {values})"  # a bare VALUES list is matched without the index

    def _texts_as(self, column: str, texts: list[str], parameters: list[Any]) -> str:
        parameters += texts
        rows = ",".join([f"(?,{at})" for at in range(len(texts))])  # a UNION has at most 500 parts
        return f"SELECT v, 0 AS n FROM ({column}) UNION ALL SELECT * FROM (VALUES {rows})"

    def _plain(self, rows: Sequence[Any]) -> list[Any]:
        return list(rows)

    @contextmanager
    def _limit(self, cursor: Any, deadline: float) -> Iterator[None]:
        cursor.connection.set_progress_handler(lambda: time.monotonic() >= deadline, _STEPS_BETWEEN_CHECKS)
        try:
            yield
        finally:
            cursor.connection.set_progress_handler(None, 0)


def _compare_instants(left: str, right: str) -> int:
    a, b = _sort_key(left), _sort_key(right)
    return (a > b) - (a < b)


@functools.lru_cache(maxsize=1024)
def _sort_key(text: str) -> tuple[int, Any]:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return (0 if text < "0" else 2), text  # as in text order: "" before any date, "infinity" after
    return 1, moment if moment.tzinfo else moment.replace(tzinfo=UTC)
