"""What changes when Redis is a network away: a miss does not wait for the answer to its commit."""

import time

import pytest
import sqlalchemy

import warmer
from tests.reader.rig import PATIENCE, hold_locally, seen
from tests.support import Proxy, wait_until
from warmer.loading.load import Load
from warmer.reader.flights import Flights
from warmer.store.changes import Change
from warmer.store.connection import distance

pytestmark = pytest.mark.usefixtures("far")
PATIENT = {"redis_timeout": PATIENCE}


def committing(link):
    """Whether its latest call is the commit of key 1."""
    latest = link.sent.rpartition(b"ECHO")[0].rpartition(b"ECHO")[2]
    return b"item:good" in latest and b"item:v:1\r" in latest


@pytest.fixture(params=["schedule", "function", "function with a budget"])
def opened(request, sync_rig, proxy):
    """Gives a reader, and its way to the cache "item"."""

    def open(limits=None, **options):
        settings = sync_rig.settings(redis=proxy.url, top=PATIENT, limits=limits, **options)
        if request.param == "schedule":
            return (reader := sync_rig.open(settings)), reader.cache("item")
        reader = sync_rig.open(settings | {"caches": {}})
        budget = {"origin": "db"} if "budget" in request.param else {}

        @reader.cached(ttl="1h", name="item", **budget, **options)
        def item(id: int):
            return sync_rig.origin.load(id)

        return reader, item

    return open


def test_a_miss_returns_before_redis_has_answered_and_the_next_read_is_a_local_hit(opened, sync_rig, proxy):
    _, cache = opened()
    cache.lookup(0)
    with proxy.hold_replies(committing):
        assert seen(cache, 1) == ("v1", "origin")
        again = sync_rig.spawn(seen, cache, 1)
    assert again.result(PATIENCE) == ("v1", "local")
    assert seen(opened()[1], 1) == ("v1", "redis")
    assert sync_rig.origin.loads(1) == 1


@pytest.fixture
def answered_early(monkeypatch):
    keys, answer = [], Flights.answer_early
    monkeypatch.setattr(
        Flights,
        "answer_early",
        lambda self, flights: keys.extend(f.text for f in flights) or answer(self, flights),
    )
    return keys


@pytest.mark.parametrize("age", [3300, 3600 + 1800], ids=["near expiry", "expired"])
def test_a_read_that_replaces_a_value_waits_for_its_commit(opened, sync_rig, answered_early, age):
    """Otherwise its caller could get the old value next."""
    reader, cache = opened(jitter=0, soft_timeout=PATIENCE)
    assert [cache.lookup(key).value for key in (0, 1, 1)] == ["v1"] * 3
    assert answered_early == ["1"]
    sync_rig.origin.rows[1] = "v2"
    sync_rig.age(1, age)
    reader._runtime().apply(Change("dropped", "item", ["1"]))
    wait_until(lambda: cache.lookup(1).value == "v2")
    assert answered_early == ["1"]


@pytest.mark.parametrize("opened", ["function"], indirect=True)
def test_so_does_one_that_replaces_a_local_copy_which_redis_has_lost(opened, sync_rig, answered_early):
    reader, item = opened()
    item(0)
    hold_locally(item, 1)
    sync_rig.origin.rows[1] = "v2"
    sync_rig.server.admin.delete(sync_rig.name(1))
    reader._runtime().apply(Change("changed", "item", ["1"]))
    assert (item(1), item(1), answered_early) == ("v2", "v2", ["1"])


def test_a_load_from_an_older_snapshot_waits_to_learn_that_its_value_is_outdated(sync_rig, tmp_path):
    reader = sync_rig.open(sync_rig.settings(top=PATIENT) | {"caches": {}})
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/db")
    sync_rig.callback(engine.dispose)

    @reader.cached(ttl="1h", ignore="connection", tags=["row:{id}"])
    def row(id: int, connection):
        return connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar()

    with engine.connect() as connection:
        row(0, connection)
    with engine.connect() as connection:
        connection.exec_driver_sql("BEGIN")
        connection.exec_driver_sql("SELECT * FROM sqlite_master")
        assert sync_rig.spawn(lambda: reader.invalidate_tag("row:1", within="10m")).result(PATIENCE)
        assert row.lookup(1, connection).stale


def test_an_async_miss_does_too(rig, proxy):
    cache = rig.cache(redis=proxy.url, top=PATIENT)
    cache.lookup(0)
    with proxy.hold_replies(committing):
        assert seen(cache, 1) == ("v1", "origin")
    assert seen(cache, 1) == ("v1", "local")


