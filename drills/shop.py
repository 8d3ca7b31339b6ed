"""A followed table of products on a stage, for the drill and the benchmarks of following."""

import contextlib
import sqlite3
import subprocess
import time
from typing import NamedTuple

import psycopg

from drills.query_log import QueryLog
from tests.support import Postgres, RedisServer, wait_until
from tests.support.fleet import WARMER, environment
from warmer.follow.subjects import Subjects

QUERY = "SELECT id, price, made FROM products WHERE id IN :keys"
_PATIENCE = 120.0


class Stored(NamedTuple):
    price: int
    fresh: bool
    loaded_at: float


def product(**settings):
    return {"origin": "db", "key": {"id": "int"}, "sql": QUERY, "ttl": "1d"} | settings


def connect(url):
    """Each statement commits by itself, unless it follows a BEGIN."""
    if url.startswith("sqlite:"):
        database = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None, timeout=30)
        database.execute("PRAGMA synchronous = OFF")  # as for the PostgreSQL server
        return contextlib.closing(database)
    return psycopg.connect(url, autocommit=True)


def reprice(database, where, price):
    """Returns the moment before the commit was sent, so that no delay counted from it is too short."""
    database.execute("BEGIN")
    database.execute(f"UPDATE products SET price = {price} WHERE {where}")
    committing_at = time.time()
    database.execute("COMMIT")
    return committing_at


class Shop:
    """Every price begins at 0. `made` is there because `drills.traffic` expects it."""

    def __init__(self, stage, size, sqlite=False):
        self.stage, self.size = stage, size
        self.redis = stage.use(RedisServer())
        self._server = None if sqlite else stage.use(Postgres())
        self.url = self._server.url if self._server else f"sqlite:///{stage.folder / 'shop.db'}"
        self.db = stage.use(connect(self.url))
        self.db.execute("CREATE TABLE products (id integer PRIMARY KEY, price integer, made integer)")
        self.db.execute(
            f"WITH RECURSIVE ids (id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids WHERE id + 1 < {size}) "
            "INSERT INTO products SELECT id, 0, 0 FROM ids"
        )
        self.db.execute("PRAGMA journal_mode = WAL" if sqlite else "VACUUM ANALYZE products")

    def log_queries(self):
        return QueryLog(self._server, self.db)

    def open(self, caches, workers=1, **origins):
        """Returns once the feed is current, and so has marked what was stored before it began."""
        self.stage.plan(self.redis, caches, {"db": {"url": self.url, "follow": True}} | origins)
        self.install()
        self.stage.start_fleet(workers=workers, warm=False)
        runtime = self.stage.runtime
        self._subjects = Subjects(runtime, runtime.schedule.origins["db"])
        self.drain()

    def warmer(self, *arguments):
        command = [*WARMER, *arguments, "--schedule", self.stage.schedule]
        return subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=_PATIENCE)

    def install(self):
        if (done := self.warmer("follow", "install")).returncode:
            raise ChildProcessError(f"warmer follow install failed:\n{done.stderr}")

    def feed(self):
        return self.stage.runtime.store.feeds.state(self._subjects.feed, "db")

    def current_at(self):
        feeds = self.stage.runtime.store.feeds
        feeds.refresh()
        return feeds.current_at(self._subjects.by_name.values())

    def drain(self):
        since = time.time()
        wait_until(lambda: self.current_at() > since, _PATIENCE, "the feed to catch up")

    def stored(self, keys, name="product"):
        return stored(self._subjects.caches[name], keys)

    def wait_until_warm(self, keys, price=0, name="product"):
        """Looks at a page at a time, so as to leave the machine to the worker."""
        for start in range(0, len(keys), 500):
            page = keys[start : start + 500]
            wait_until(
                lambda page=page: (
                    [each[:2] for each in self.stored(page, name).values()] == [(price, True)] * len(page)
                ),
                _PATIENCE,
                f"{len(keys):,} keys to be loaded",
            )


def stored(cache, keys):
    """What Redis has, by key. Looking loads nothing."""
    entries, now = cache.entries.reads.fetch(map(str, keys)), time.time()
    return {
        int(text): Stored(
            cache.codec.decode(entry.payload)["price"],
            entry.expires_at > now and not (entry.outdated or entry.softened),
            entry.loaded_at,
        )
        for text, entry in entries.items()
        if entry
    }
