"""What the triggers cost an app's writes, and how fast the feed is read.

Twin tables take the same statements in turns, and only one has triggers. Commits are not flushed to disk,
which makes the plain write as cheap as it can be.
"""

import random
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.report import Row, Target, alone, at_least, at_most, require, versus
from benchmarks.timing import interleaved
from tests.support import Postgres
from warmer.config.settings import OriginSettings
from warmer.origins.feeds import Feed, open_feed
from warmer.rows import Need

_ROWS, _SINGLES = 20_000, 500
_NEED = Need(frozenset({"id", "brand_id"}), frozenset({"name", "price"}))
_TABLE = "(id integer PRIMARY KEY, name text, price numeric(10, 2), brand_id integer, views integer)"
_FILL = (
    f"WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {_ROWS}) "
    "INSERT INTO {} SELECT i, 'product ' || i, i, i % 100, 0 FROM n"
)


class _Twins:
    """`clock` gives the CPU seconds of whatever process runs the statements."""

    def __init__(self, run: Callable[..., Any], clock: Callable[[], float], feed: Feed, schema: str) -> None:
        self.run, self._clock, self._feed, self._schema = run, clock, feed, schema
        self._needs: dict[str, Need] = {}

    def create(self, name: str, partitioned: bool = False) -> None:
        for table in name, f"plain_{name}":
            self.run(f"CREATE TABLE {table} {_TABLE}" + " PARTITION BY RANGE (id)" * partitioned)
            if partitioned:
                self.run(f"CREATE TABLE {table}_all PARTITION OF {table} DEFAULT")
            self.run(f"CREATE INDEX {table}_brand ON {table} (brand_id)")
            self.run(_FILL.format(table))
        self._needs[self._schema + name] = _NEED
        self._feed.install(self._needs)
        self._feed.join("bench", [], self._needs)

    def cost(self, work: str, name: str, write: Callable[[str], int], target: Target | None = None) -> Row:
        """`write` gives the number of rows that it updated."""

        def trial(table: str) -> float:
            if self._schema:
                self.run(f"VACUUM {table}")
            began = self._clock()
            rows = write(table)
            spent = self._clock() - began
            require(bool(self.drain()) == (table == name), f"{work}: the wrong writes were recorded")
            return spent / rows * 1e6

        times = interleaved({table: partial(trial, table) for table in (name, f"plain_{name}")})
        return versus(work, times[name], "No triggers", times[f"plain_{name}"], "µs a row", target)

    def singly(self, mark: str, table: str, count: int = _SINGLES, **options: Any) -> int:
        update = f"UPDATE {table} SET price = price + 1 WHERE id = {mark}"
        for _ in range(count):
            self.run(update, [random.randint(1, _ROWS)], **options)
        return count

    def in_bulk(self, rows: int, table: str) -> int:
        for first in range(0, _ROWS, rows):
            self.run(f"UPDATE {table} SET price = price + 1 WHERE id > {first} AND id <= {first + rows}")
        return _ROWS

    def drain(self) -> int:
        """The number of updated rows; a whole table counts as one."""
        rows = 0
        while True:
            self._feed.ack(batch := self._feed.poll("bench"))
            require(not batch.gaps, f"a gap: {batch.gaps}")
            rows += sum(len(change.rows) // 2 if change.rows else 1 for change in batch.changes)
            if batch.caught_up:
                return rows

    def speed(self, work: str, write: Callable[[], int]) -> Row:
        def trial() -> float:
            written, began = write(), time.perf_counter()
            require(self.drain() == written, f"{work}: rows were lost")
            return written / (time.perf_counter() - began)

        return alone(work, interleaved({work: trial}, 3)[work], "rows/s", at_least(100_000))

    def idle(self, work: str) -> Row:
        began = time.perf_counter()
        require(not any(self.drain() for _ in range(500)), "the feed was not idle")
        return alone(work, (time.perf_counter() - began) / 500 * 1e6, "µs")


def writers() -> list[Row]:
    with Postgres() as server:
        return [*_postgres(server.url), *_sqlite(server.folder / "shop.db")]


def _postgres(url: str) -> list[Row]:
    with psycopg.connect(url, autocommit=True) as app, closing(open_feed(OriginSettings("db", url))) as feed:
        usage = Path(f"/proc/{app.info.backend_pid}/schedstat")  # in nanoseconds, where psutil has ticks
        twins = _Twins(app.execute, lambda: int(usage.read_text().split()[0]) / 1e9, feed, "public.")
        twins.create("products")
        twins.create("sales", partitioned=True)
        one, prepared = (partial(twins.singly, "%s", prepare=prepare) for prepare in (False, True))

        def in_transactions(table: str) -> int:
            for _ in range(_SINGLES):
                with app.transaction():
                    one(table, 1)
            return _SINGLES

        single, bulk = at_most(1.7), at_most(1.5)
        return [
            twins.cost("PostgreSQL: one row, between BEGIN and COMMIT", "products", in_transactions, single),
            twins.cost("One row, in autocommit", "products", one, single),
            twins.cost("One row, prepared, in autocommit", "products", prepared, single),
            twins.cost(
                "20,000 rows, marked as the whole table", "products", partial(twins.in_bulk, _ROWS), bulk
            ),
            twins.cost("10,000 rows, each recorded", "products", partial(twins.in_bulk, 10_000), bulk),
            twins.cost("1,000 rows", "products", partial(twins.in_bulk, 1000), bulk),
            twins.cost("50 rows", "products", partial(twins.in_bulk, 50)),
            twins.cost("Partitioned: one row, in autocommit", "sales", one, single),
            twins.cost("Partitioned: 20,000 rows", "sales", partial(twins.in_bulk, _ROWS), bulk),
            twins.speed("Poll and acknowledge one-row updates", lambda: prepared("products", _ROWS)),
            twins.speed("Poll and acknowledge 1,000-row updates", lambda: twins.in_bulk(1000, "products")),
            twins.idle("An empty poll"),
        ]


def _sqlite(path: Path) -> list[Row]:
    with (
        closing(sqlite3.connect(path, isolation_level=None)) as app,
        closing(open_feed(OriginSettings("db", f"sqlite:///{path}"))) as feed,
    ):
        app.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
        twins = _Twins(app.execute, time.thread_time, feed, "")
        twins.create("products")
        return [
            twins.cost("SQLite: one row", "products", partial(twins.singly, "?")),
            twins.cost("20,000 rows, each recorded", "products", partial(twins.in_bulk, _ROWS)),
            twins.speed("Poll and acknowledge", lambda: twins.in_bulk(_ROWS, "products")),
            twins.idle("An empty poll"),
        ]
