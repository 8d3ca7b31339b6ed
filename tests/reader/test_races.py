"""Interleavings between a read and the loads, restarts and contexts around it."""

import redis

from tests.reader.rig import fetching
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
            gate = proxy.hold_replies(fetching(1))
            second = rig.spawn(cache.get, 1)
            gate.wait()
        assert first.result() == "v1"
        gate.release()
        assert second.result() == "v1"
        flights = cache._cache.flights
        wait_until(lambda: not flights.texts(), what="any reload to end")
        assert rig.origin.loads(1) == 1
