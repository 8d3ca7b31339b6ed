"""`publish`, as a client sees it that knows nothing of warmer."""

import contextlib
import json
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

import warmer
from tests.follow.shop import sqlite_db
from tests.support import apart, wait_until
from tests.warming.test_cutover import KEYS, Sale
from tests.warming.test_following import PRODUCT, Followed
from warmer.store import published
from warmer.warming.reload import reload


class Foreign:
    def __init__(self, server):
        self.client = server.client()

    def get(self, name):
        raw = self.client.get(name)
        return raw and json.loads(raw)

    def all(self, keys, prefix="item"):
        return [raw and json.loads(raw) for raw in self.client.mget([f"{prefix}:{key}" for key in keys])]

    def wait_for(self, keys, value, prefix="item"):
        wait_until(lambda: self.all(keys, prefix) == [value] * len(keys), what=f"{value} to be published")


@pytest.fixture
def foreign(redis_server):
    return Foreign(redis_server)


def item(origin, **settings):
    origin.answer = lambda key: "v1"
    return origin.cache(**{"publish": "item:{id}"} | settings)


def test_a_miss_publishes_plain_json_that_expires_with_the_ttl(rig, origin, foreign):
    rig.define(item=item(origin, ttl="1h"))
    origin.answer = lambda key: {
        "price": Decimal("19.90"),
        "rates": [Decimal("0E-8"), {"a": Decimal("1E+3")}],
        "at": datetime(2026, 11, 27, 9, 30, tzinfo=UTC),
        "local": datetime(2026, 11, 27, 9, 30),
        "day": date(2026, 11, 27),
        "lasts": timedelta(minutes=90),
        "id": UUID(int=1),
        "blob": b"\x00\xff",
        "name": "Café",
        "sizes": (1, 2.5, None, float("nan")),
    }
    rig.reader().cache("item").get(42)
    assert foreign.get("item:42") == {
        "price": "19.90",
        "rates": ["0.00000000", {"a": "1000"}],
        "at": "2026-11-27T09:30:00Z",
        "local": "2026-11-27T09:30:00",
        "day": "2026-11-27",
        "lasts": "PT5400S",
        "id": "00000000-0000-0000-0000-000000000001",
        "blob": "AP8=",
        "name": "Café",
        "sizes": [1, 2.5, None, None],
    }
    assert 3200 < foreign.client.ttl("item:42") <= 3600


def test_kept_keys_stay_published_through_refreshes_and_come_back_after_a_delete_or_a_flush(
    rig, origin, foreign
):
    rig.define(item=item(origin, ttl="4s", refresh_ahead="2s", keep=KEYS))
    rig.start()
    foreign.wait_for(KEYS, "v1")
    origin.answer, seen = lambda key: "v2", set()
    wait_until(lambda: seen.update(now := foreign.all(KEYS)) or now == ["v2"] * 3)
    assert seen == {"v1", "v2"}
    foreign.client.delete("item:1")
    foreign.wait_for(KEYS, "v2")
    origin.answer = lambda key: "v3"
    foreign.client.flushall()
    foreign.wait_for(KEYS, "v3")


@pytest.mark.parametrize("how", ["key", "soft", "clear", "tag", "set"])
def test_a_load_that_an_invalidation_overtakes_is_not_published(rig, origin, foreign, how):
    rig.define(item=item(origin, tags=["shelf:{id}"]))
    reader, loading = rig.reader(), rig.reader().cache("item")
    cache = reader.cache("item")
    origin.gate.clear()
    with ThreadPoolExecutor() as threads:
        read = threads.submit(loading.get, 1)
        origin.wait_for_calls(1)
        origin.answer = lambda key: "v2"
        {
            "key": lambda: cache.invalidate(1),
            "soft": lambda: cache.invalidate(1, soft=True),
            "clear": cache.clear,
            "tag": lambda: reader.invalidate_tag("shelf:1"),
            "set": lambda: cache.set(1, "v2"),
        }[how]()
        origin.gate.set()
        read.result(20)
    assert foreign.get("item:1") in (("v2",) if how == "set" else (None, "v2"))


