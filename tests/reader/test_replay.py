"""After trouble with Redis, only what it lacks is sent again."""

import contextlib
from concurrent import futures

import pytest
import redis

from tests.reader.rig import PATIENCE, announcements, cut_off, events, hold_locally, seen
from tests.support import Proxy, wait_until
from warmer.store.changes import Change


def settled(cache):
    store = cache._reader._runtime().store
    wait_until(lambda: store.link.reading_server(0, False) and not store.invalidations.unsettled)


def test_a_stall_repeats_no_invalidation_and_drops_no_value(sync_rig, origin, caplog):
    cache, server = sync_rig.cache(local=False), sync_rig.server
    assert cache.clear()
    assert cache.invalidate_many(range(100, 12_100))
    assert cache.set(1, "set")
    cache.get_many([2, 3, 100])
    server.freeze()
    assert not cache.invalidate(3)
    wait_until(lambda: "redis_down" in events(caplog))
    server.thaw()
    settled(cache)
    assert [seen(cache, key) for key in (1, 2, 100)] == [("set", "redis"), ("v1", "redis"), ("v1", "redis")]
    assert seen(cache, 3) == ("v1", "origin")


def test_a_clear_whose_reply_was_lost_is_not_repeated(sync_rig):
    with Proxy(sync_rig.server) as proxy:
        writer, other = sync_rig.cache(redis=proxy.url), sync_rig.cache(local=False)
        assert writer.clear()
        other.get(1)
        with proxy.hold_replies():
            assert not writer.clear()
            assert seen(other, 1) == ("v1", "origin")
        settled(writer)
        assert seen(other, 1) == ("v1", "redis")


def test_a_set_outlasts_the_invalidation_that_was_queued_for_its_key(sync_rig):
    with Proxy(sync_rig.server) as proxy:
        writer = sync_rig.cache(redis=proxy.url)
        with cut_off(proxy):
            assert not writer.invalidate(1)
        wait_until(lambda: writer.set(1, "set"))
        settled(writer)
        assert seen(sync_rig.cache(), 1) == ("set", "redis")


REACHING = [Change("dropped", "item", ["1"]), Change("cleared", "item", []), Change("tagged", "", ["all"])]


@pytest.mark.parametrize("change", REACHING, ids=lambda change: change.kind)
def test_a_set_waits_for_an_invalidation_that_another_thread_is_sending(sync_rig, change):
    with Proxy(sync_rig.server) as proxy:
        writer = sync_rig.cache(redis=proxy.url, tags=["all"], top={"redis_timeout": PATIENCE})
        writer.get(1)
        with proxy.hold_requests(
            lambda link: b"@born" in (last := link.sent[-300:]) and b"MGET" in last
        ) as gate:
            writer._reader._runtime().invalidate_soon(change)
            gate.wait()
            setting = sync_rig.spawn(writer.set, 1, "set")
            futures.wait([setting], timeout=0.3)  # time enough to overtake
        assert setting.result(PATIENCE)
        settled(writer)
        assert seen(sync_rig.cache(tags=["all"]), 1) == ("set", "redis")


@pytest.mark.parametrize("change", REACHING, ids=lambda change: change.kind)
def test_a_set_that_a_queued_invalidation_would_drop_is_not_reported_as_stored(sync_rig, change):
    writer = sync_rig.cache(tags=["all"])
    writer.get(1)
    runtime = writer._reader._runtime()
    with runtime.store.invalidations._replaying:  # as in a long replay
        runtime.invalidate_soon(change)
        assert not writer.set(1, "set")
        assert writer.get(1) == "set"
    settled(writer)
    assert seen(sync_rig.cache(tags=["all"]), 1) == ("v1", "origin")


