"""Redis down, frozen, flushed, restarted, evicting and full (P5, P6, P8, P9)."""

import random
import time

import pytest

import warmer
from tests.reader.rig import comes_to, cut_off, events, fetching, hold_locally, pass_time, seen
from tests.support import Proxy, wait_until
from warmer.store.invalidations import MOST_QUEUED

TAGS = {"tags": ["item:{id}"]}


def reconnected(rig, cache):
    """Waits until `cache` is subscribed again, which a message that reaches it shows."""
    writer = rig.cache(**TAGS)
    wait_until(lambda: cache.set(99, "before"))

    def served_without_redis():
        before = rig.fetches()
        return cache.lookup(99).source == "local" and rig.fetches() == before

    wait_until(served_without_redis)
    writer.set(99, "after")
    comes_to(cache, 99, "after")


def test_making_a_reader_connects_to_nothing(rig):
    connections = rig.server.admin.info("stats")["total_connections_received"]
    rig.cache()
    assert rig.server.admin.info("stats")["total_connections_received"] == connections


def test_an_app_that_starts_while_redis_is_down_loads_each_key_once_and_joins_later(rig, origin, caplog):
    rig.server.kill()
    cache = rig.cache()
    with origin.paused() as pause:
        reads = [rig.spawn(cache.get, 1) for _ in range(10)]
        pause.wait()
    assert [read.result() for read in reads] == ["v1"] * 10
    assert (seen(cache, 1), origin.loads()) == (("v1", "local"), 1)
    wait_until(lambda: "redis_down" in events(caplog))
    rig.server.start()
    wait_until(lambda: cache.set(2, "shared"))
    wait_until(lambda: cache.get(3) and rig.server.admin.exists(rig.name(3)))
    assert (events(caplog).count("redis_down"), events(caplog).count("redis_up")) == (1, 1)


def test_a_frozen_redis_costs_a_few_reads_a_timeout_and_the_rest_nothing(rig, origin):
    cache = rig.cache(top={"redis_timeout": "400ms"}, local={"ttl": "1ms"}, batch=100)
    wait_until(lambda: cache.get_many(range(100)) and cache.lookup(0).source == "redis")
    loads, waits = origin.loads(), []
    rig.server.freeze()
    rig.callback(rig.server.thaw)
    pass_time(0.002)
    for key in range(100):
        began = time.monotonic()
        assert seen(cache, key) == ("v1", "local")
        waits.append(time.monotonic() - began)
    assert sum(wait >= 0.4 for wait in waits) <= 3
    assert (seen(cache, 100), origin.loads()) == (("v1", "origin"), loads + 1)


def test_the_first_read_of_an_app_that_starts_against_a_frozen_redis_is_served(rig, origin):
    rig.server.freeze()
    rig.callback(rig.server.thaw)
    cache = rig.cache(top={"redis_timeout": "100ms"})
    assert [cache.get(1), cache.invalidate(1), cache.get(1), origin.loads()] == ["v1", False, "v1", 2]


def test_without_redis_a_local_copy_is_served_stale_when_the_origin_fails_too(rig, origin):
    cache = rig.cache(ttl="150ms", refresh_ahead=0)
    cache.get(1)
    rig.server.kill()
    origin.error = ValueError("down")
    pass_time(0.16)
    assert seen(cache, 1) == ("v1", "local", "stale")


def test_a_read_that_is_left_to_the_workers_says_redis_when_that_is_down(rig, origin):
    rig.server.kill()
    with pytest.raises(warmer.Unavailable) as raised:
        rig.cache(on_miss="background").get(1)
    assert (raised.value.reason, origin.loads()) == ("redis", 0)


def test_after_a_flush_local_copies_are_served_and_put_back(sync_rig, origin):
    cache = sync_rig.cache()
    hold_locally(cache, 1)
    wait_until(lambda: cache._reader._runtime()._epoch, what="the reader to learn which data Redis holds")
    sync_rig.server.admin.flushall()
    sources = set()
    wait_until(lambda: sources.add(cache.lookup(1).source) or sync_rig.server.admin.exists(sync_rig.name(1)))
    assert "origin" not in sources
    assert origin.loads() == 2