@pytest.mark.parametrize("how", ["key", "clear", "tag"])
def test_no_value_is_read_after_its_invalidation_has_returned(rig, origin, foreign, how):
    rig.define(item=item(origin, tags=["all"], keep=KEYS, batch=3))
    version, done = [0], threading.Event()
    origin.answer = lambda key: version[0]
    rig.start()
    reader, other = rig.reader(), rig.reader().cache("item")
    cache, found = reader.cache("item"), 0

    def read_on():
        for _ in range(100_000):
            if other.get_many(KEYS) and done.wait(0.001):
                return

    with ThreadPoolExecutor() as threads:
        reading = threads.submit(read_on)
        try:
            for version[0] in range(1, 60):
                if how == "key":
                    cache.invalidate_many(KEYS)
                else:
                    cache.clear() if how == "clear" else reader.invalidate_tag("all")
                for _ in range(version[0] % 10 * 3 + 1):
                    values = [each for each in foreign.all(KEYS) if each is not None]
                    assert set(values) <= {version[0]}
                    found += len(values)
        finally:
            done.set()
        reading.result(20)
    foreign.wait_for(KEYS, version[0])
    assert found


def test_a_sweep_takes_the_keys_of_its_tag_and_nobody_elses(rig, origin, foreign):
    keys = list(range(1200))
    shelf = origin.cache(publish="shelf:{id}", batch=500, tags=["shop"])
    rig.define(
        item=item(origin, batch=500, tags=["one:{id}", "shop"]),
        shelf=shelf,
        plain=item(origin, publish="p{id}"),
        top={"redis_timeout": "20s"},
    )
    reader = rig.reader()
    for name in ("item", "shelf"):
        reader.cache(name).get_many(keys)
    reader.cache("plain").get(1)
    foreign.client.set("item:theirs", "1")
    reader.invalidate_tag("one:7")
    assert [key for key, value in zip(keys, foreign.all(keys), strict=True) if value is None] == [7]
    reader.cache("shelf").clear()
    assert not any(foreign.all(keys, "shelf")) and foreign.get("item:8")
    reader.invalidate_tag("shop")
    assert not any(foreign.all(keys))
    assert (foreign.get("item:theirs"), foreign.get("p1")) == (1, "v1")


def test_a_sweep_that_its_process_left_is_finished_by_another(rig, origin, foreign, monkeypatch):
    rig.define(item=item(origin))
    reader = rig.reader()
    reader.cache("item").get_many(KEYS)
    with monkeypatch.context() as patch:
        patch.setattr(published, "sweep", lambda *arguments: False)
        reader.cache("item").clear()
        reader.close()
    assert foreign.all(KEYS) == ["v1"] * 3
    rig.start()
    foreign.wait_for(KEYS, None)


@pytest.mark.parametrize("how", ["key", "clear"])
def test_within_ends_a_published_key_at_its_deadline_and_a_plain_invalidation_at_once(
    rig, origin, foreign, how
):
    rig.define(item=item(origin))
    cache = rig.reader().cache("item")
    cache.get(1)
    invalidate = cache.clear if how == "clear" else lambda **terms: cache.invalidate(1, **terms)
    for within, most in (("10m", 600), ("20m", 600), ("1m", 60)):
        invalidate(within=within)
        assert most - 30 < foreign.client.ttl("item:1") <= most
    invalidate()
    assert foreign.get("item:1") is None


def test_a_load_that_a_gentle_clear_overtakes_is_published_until_its_deadline(rig, origin, foreign):
    rig.define(item=item(origin))
    cache = rig.reader().cache("item")
    origin.gate.clear()
    with ThreadPoolExecutor() as threads:
        read = threads.submit(cache.get, 1)
        origin.wait_for_calls(1)
        rig.reader().cache("item").clear(within="1m")
        origin.gate.set()
        read.result(20)
    wait_until(lambda: foreign.get("item:1") == "v1")
    assert foreign.client.ttl("item:1") <= 60 or len(origin.calls) > 1


