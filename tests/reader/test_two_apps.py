"""Apps that use one Redis, and write no `namespace`."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

import warmer
from tests.reader.rig import events, seen
from tests.support import HttpOrigin, Proxy, apart, free_port, wait_until
from warmer.config import build_schedule
from warmer.loading import Runtime
from warmer.monitor.observer import Observer
from warmer.policy.apps import place_of

ITEM = {"key": {"id": "int"}, "sql": "SELECT name FROM items WHERE id = :id", "ttl": "1h"}


@pytest.fixture
def apps(redis_server, tmp_path):
    """Makes readers of a database whose only row has that database's name."""

    def settings(name, origin="db", cache=None, **top):
        with contextlib.closing(sqlite3.connect(tmp_path / f"{name}.db")) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS items AS SELECT 1 AS id, ? AS name", [name])
        origins = {origin: {"url": f"sqlite:///{tmp_path / name}.db"}}
        caches = {"item": ITEM | {"origin": origin} | (cache or {})}
        return {"redis": redis_server.url, "origins": origins, "caches": caches} | top

    def open(*args, own_process=True, **options):
        reader = warmer.Reader(**settings(*args, **options))
        return stack.enter_context(apart(reader) if own_process else reader)

    open.settings = settings
    with contextlib.ExitStack() as stack:
        yield open


def name(reader):
    value, source = seen(reader.cache("item"), 1)
    return value["name"], source


@pytest.mark.parametrize("own_process", [True, False])
@pytest.mark.parametrize("origin", ["db", "main"])
def test_each_reads_its_own_rows_and_shares_them_with_its_own_processes(apps, own_process, origin, caplog):
    assert name(apps("live", own_process=own_process)) == ("live", "origin")
    assert name(apps("staging", origin, own_process=own_process)) == ("staging", "origin")
    assert [name(apps("live")), name(apps("staging", origin))] == [("live", "redis"), ("staging", "redis")]
    assert "namespace_shared" in events(caplog)


def test_an_app_that_has_stopped_leaves_no_value_for_the_next(apps):
    with apps("live") as first:
        name(first)
    assert name(apps("staging")) == ("staging", "origin")


def test_their_cached_functions_are_apart_too(apps):
    def cached(app):
        return apps(app).cached(ttl="1h", name="f")(lambda: app)

    assert [cached("live")(), cached("staging")()] == ["live", "staging"]


def test_a_written_namespace_makes_them_one_app(apps):
    name(apps("primary", namespace="warmer"))
    assert name(apps("replica", namespace="warmer")) == ("primary", "redis")


def test_the_first_app_keeps_its_values_when_it_writes_the_default_namespace(apps):
    name(apps("live"))
    assert name(apps("live", namespace="warmer")) == ("live", "redis")


@pytest.mark.parametrize("written", ["live", "staging"])
def test_an_app_that_alone_writes_the_default_namespace_stays_apart_and_warm(apps, written):
    for app in "live", "staging":
        name(apps(app))
    assert name(apps(written, namespace="warmer")) == (written, "redis")
    assert [name(apps(app)) for app in ("live", "staging")] == [("live", "redis"), ("staging", "redis")]


def test_so_it_does_from_an_app_that_comes_later(apps):
    name(apps("live", namespace="warmer"))
    assert name(apps("staging")) == ("staging", "origin")


def test_a_deploy_that_adds_an_origin_stays_warm(apps):
    name(apps("live")), name(apps("staging"))
    settings = apps.settings("staging")
    settings["origins"]["api"] = {"url": "http://127.0.0.1:1"}
    with apart(warmer.Reader(**settings)) as later:
        assert name(later) == ("staging", "redis")


def test_one_apps_failing_origin_opens_no_breaker_of_the_other(redis_server):
    def cache(url):
        item = {"origin": "api", "key": {"id": "int"}, "http": "/{id}", "ttl": "1h", "default": "none"}
        settings = {"redis": redis_server.url, "origins": {"api": {"url": url}}, "caches": {"item": item}}
        return stack.enter_context(apart(warmer.Reader(**settings))).cache("item")

    with HttpOrigin() as api, contextlib.ExitStack() as stack:
        broken, sound = cache(f"http://127.0.0.1:{free_port()}"), cache(api.url)
        assert {broken.get(key) for key in range(20)} == {"none"}
        assert broken._cache.bound.queue.failing()
        assert {sound.lookup(key).source for key in range(20)} == {"origin"}