@contextlib.contextmanager
def delayed(proxy):
    """Redis gets the block's first write only at its end. Other connections work meanwhile."""
    held = {}

    def first_write(link):
        latest_call = link.sent.rsplit(b"ECHO", 2)[-2:][0]
        if not held and b"receipts" in latest_call:
            held[link] = "{}:{}".format(*link.server.getsockname())
        return link in held

    with proxy.hold_requests(first_write):
        yield
    (peer,) = held.values()
    wait_until(lambda: all(each["addr"] != peer for each in proxy.target.admin.client_list()))


@pytest.fixture
def proxy(sync_rig):
    with Proxy(sync_rig.server) as proxy:
        yield proxy


@pytest.fixture
def writer(sync_rig, proxy):
    """With its scripts loaded, so that a late one is run."""
    cache = sync_rig.cache(redis=proxy.url, tags=["all"], local=False)
    wait_until(lambda: cache.set(1, "first") and cache.clear() and cache._reader.invalidate_tag("all"))
    return cache


@pytest.mark.parametrize("change", REACHING, ids=lambda change: change.kind)
def test_an_invalidation_that_arrives_after_it_was_given_up_drops_no_later_set(proxy, writer, change):
    with delayed(proxy):
        assert not writer._reader._runtime().invalidate(change)
        wait_until(lambda: writer.set(1, "set"))
    assert seen(writer, 1) == ("set", "redis")


@pytest.mark.parametrize("arrives", ["before the replay", "after it"])
def test_a_set_that_was_given_up_does_not_outlast_a_later_invalidation(sync_rig, proxy, writer, arrives):
    other, store = sync_rig.cache(tags=["all"], local=False), writer._reader._runtime().store
    store.clock.now = lambda now=store.clock.now: now() + PATIENCE  # so that its deadline does not stop it
    with contextlib.ExitStack() as no_replay, delayed(proxy):
        no_replay.enter_context(store.invalidations._replaying)
        assert not writer.set(1, "late")
        assert other.invalidate(1)
        if arrives == "after it":
            no_replay.close()
            settled(writer)
    settled(writer)
    assert other.get(1) == "v1"


def test_a_restart_from_a_snapshot_is_sent_only_what_came_after_it(sync_rig, origin):
    cache, server = sync_rig.cache(local=False), sync_rig.server
    assert cache.clear()
    assert cache.set(1, "set")
    cache.get(2)
    server.admin.save()
    assert cache.invalidate(2)
    server.kill()
    server.process.start()
    server.process.wait_for(server.admin.ping, "Redis to answer", ignore=(redis.RedisError,))
    wait_until(lambda: not server.admin.exists(sync_rig.name(2)), what="the replay")
    settled(cache)
    assert seen(cache, 1) == ("set", "redis")


def test_a_loss_that_breaks_no_connection_is_found_too(sync_rig):
    cache, admin = sync_rig.cache(local=False), sync_rig.server.client()
    cache.get(1)
    snapshot = {key: admin.dump(key) for key in admin.scan_iter()}
    assert cache.invalidate(1)
    with admin.pipeline() as rollback:
        rollback.flushall()
        for key, dump in snapshot.items():
            if dump:
                rollback.restore(key, 0, dump)
        assert rollback.exists(sync_rig.name(1)).execute()[-1]
    wait_until(lambda: not admin.exists(sync_rig.name(1)), what="the replay")


def test_a_flush_does_not_repeat_a_clear_on_the_local_copies_that_now_spare_the_origin(sync_rig):
    writer, other = sync_rig.cache(), sync_rig.cache()
    assert writer.clear()
    hold_locally(other, 1)
    store = writer._reader._runtime().store
    with announcements(sync_rig.server) as heard:
        sync_rig.server.admin.flushall()
        store.heartbeat()
        assert writer.invalidate(2)
        assert next(heard)[1] == b"dropped"


def test_receipts_are_not_evicted_with_the_values(sync_rig):
    assert sync_rig.cache().clear()
    admin = sync_rig.server.admin
    assert {admin.ttl(key) for key in admin.keys("*@sent*")} == {-1}