def test_a_key_that_has_become_absent_is_no_longer_published(rig, origin, foreign):
    rig.define(item=item(origin, ttl="1h", keep=[1]))
    rig.start()
    foreign.wait_for([1], "v1")
    origin.answer = lambda key: warmer.ABSENT
    rig.reader().cache("item").invalidate(1, within="10m")
    foreign.wait_for([1], None)


def test_a_process_whose_schedule_does_not_publish_still_ends_published_keys(rig, origin, foreign):
    rig.define(item=item(origin))
    rig.reader().cache("item").get_many(KEYS)
    older = rig.version(item=origin.cache()).reader().cache("item")
    older.invalidate(1)
    older.set(2, "v2")
    assert foreign.all(KEYS) == [None, None, "v1"]
    older.clear()
    assert foreign.all(KEYS) == [None] * 3


def test_adding_publish_to_a_warm_cache_publishes_its_kept_keys_without_a_load(rig, origin, foreign):
    rig.define(item=item(origin, keep=KEYS, publish=None))
    rig.reader().cache("item").get_many(KEYS)
    rig.version(item=item(origin, keep=KEYS)).start()
    foreign.wait_for(KEYS, "v1")
    assert len(origin.calls) == 3


def test_a_published_value_goes_with_what_it_was_built_on(rig, origin, foreign):
    readers = []

    def page(id):
        warmer.context().depends_on("theme")
        return ["page", readers[0].cache("item").get(id)]

    rig.define(item=item(origin, publish=None), page=origin.cache(python=page, publish="page:{id}"))
    readers.append(reader := rig.reader())
    reader.cache("page").get_many(KEYS)
    reader.cache("item").invalidate(1)
    assert foreign.all(KEYS, "page") == [None, ["page", "v1"], ["page", "v1"]]
    reader.invalidate_tag("theme")
    assert foreign.all(KEYS, "page") == [None] * 3


def test_a_cutover_never_shows_a_wrong_price_and_needs_no_load(rig, origin, foreign):
    sale = Sale(rig, origin, 3, hold=2, publish="price:{id}")
    rig.reader().cache("price").get_many(KEYS)
    rig.start()
    rig.wait_warm("price", KEYS, "after", at=sale.end + 0.001)
    rig.wait_warm("price", KEYS, "sale", at=sale.start + 0.001)
    calls, seen = len(origin.calls), set()
    while (began := time.time()) < sale.end + 20 and (values := foreign.all(KEYS, "price")) != ["after"] * 3:
        assert set(values) <= {None, sale.at(began), sale.at(time.time())}
        seen.update(values)
        time.sleep(0.001)
    assert values == ["after"] * 3 and "sale" in seen
    assert len(origin.calls) == calls


def test_a_followed_change_reaches_the_published_key(rig, foreign, tmp_path):
    with sqlite_db(tmp_path / "shop.db") as db:
        db.run("CREATE TABLE brands (id INTEGER PRIMARY KEY, name TEXT)")
        db.run("CREATE TABLE products (id INTEGER PRIMARY KEY, price INTEGER, brand INTEGER)")
        db.run("INSERT INTO brands VALUES (1, 'old')")
        db.run("INSERT INTO products VALUES (1, 10, 1), (2, 20, 1)")
        Followed(rig, db).define(product=PRODUCT | {"keep": [1], "publish": "product:{id}"}).start()
        rig.reader().cache("product").get(2)
        wait_until(lambda: all(foreign.all([1, 2], "product")))
        db.run("UPDATE brands SET name = 'new'")
        expected = [{"id": 1, "price": 10, "name": "new"}, None]
        wait_until(lambda: foreign.all([1, 2], "product") == expected)
        db.run("DELETE FROM products")
        foreign.wait_for([1], None, "product")