def test_an_app_whose_place_was_taken_after_a_flush_clears_what_they_had_in_common(apps, redis_server):
    live = apps("live", cache={"local": False})
    name(live)
    app = live.cache("item")._cache.bound.app
    with app._lock:  # so that the other app comes before its next heartbeat
        redis_server.admin.flushall()
        staging = apps("staging")
        staging.cache("item").get(2)
        name(live)
    wait_until(lambda: (name(live)[0], name(staging)[0]) == ("live", "staging"))


def test_a_process_that_is_not_told_the_address_goes_with_the_app_that_loads_for_it(apps, redis_server):
    name(apps("old host"))
    redis_server.admin.eval(_AGE_RECORDS, 1, "warmer:{0}:@apps")
    name(apps("new host"))
    settings = apps.settings("any", cache={"on_miss": "background"}) | {"origins": {"db": {}}}
    with apart(warmer.Reader(**settings)) as web:
        assert name(web) == ("new host", "redis")


_AGE_RECORDS = """
for _, identity in ipairs(redis.call('HKEYS', KEYS[1])) do
  local record = cmsgpack.unpack(redis.call('HGET', KEYS[1], identity))
  record[3] = record[3] - 120
  redis.call('HSET', KEYS[1], identity, cmsgpack.pack(record))
end
"""


def test_status_says_so_to_both_while_both_run(apps, redis_server):
    def problems(app):
        with Observer(build_schedule(apps.settings(app))) as observer:
            return [each.message for each in observer.snapshot().problems if each.kind == "namespace_shared"]

    name(apps("live"))
    assert problems("live") == []
    name(apps("staging"))
    for app in "live", "staging":
        [message] = problems(app)
        assert "origin db" in message and "Write a `namespace`" in message


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("postgresql://a:p%40ss@db/shop", "postgresql+psycopg://b:x@DB:5432/shop?sslmode=require", True),
        ("postgresql://a:p/s?s#@db/shop", "postgresql://db/shop", True),
        ("postgresql://localhost/shop", "postgresql://127.0.0.1:5432/shop", True),
        ("postgresql://[::1]:5432/shop", "postgresql://localhost/shop", True),
        ("https://api.example.com/v1/", "https://api.example.com:443/v1?token=x", True),
        ("sqlite:///shop.db", "sqlite:///./shop.db", True),
        ("postgresql://db/shop", "postgresql://db/staging", False),
        ("postgresql://db/shop", "postgresql://db/shop?options=-csearch_path%3Dstaging", False),
        ("postgresql://db/?dbname=shop", "postgresql://db/?dbname=staging", False),
        ("postgresql://live@db", "postgresql://staging@db", False),
        (
            "postgresql://postgres.live:x@pooler/postgres",
            "postgresql://postgres.test:x@pooler/postgres",
            False,
        ),
        ("postgresql://db/shop", "postgresql://db:5433/shop", False),
        ("postgresql:///shop?host=/run/a", "postgresql:///shop?host=/run/b", False),
        ("postgresql://db/shop?application_name=a@b", "postgresql://other/shop?application_name=a@b", False),
        ("https://api.example.com/@live", "https://api.example.org/@live", False),
    ],
)
def test_a_place_is_the_host_and_database_without_the_login(one, other, same):
    assert (place_of(one) == place_of(other)) is same


def test_a_cache_is_opened_while_a_renewal_of_the_record_waits_for_redis(redis_server):
    item = {"origin": "db", "sql": "SELECT 1", "ttl": "1h"}
    with Proxy(redis_server) as proxy, ThreadPoolExecutor(2) as threads:
        settings = {"redis": proxy.url, "redis_timeout": 30, "origins": {"db": {"url": "sqlite://"}}}
        schedule = build_schedule(settings | {"caches": {"first": item, "second": item}})
        with contextlib.closing(Runtime.connect(schedule, "tool")) as runtime:
            first = runtime.bind(schedule.caches["first"])
            with proxy.hold_replies() as gate:
                renewal = threads.submit(first.app.renew, b"another epoch")
                gate.wait()
                second = threads.submit(runtime.bind, schedule.caches["second"]).result(10)
            renewal.result()
    assert second.app is first.app and second.shards.salt == first.shards.salt == ""
