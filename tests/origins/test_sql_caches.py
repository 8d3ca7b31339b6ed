"""SQL caches as readers and workers use them, on real Redis."""

import threading
import time

import pytest

import warmer
from tests.loading.test_failures import reason
from tests.support import wait_until
from tests.warming.conftest import rig as rig
from warmer.loading import discover
from warmer.monitor.incidents import incidents
from warmer.monitor.observer import Observer
from warmer.origins.database import Database
from warmer.origins.sql import SqlAdapter

TOP = "SELECT shelf, id FROM stock WHERE shelf IN :keys ORDER BY id DESC LIMIT 2"
SHELVES = range(16)


def cache(query, **settings):
    return {"origin": "db", "key": {"id": "int"}, "sql": query, "ttl": "1h", "keep": "none"} | settings


@pytest.fixture
def statements(monkeypatch):
    """For each call that the budget has granted, how many statements it ran."""
    counts, load, fetch = [], SqlAdapter.load, Database.fetch
    mine = {}

    def counted_load(self, keys, call):
        mine[threading.get_ident()] = count = []
        counts.append(count)
        return load(self, keys, call)

    def counted_fetch(self, cursor, query):
        mine[threading.get_ident()].append(query)
        return fetch(self, cursor, query)

    monkeypatch.setattr(SqlAdapter, "load", counted_load)
    monkeypatch.setattr(Database, "fetch", counted_fetch)
    return lambda: [len(count) for count in counts]


def top_two(rig, db, origin=None, **settings):
    """Defines the cache `top`, and returns what it must hold."""
    db.run("CREATE TABLE stock (id integer, shelf integer)")
    db.run("INSERT INTO stock VALUES " + ",".join(f"({n}, {n % 16})" for n in range(48)))
    top = cache(TOP, key={"shelf": "int"}, rows="many", **settings)
    rig.define(db={"url": db.url, **(origin or {})}, best=top)
    return {n: [{"shelf": n, "id": n + 32}, {"shelf": n, "id": n + 16}] for n in SHELVES}


def test_a_reader_gets_each_keys_own_top_rows_and_each_statement_is_a_call(rig, db, statements):
    expected = top_two(rig, db)
    best = rig.reader().cache("best")
    for _ in "before", "after":  # the query has been read
        assert best.get_many(SHELVES) == expected
        assert rig.stored("best", SHELVES) == expected
        best.invalidate_many(SHELVES)
    assert statements() == [1] * 32


@pytest.mark.parametrize("prepare", [discover, lambda schedule: schedule])
def test_workers_keep_to_the_rate_with_a_query_that_runs_a_key_at_a_time(rig, sqlite, statements, prepare):
    expected = top_two(rig, sqlite, {"rate": "8/s"}, keep=list(SHELVES))
    rig.schedule = prepare(rig.schedule)
    began = time.monotonic()
    rig.start()
    rig.wait_warm("best", SHELVES)
    assert time.monotonic() - began > 1
    assert rig.stored("best", SHELVES) == expected
    assert statements() == [1] * 16


def test_a_batch_that_leaves_every_key_in_doubt_stores_each_after_a_call_of_its_own(rig, sqlite, statements):
    rig.define(
        db={"url": sqlite.url}, item=cache("SELECT id FROM items WHERE id IN :keys", key={"id": "str"})
    )
    expected = {"01": {"id": 1}, "02": {"id": 2}}
    assert rig.reader().cache("item").get_many(expected) == expected
    assert (rig.stored("item", expected), statements()) == (expected, [1, 1, 1])


def test_emoji_keys_on_a_utf8mb3_column_fail_alone_and_open_no_breaker(rig, mysql):
    mysql.run("ALTER TABLE items MODIFY name varchar(9) CHARSET utf8mb3")
    query = "SELECT name FROM items WHERE name IN :keys"
    rig.define(db={"url": mysql.url}, item=cache(query, key={"name": "str"}))
    item = rig.reader().cache("item")
    assert [reason(item, key) for key in "😀😁😂😃😄😅😆"] == ["error"] * 7
    with pytest.raises(warmer.Unavailable, match="collations"):
        item.get_many(["🙂", "pen", "🙃", "😉", "ink", "😊", "😇"])
    rig.wait_warm("item", ["pen", "ink"])
    assert item.get("cap") == {"name": "cap"}
    assert rig.breaker().breakers == {}


def test_a_dropped_column_fails_only_its_cache_and_status_names_it(rig, db):
    broken, healthy = (cache(f"SELECT id, {name} FROM items WHERE id IN :keys") for name in ("shelf", "name"))
    rig.define(db={"url": db.url}, broken=broken, healthy=healthy)
    reader, observer = rig.reader(), rig.own(Observer(rig.schedule))
    assert reader.cache("broken").get(1) and reader.cache("healthy").get(1)
    db.run("ALTER TABLE items DROP COLUMN shelf")
    keys = iter(range(2, 10_000))

    def breaker_is_open():
        key = next(keys)
        assert reason(reader.cache("healthy"), key) is None
        return reason(reader.cache("broken"), key) == "breaker"

    wait_until(breaker_is_open)
    assert [reason(reader.cache("healthy"), next(keys)) for _ in range(50)] == [None] * 50
    (problem,) = wait_until(
        lambda: [each.cause for each in incidents(observer.snapshot()) if each.cause.subject]
    )
    assert (problem.kind, problem.subject) == ("cache_failing", "broken") and "shelf" in problem.message
    assert observer.snapshot().origins[0].breaker == "closed"