def test_an_invalidation_that_overtakes_the_commit_still_fences_it(opened, sync_rig, proxy):
    (_, cache), (_, other) = opened(), opened()
    cache.lookup(0)
    with proxy.hold_requests(committing):
        assert seen(cache, 1) == ("v1", "origin")
        sync_rig.origin.rows[1] = "v2"
        assert cache.invalidate(1)
    assert (seen(cache, 1)[0], seen(other, 1)[0]) == ("v2", "v2")


def test_a_load_whose_key_was_outdated_waits_for_its_mark(opened, sync_rig):
    _, cache = opened()
    cache.lookup(0)
    with sync_rig.origin.paused() as pause:
        read = sync_rig.spawn(seen, cache, 1)
        pause.wait()
        assert cache.invalidate(1, within="10m")
    assert read.result(PATIENCE) == ("v1", "origin", "stale")


def test_closing_waits_for_a_commit_that_is_on_its_way(opened, sync_rig, proxy):
    reader, cache = opened()
    cache.lookup(0)
    with proxy.hold_requests(committing):
        assert seen(cache, 1) == ("v1", "origin")
        closing = sync_rig.spawn(reader.close)
        wait_until(lambda: reader._attached is None)
    closing.result(PATIENCE)
    assert sync_rig.server.admin.exists(sync_rig.name(1))


def test_many_misses_of_one_key_in_several_processes_load_it_once(opened, sync_rig):
    caches = [opened()[1] for _ in range(3)]
    reads = [sync_rig.spawn(seen, cache, key) for key in range(5) for cache in caches * 4]
    assert {read.result(PATIENCE)[0] for read in reads} == {"v1"}
    assert sorted(sync_rig.origin.calls) == [[key] for key in range(5)]


def test_the_lease_travels_beside_the_request_for_budget(sync_rig, proxy):
    cache = sync_rig.cache(redis=proxy.url, top=PATIENT)
    with proxy.hold_requests(b"@origin:db"):
        read = sync_rig.spawn(seen, cache, 1)
        wait_until(lambda: sync_rig.server.admin.hexists("warmer:{0}:item:leases", "1"), what="the lease")
        assert not sync_rig.origin.calls
    assert read.result(PATIENCE) == ("v1", "origin")


@pytest.mark.parametrize("opened", ["schedule", "function with a budget"], indirect=True)
def test_a_lease_that_was_taken_ahead_is_given_back_if_the_budget_refuses(opened, sync_rig):
    assert opened(limits={"rate": "1/h"})[1].lookup(0).value == "v1"
    with pytest.raises(warmer.Unavailable, match="no budget"):
        opened(limits={"rate": "1/h"}, wait="500ms")[1].lookup(1)
    wait_until(lambda: not sync_rig.server.admin.hexists("warmer:{0}:item:leases", "1"))


def test_a_real_delay_is_told_from_none(sync_rig, monkeypatch):
    monkeypatch.setattr(distance, "FAR", 0.02)
    with Proxy(sync_rig.server, delay=0.02) as proxy:
        there, here = sync_rig.cache(redis=proxy.url, top=PATIENT), sync_rig.cache()
        there.get(1)
        wait_until(lambda: here.get(time.monotonic_ns()) and here._open().bound.distance.round_trip < 0.02)
        assert (there._open().bound.distance.far, here._open().bound.distance.far) == (True, False)


def test_a_process_stores_its_first_miss_before_it_returns_it(opened, sync_rig):
    """It may exit at once, and Redis may not have the script yet."""
    assert seen(opened()[1], 1) == ("v1", "origin")
    assert sync_rig.server.admin.exists(sync_rig.name(1))


@pytest.mark.parametrize("opened", ["schedule", "function with a budget"], indirect=True)
def test_a_load_that_has_to_wait_for_a_slot_holds_no_lease_meanwhile(opened, sync_rig, monkeypatch):
    returned, give_back = [], Load.return_lease
    monkeypatch.setattr(Load, "return_lease", lambda load: returned.append(give_back(load)))
    busy, waiting = (opened(limits={"concurrency": 1}, wait=PATIENCE)[1] for _ in range(2))
    admin, leases = sync_rig.server.admin, "warmer:{0}:item:leases"
    with sync_rig.origin.paused() as pause:
        sync_rig.spawn(seen, busy, 0)
        pause.wait()
        returned.clear()
        read = sync_rig.spawn(seen, waiting, 1)
        wait_until(lambda: returned, what="a lease to be given back")
        assert not admin.hexists(leases, "1")
        sync_rig.origin.rows[1] = "v2"
        assert busy.invalidate(1)
    assert read.result(PATIENCE) == ("v2", "origin")
    assert (seen(busy, 1)[0], sync_rig.origin.loads(1)) == ("v2", 1)
