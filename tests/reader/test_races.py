"""Interleavings between a read and the loads, restarts and contexts around it."""

import contextvars

import redis

from tests.support import Proxy, wait_until


def test_an_invalidation_outlives_a_quick_restart_from_an_older_snapshot(rig):
    cache, server = rig.cache(), rig.server
    assert cache.get(1) == "v1"
    server.admin.save()
    rig.origin.rows[1] = "v2"
    assert cache.invalidate(1)
    server.kill()
    server.process.start()
    server.process.wait_for(server.admin.ping, "Redis to answer", ignore=(redis.RedisError,))
    wait_until(lambda: cache.get(1) == "v2", what="the invalidation to be replayed")


def test_a_miss_that_is_answered_after_the_load_has_landed_causes_no_second_load(rig):
    with Proxy(rig.server) as proxy:
        cache = rig.cache(redis=proxy.url)
        with rig.origin.paused() as pause:
            first = rig.spawn(cache.get, 1)
            pause.wait()
            gate = proxy.hold_replies(lambda link: link.sent.endswith(b"item:guard\r\n"))
            second = rig.spawn(cache.get, 1)
            gate.wait()
        assert first.result() == "v1"
        gate.release()
        assert second.result() == "v1"
        flights = cache._view.opened[1].flights
        wait_until(lambda: not flights.texts(), what="any reload to end")
        assert rig.origin.loads(1) == 1


def test_keys_that_waited_for_another_process_load_in_their_own_callers_contexts(sync_rig):
    rig, tenant, seen = sync_rig, contextvars.ContextVar("tenant"), {}

    def load(ids):
        seen.update(dict.fromkeys(ids, tenant.get()))
        return dict.fromkeys(ids, "v2")

    def read_as(name, id):
        tenant.set(name)
        return cache.get(id)

    other, reader = rig.cache(batch=10), rig.reader(batch=10, python=load)
    cache = reader.cache("item")
    with rig.origin.paused() as pause:
        rig.spawn(other.get_many, [1, 2])
        pause.wait()
        reads = [rig.spawn(read_as, "a", 1), rig.spawn(read_as, "b", 2)]
        flights = wait_until(lambda: cache._view.opened)[1].flights
        wait_until(lambda: sum(flight.watched for flight in list(flights._table.values())) == 2)
        for flight in flights._table.values():
            flight.look_at = float("inf")
        other.invalidate_many([1, 2])
        for flight in list(flights._watching):
            flight.look_at = 0.0  # both find their keys free in one look
        assert [read.result() for read in reads] == ["v2", "v2"]
    assert seen == {1: "a", 2: "b"}