def test_a_load_from_before_a_flush_cannot_overwrite_one_from_after_it(rig, origin):
    earlier, later = rig.cache(), rig.cache()
    with origin.paused() as pause:
        read = rig.spawn(earlier.get, 1)
        pause.wait()
        origin.let_others_pass()
        rig.server.admin.flushall()
        origin.rows[1] = "v2"
        assert later.get(1) == "v2"
    read.result()
    assert [earlier.get(1), rig.cache().get(1), origin.loads()] == ["v2", "v2", 2]


def test_local_copies_bridge_a_restart_as_stale_except_those_invalidated_meanwhile(proxy, rig, origin):
    cache, writer = rig.cache(redis=proxy.url, default="none", **TAGS), rig.reader(**TAGS)
    hold_locally(cache, 1, 2, 3)
    with proxy.hold_requests(Proxy.subscribers):
        rig.server.restart()
        wait_until(lambda: writer.cache("item").invalidate(2) and writer.invalidate_tag("item:3"))
    reconnected(rig, cache)
    origin.error = ValueError("down")
    assert [seen(cache, key) for key in (1, 2, 3)] == [("v1", "local", "stale"), *[("none", "default")] * 2]


def test_an_invalidation_that_a_restarted_redis_forgot_is_sent_again(proxy, sync_rig, origin, caplog):
    cache, writer = sync_rig.cache(redis=proxy.url, default="none"), sync_rig.cache()
    hold_locally(cache, 1)
    with proxy.black_hole(Proxy.subscribers):
        assert writer.invalidate(1)
        sync_rig.server.kill()
        wait_until(lambda: events(caplog).count("redis_down") == 2)
    origin.error = ValueError("down")
    sync_rig.server.start()
    comes_to(cache, 1, "none")


def test_an_evicted_entry_is_reloaded_behind_its_local_copy(rig, origin):
    cache = rig.cache(local={"ttl": "1ms"})
    cache.get(1)
    rig.server.admin.delete(rig.name(1))
    pass_time(0.002)
    with origin.paused() as pause:
        assert seen(cache, 1) == ("v1", "local")
        pause.wait()
    wait_until(lambda: rig.server.admin.exists(rig.name(1)))


def test_an_evicted_guard_never_brings_a_cleared_value_back(sync_rig, origin):
    cache, admin = sync_rig.cache(local=False, **TAGS), sync_rig.server.admin
    for version in ("v1", "v2", "v3"):
        origin.rows[1] = version
        assert seen(cache, 1) == (version, "origin")
        cache.clear()
        admin.delete(*(name for name in admin.scan_iter("warmer:*") if ":v:" not in name))


def test_reads_stay_right_while_redis_evicts_at_random(sync_rig, origin):
    admin, chance = sync_rig.server.admin, random.Random(1)
    cache = sync_rig.cache(local=False, batch=20, **TAGS)
    cache.get(0)
    room = admin.info("memory")["used_memory"] + 600_000
    admin.config_set("maxmemory-policy", "allkeys-random")
    admin.config_set("maxmemory", room)
    for _ in range(40):
        keys = chance.sample(range(300), 20)
        origin.rows |= {key: chance.randbytes(5000) for key in keys}
        cache.invalidate_many(keys)
        keys += chance.sample(sorted(origin.rows), 10)
        assert cache.get_many(keys) == {key: origin.rows[key] for key in keys}
    assert admin.info("stats")["evicted_keys"] > 100


def test_a_full_redis_still_serves_reads_and_takes_every_invalidation(rig, origin, caplog):
    reader, there = rig.reader(**TAGS), rig.cache(**TAGS)
    cache = reader.cache("item")
    hold_locally(there, *range(6))
    rig.server.admin.config_set("maxmemory", 1)
    origin.rows = dict.fromkeys(range(1, 7), "v2")
    assert seen(cache, 0) == ("v1", "redis")
    assert [cache.get(6), cache.get(6), origin.loads(6)] == ["v2", "v2", 1]
    assert cache.invalidate(1) and cache.invalidate(2, soft=True) and reader.invalidate_tag("item:3")
    assert (cache.set(4, "v2"), cache.get(4)) == (False, "v2")
    for key in (1, 2, 3, 4):
        comes_to(there, key, "v2")
    assert cache.clear()
    comes_to(there, 5, "v2")
    assert "redis_down" not in events(caplog)