@pytest.mark.parametrize("key", ["7:session", "{0}", "a}"])
def test_a_key_that_could_name_another_redis_key_is_served_and_never_published(
    rig, origin, foreign, key, caplog
):
    rig.define(item=item(origin, key={"id": "str"}))
    cache = rig.reader().cache("item")
    foreign.client.set(f"item:{key}", '"theirs"')
    assert cache.get_many([key, "é 100%"]) == {key: "v1", "é 100%": "v1"}
    cache.invalidate(key)
    assert foreign.all([key, "é 100%"]) == ["theirs", "v1"]
    assert "A value of item is not published" in caplog.text and key not in caplog.text


def test_a_value_that_json_cannot_hold_takes_the_old_one_away(rig, origin, foreign, caplog):
    rig.define(item=item(origin))
    cache = rig.reader().cache("item")
    cache.get(1)
    assert cache.set(1, {(1, 2): "v2"})
    assert (cache.get(1), foreign.get("item:1")) == ({(1, 2): "v2"}, None)
    assert "JSON has no form for a tuple" in caplog.text


def test_a_large_value_is_published_whole(rig, origin, foreign):
    rig.define(item=item(origin))
    value = [str(UUID(int=hash(str(n)) % 2**64)) for n in range(20_000)]
    origin.answer = lambda key: value
    cache = rig.reader().cache("item")
    cache.get(1)
    cache.set(2, value)
    assert foreign.all([1, 2]) == [value, value]


def test_two_apps_do_not_write_each_others_published_keys(redis_server, foreign, tmp_path):
    with contextlib.ExitStack() as stack:
        for app in "live", "staging":
            with contextlib.closing(sqlite3.connect(tmp_path / app)) as db:
                db.executescript(f"CREATE TABLE t (id INTEGER, name TEXT); INSERT INTO t VALUES (1, '{app}')")
            item = {
                "origin": "db",
                "key": {"id": "int"},
                "ttl": "1h",
                "keep": "none",
                "publish": app + ":{id}",
                "sql": "SELECT name FROM t WHERE id = :id",
            }
            settings = {"redis": redis_server.url, "origins": {"db": {"url": f"sqlite:///{tmp_path / app}"}}}
            reader = stack.enter_context(apart(warmer.Reader(**settings, caches={"item": item})))
            assert reader.cache("item").get(1) == {"name": app}
        assert foreign.get("live:1") == {"name": "live"}


def test_a_new_version_does_not_write_its_shape_under_the_old_name(rig, foreign, origin):
    rig.define(item=origin.cache(python=lambda id: {"price": 1}, publish="v1:{id}"))
    rig.reader().cache("item").get(1)
    new = rig.version(item=origin.cache(python=lambda id: {"cents": 100}, version=2, publish="v2:{id}"))
    new.reader().cache("item").get(1)
    assert (foreign.get("v1:1"), foreign.get("v2:1")) == ({"price": 1}, {"cents": 100})


def test_a_name_that_passed_to_another_cache_is_left_alone(rig, foreign, origin):
    rig.define(item=origin.cache(publish="p:{id}"))
    with rig.reader() as old:
        old.cache("item").set(1, "item")
    reader = rig.version(item=origin.cache(publish="q:{id}"), other=origin.cache(publish="p:{id}")).reader()
    reader.cache("item").set(1, "item")
    reader.cache("other").set(1, "other")
    reader.cache("item").set(1, "item")
    assert foreign.get("p:1") == "other"


def pages(rig, origin, load, **settings):
    rig.define(item=origin.cache(), page=origin.cache(python=load, publish="page:{id}", **settings))
    return rig.reader()


def test_the_second_of_two_invalidations_also_sweeps(rig, foreign, origin, monkeypatch):
    reader = pages(rig, origin, lambda id: reader.cache("item").get(id))
    other = rig.reader().cache("item")
    other.get(1), reader.cache("page").get(1)
    held, go, sweep = threading.Event(), threading.Event(), published.sweep

    def slow(link, layout, tags, *rest):
        if tags and not held.is_set():
            held.set()
            go.wait(10)
        return sweep(link, layout, tags, *rest)

    monkeypatch.setattr(published, "sweep", slow)
    with ThreadPoolExecutor() as threads:
        threads.submit(other.invalidate, 1)
        assert held.wait(10)
        assert reader.cache("item").invalidate(1)
        shown = foreign.get("page:1")
        go.set()
    assert shown is None


