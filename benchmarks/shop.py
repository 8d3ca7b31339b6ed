"""A SQLite table of products, kept warm by a real beat and one real worker."""

import contextlib
import json
import random
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import warmer
from benchmarks import data
from benchmarks.report import require
from tests.support import Fleet, RedisServer, wait_until
from warmer.config import load_schedule
from warmer.store.index import CLAIM, DUE
from warmer.store.layout import Layout

_PAGE = 2000
_POLL = 0.02
_PATIENCE = 140.0
_SAMPLE = 300


def create_products(database: Path, count: int) -> None:
    with contextlib.closing(sqlite3.connect(database)) as db, db:
        db.execute("CREATE TABLE products (id INTEGER PRIMARY KEY, name, price, stock, category, featured)")
        rows = (tuple(data.row(id).values()) for id in range(count))
        db.executemany("INSERT INTO products VALUES (?, ?, ?, ?, ?, ?)", rows)


def product_cache(**settings: Any) -> dict[str, Any]:
    query = "SELECT * FROM products WHERE id IN :keys"
    return {"origin": "db", "key": {"id": "int"}, "sql": query, **settings}


def write_schedule(folder: Path, server: RedisServer, database: Path, names: list[str], ttl: str) -> Path:
    """Caches that each keep the whole table, with every other setting at its default."""
    cache = product_cache(ttl=ttl, keep={"sql": "SELECT id FROM products"})
    origins = {"db": {"url": f"sqlite:///{database}"}}
    path = folder / "schedule.yaml"
    path.write_text(
        json.dumps({"redis": server.url, "origins": origins, "caches": dict.fromkeys(names, cache)})
    )
    return path


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def idle_cpu(processes: list[psutil.Process], seconds: float) -> list[float]:
    """Each one's percentage of a core, over the next `seconds`."""
    before = [cpu_seconds(process) for process in processes]
    time.sleep(seconds)
    return [100 * (cpu_seconds(each) - used) / seconds for each, used in zip(processes, before, strict=True)]


class Cost(NamedTuple):
    """Seconds a key."""

    elapsed: float
    worker_cpu: float
    redis_cpu: float


class Shop:
    def __init__(self, server: RedisServer, fleet: Fleet, database: Path, size: int) -> None:
        self.server, self.database, self.size = server, database, size
        self.beat = psutil.Process(fleet.beats[0].pid)
        self.worker = psutil.Process(fleet.workers[0].pid)
        self.peak_memory = 0
        self._fleet = fleet
        self._admin: Any = server.admin
        self._redis = psutil.Process(server.process.pid)
        self._prefix = f"{Layout(load_schedule(fleet.schedule)).prefixes[0]}product:"
        self._index = self._prefix + DUE

    def wait_until_warm(self) -> None:
        def warm() -> bool:
            resolved = self._admin.hget(self._prefix + "meta", "count:keep") == str(self.size)
            return self._outstanding() == 0 and resolved

        wait_until(warm, _PATIENCE, f"{self.size:,} keys to be loaded")

    def refresh(self, count: int) -> Cost:
        """Change every row, make the next `count` keys due, and time the worker from its first claim."""
        with contextlib.closing(sqlite3.connect(self.database, timeout=30)) as db, db:
            db.execute("UPDATE products SET stock = stock + 1")
        # No nudge may go out before all the keys are due.
        self._fleet.beats[0].freeze()
        keys, now = self._bring_forward(count)
        self._fleet.beats[0].thaw()
        deadline = time.monotonic() + _PATIENCE
        while self._admin.zcount(self._index, "-inf", now + 1e-6 * count) >= count:
            require(time.monotonic() < deadline, "the worker claimed nothing")
            time.sleep(_POLL / 4)
        began = self._clocks()
        while self._outstanding():
            require(time.monotonic() < deadline, "the worker did not finish")
            time.sleep(_POLL)
        cost = Cost(*((after - before) / count for after, before in zip(self._clocks(), began, strict=True)))
        self._check_reloaded(random.Random(0).sample(keys, _SAMPLE))
        return cost

    def _bring_forward(self, count: int) -> tuple[list[str], float]:
        """Stands in for the passing of time: the keys fall due in the order of their slots."""
        keys = [
            key
            for start in range(0, count, _PAGE)
            for key in self._admin.zrange(self._index, start, min(start + _PAGE, count) - 1)
        ]
        now = time.time()
        for start in range(0, count, _PAGE):
            times = {key: now + 1e-6 * n for n, key in enumerate(keys[start : start + _PAGE], start)}
            self._admin.zadd(self._index, times, xx=True)
        return keys, now

    def _outstanding(self) -> int:
        """Keys that are due or claimed, beyond the few whose own slots happen to be near."""
        self.peak_memory = max(self.peak_memory, self.worker.memory_info().rss)
        near: int = self._admin.zcount(self._index, "-inf", time.time() + CLAIM + 1)
        return near if near > 50 else 0

    def _clocks(self) -> Cost:
        return Cost(time.perf_counter(), cpu_seconds(self.worker), cpu_seconds(self._redis))

    def _check_reloaded(self, keys: list[str]) -> None:
        with (
            warmer.Reader(self._fleet.schedule) as reader,
            contextlib.closing(sqlite3.connect(self.database)) as db,
        ):
            for key in keys:
                result = reader.cache("product").lookup(key)
                (stock,) = db.execute("SELECT stock FROM products WHERE id = ?", (key,)).fetchone()
                reloaded = result.source == "redis" and result.value and result.value["stock"] == stock
                require(reloaded, f"key {key} was not reloaded: {result}")


@contextlib.contextmanager
def warm_shop(size: int, config: dict[str, int] | None = None) -> Iterator[Shop]:
    with RedisServer(config=config) as server:
        database = server.folder / "shop.db"
        create_products(database, size)
        # A long ttl, so that next to nothing falls due by itself.
        with Fleet(write_schedule(server.folder, server, database, ["product"], "30d")) as fleet:
            shop = Shop(server, fleet, database, size)
            shop.wait_until_warm()
            yield shop