def test_changes_that_redis_missed_hold_for_their_caller_and_are_replayed(proxy, rig, origin):
    reader, there = rig.reader(redis=proxy.url, **TAGS), rig.cache(**TAGS)
    here = reader.cache("item")
    hold_locally(here, *range(5))
    hold_locally(there, *range(5))
    origin.rows = dict.fromkeys(range(5), "v2")
    with cut_off(proxy):
        queued = here.invalidate(1), here.invalidate(2, soft=True), reader.invalidate_tag("item:3")
        assert (*queued, here.set(4, "v2")) == (False,) * 4
        assert [here.get(key) for key in range(5)] == ["v1", "v2", "v2", "v2", "v2"]
        assert (there.get(1), origin.loads(4)) == ("v1", 1)
    for key in (1, 2, 3, 4):
        assert here.get(key) == "v2"
        comes_to(there, key, "v2")
    assert (there.get(0), origin.loads(0)) == ("v1", 1)


def test_until_a_queued_invalidation_is_through_its_caller_does_not_believe_redis(sync_rig, origin):
    cache, admin = sync_rig.cache(), sync_rig.server.admin
    hold_locally(cache, 1)
    origin.rows[1] = "v2"
    admin.execute_command("ACL SETUSER default -unlink")
    assert not cache.invalidate(1)
    assert seen(sync_rig.cache(), 1) == ("v1", "redis")
    assert cache.get(1) == "v2"


@pytest.mark.parametrize("what", ["keys", "tags"])
def test_when_the_queue_overflows_the_whole_cache_is_invalidated(proxy, sync_rig, origin, caplog, what):
    writer, there = sync_rig.reader(redis=proxy.url, **TAGS), sync_rig.cache(**TAGS)
    hold_locally(there, -1)
    origin.rows[-1] = "v2"
    with cut_off(proxy):
        if what == "keys":
            assert not writer.cache("item").invalidate_many(range(MOST_QUEUED + 1))
        else:
            assert not writer.invalidate_tag(*(f"item:{key}" for key in range(MOST_QUEUED + 1)))
    assert "invalidations_overflowed" in events(caplog)
    comes_to(there, -1, "v2")


def test_closing_with_invalidations_still_queued_says_so(proxy, sync_rig, caplog):
    reader = sync_rig.reader(redis=proxy.url)
    with cut_off(proxy):
        assert not reader.cache("item").invalidate_many([1, 2, 3])
        caplog.clear()
        reader.close()
    assert "invalidations" in caplog.text


def test_a_read_does_not_join_a_load_that_missed_an_invalidation_while_cut_off(proxy, sync_rig, origin):
    cache = sync_rig.cache(redis=proxy.url, **TAGS)
    hold_locally(cache, 0)
    with origin.paused() as pause:
        with cut_off(proxy):
            sync_rig.spawn(cache.get, 1)
            pause.wait()
            origin.let_others_pass()
            origin.rows[1] = "v2"
            assert sync_rig.cache(**TAGS).invalidate(1)
        reconnected(sync_rig, cache)
        before = sync_rig.fetches()
        read = sync_rig.spawn(cache.get, 1)
        wait_until(lambda: sync_rig.fetches() > before)
        pass_time(0.05)
    assert read.result() == "v2"


def test_one_late_reply_is_not_taken_for_an_outage(proxy, rig, origin, caplog):
    rig.cache().get(1)
    cache = rig.cache(redis=proxy.url, top={"redis_timeout": "700ms"})
    hold_locally(cache, 2)
    with proxy.hold_replies(fetching(1)):
        assert (cache.get(1), origin.loads(1)) == ("v1", 1)
    assert "redis_down" not in events(caplog)


def test_connections_that_were_closed_while_idle_cost_nothing(proxy, rig, origin, caplog):
    cache = rig.cache(redis=proxy.url, local=False)
    cache.get(1)
    for _ in range(3):
        # Not one that the heartbeat is just opening, which has never been idle.
        assert proxy.cut(lambda link: b":v:1\r\n" in link.sent and not link.subscribed)
        assert seen(cache, 1) == ("v1", "redis")
    assert (origin.loads(), "redis_down" in events(caplog)) == (1, False)