def test_a_functions_refresh_sweeps_what_was_built_on_it(rig, foreign, origin):
    row = ["old"]
    reader = pages(rig, origin, lambda id: price(id))
    price = reader.cached(ttl="1h", name="price")(lambda id: row[0])
    reader.cache("page").get(1)
    row[0] = "new"
    assert price.refresh(1) == "new"
    assert foreign.get("page:1") != "old"


def test_an_evicted_generation_does_not_hide_a_published_key(rig, foreign, origin):
    reader = pages(rig, origin, lambda id: reader.cache("item").get(id))
    reader.cache("page").get(1)
    assert rig.redis.admin.delete("warmer:{0}:@tag:\1item:1")
    reader.cache("item").invalidate(1)
    assert foreign.get("page:1") is None


def test_a_kept_key_survives_a_tag_that_it_no_longer_has(rig, foreign, origin):
    tag = ["a"]

    def load(id):
        warmer.context().depends_on(tag[0])
        return tag[0]

    reader = pages(rig, origin, load, keep=[1])
    rig.start()
    wait_until(lambda: foreign.get("page:1") == "a")
    tag[0] = "b"
    reader.invalidate_tag("a", within="10m")
    wait_until(lambda: foreign.get("page:1") == "b")
    reader.invalidate_tag("a")
    assert foreign.get("page:1") == "b"


def test_a_kept_key_is_published_after_a_deploy_in_which_the_old_version_stored_it(rig, foreign, origin):
    origin.answer = lambda key: "v1"
    rig.define(item=origin.cache(keep=[1], publish="item:{id}"))
    rig.start()
    wait_until(lambda: foreign.get("item:1") == "v1")
    rig.version(item=origin.cache(keep=[1])).reader().cache("item").set(1, "v2")
    wait_until(lambda: foreign.get("item:1"))


def test_in_a_deploy_the_newer_definition_is_published_and_after_a_rollback_the_older(rig, origin, foreign):
    def shaped(shape):
        return origin.cache(python=lambda id: shape, version=shape, keep=KEYS, publish="item:{id}")

    rig.define(item=shaped("old"))
    rig.start()
    foreign.wait_for(KEYS, "old")
    new = rig.version(item=shaped("new"))
    deployed = new.start()
    foreign.wait_for(KEYS, "new")
    assert new.reader().cache("item").get(7) == "new"
    assert rig.reader().cache("item").get_many([7, 8]) == {7: "old", 8: "old"}
    assert new.reader().cache("item").get(9) == "new"
    assert foreign.all([7, 8, 9]) == ["new", None, "new"]
    deployed.close()
    wait_until(lambda: foreign.all([*KEYS, 7, 9]) == ["old"] * 4 + [None])


def test_a_read_leaves_alone_what_is_plainly_not_the_caches(rig, origin, foreign):
    rig.define(item=item(origin, key={"id": "str"}))
    origin.answer = lambda key: warmer.ABSENT if key == "count" else "v1"
    foreign.client.hset("item:index", "a", 1)
    foreign.client.set("item:count", 275)
    cache = rig.reader().cache("item")
    assert cache.get_many(["index", "count"]) == {"index": "v1"}
    assert cache.invalidate("index")
    assert (foreign.client.hgetall("item:index"), foreign.get("item:count")) == ({b"a": b"1"}, 275)


def test_a_key_that_is_not_kept_goes_when_a_reload_finds_its_input_changed(rig, origin, foreign):
    reader = pages(rig, origin, lambda id: reader.cache("item").get(id))
    reader.cache("page").get(1)
    origin.answer = lambda key: "changed"
    bound = rig.bound("item")
    assert [each.kind.value for page in reload(bound, {"1": 1}, time.time()) for each in page.values()] == [
        "stored"
    ]
    wait_until(lambda: foreign.client.ttl("page:1") <= 5)
