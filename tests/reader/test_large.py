"""Values too large to pass through a script, which lie apart from their entries."""

import random
import sys
import traceback

import pytest

import warmer
from tests.reader.rig import events, hold_locally
from tests.support import wait_until

BLOBS = "warmer:{0}:item:large:1"
A, B, C = (random.Random(seed).randbytes(300_000) for seed in range(3))


class Verbatim:
    encode = decode = staticmethod(bytes)


def read(cache):
    """Names the value, so that a failure does not print it."""
    result = cache.lookup(1)
    return {A: "A", B: "B", C: "C"}.get(result.value, result.value), result.source


def test_a_value_of_50_mb_reaches_no_script_and_causes_no_outage(rig, origin, caplog):
    origin.rows[1] = value = random.Random(1).randbytes(50_000_000)
    rig.server.admin.config_set("slowlog-log-slower-than", 0)
    rig.server.admin.config_set("slowlog-max-len", 10_000)
    patient = {"wait": "60s", "limits": {"timeout": "60s"}}
    writer, other = (rig.cache(local=False, codec=Verbatim(), **patient) for _ in range(2))
    results = [writer.lookup(1), other.lookup(1), writer.set(2, value) and other.lookup(2)]
    assert [result.source for result in results if result.value == value] == ["origin", "redis", "redis"]
    assert (origin.loads(), events(caplog)) == (1, [])
    client = rig.server.client()
    logged = [entry[3] for entry in client.execute_command("SLOWLOG", "GET", -1)]
    assert {words[0] for words in logged if any(b"(4999" in word for word in words)} == {b"HSET"}


def test_threads_that_read_one_value_at_once_share_its_download(proxy, sync_rig, origin, caplog):
    value = random.Random(1).randbytes(50_000_000)
    assert sync_rig.cache(local=False, codec=Verbatim()).set(1, value)
    cache = sync_rig.cache(redis=proxy.url, top={"redis_timeout": "20s"}, codec=Verbatim())
    with proxy.hold_requests(b"HMGET") as gate:
        reads = [sync_rig.spawn(lambda: cache.get(1) == value) for _ in range(32)]
        gate.wait()
        wait_until(lambda: sum(each.count("complete") for each in stacks()) == 32, what="all to want it")
    assert [read.result() for read in reads] == [True] * 32
    assert sync_rig.server.admin.info("stats")["total_net_output_bytes"] < 60_000_000
    assert (origin.loads(), events(caplog)) == (0, [])


def stacks():
    return [[frame.name for frame in traceback.extract_stack(top)] for top in sys._current_frames().values()]


def test_each_change_replaces_a_large_value_everywhere_and_leaves_no_garbage(rig, origin):
    cache, there, admin = rig.cache(local=False), rig.cache(), rig.server.admin
    origin.rows[1] = A
    assert [read(cache), read(cache), read(there)] == [("A", "origin"), ("A", "redis"), ("A", "redis")]
    origin.rows[1] = B
    rig.age(1, 5000)
    assert (read(cache), admin.hlen(BLOBS)) == (("B", "origin"), 1)
    # Redis 6.2 has no PEXPIRETIME, and its clock may tick between the two.
    wait_until(lambda: len(set(admin.pipeline().pttl(BLOBS).pttl(rig.name(1)).execute())) == 1, 2)
    wait_until(lambda: read(there)[0] == "B")
    assert (cache.set(1, C), read(cache), admin.hlen(BLOBS)) == (True, ("C", "redis"), 1)
    wait_until(lambda: read(there)[0] == "C")
    assert cache.invalidate(1) and not admin.exists(BLOBS)
    assert cache.set(1, A) and cache.set(1, "small") and not admin.exists(BLOBS)
    for small in ("small", warmer.ABSENT):
        origin.rows[1] = small
        assert cache.set(1, A) and cache.invalidate(1, soft=True)
        assert (cache.lookup(1).source, admin.exists(BLOBS)) == ("origin", 0)


def test_a_softly_invalidated_large_value_is_still_there_when_the_origin_fails(sync_rig, origin):
    cache, origin.error = sync_rig.cache(local=False), ValueError("down")
    assert cache.set(1, A) and cache.invalidate(1, soft=True)
    assert (read(cache), cache.lookup(1).stale) == (("A", "redis"), True)


def test_two_definitions_keep_their_own_large_values(sync_rig, origin):
    old, new = (sync_rig.cache(local=False, version=version) for version in "12")
    for cache, origin.rows[1] in ((old, A), (new, B)):
        cache.get(1)
    assert [read(old), read(new), origin.loads()] == [("A", "redis"), ("B", "redis"), 2]


def test_a_fenced_large_value_is_never_served_and_expires(sync_rig, origin):
    cache, origin.rows[1] = sync_rig.cache(local=False), A
    with origin.paused() as pause:
        earlier = sync_rig.spawn(cache.get, 1)
        pause.wait()
        assert cache.set(1, B)
    earlier.result()
    assert read(cache) == ("B", "redis")
    assert sync_rig.server.admin.ttl(BLOBS) > 0


@pytest.mark.parametrize("codec", [None, Verbatim()])
def test_an_evicted_payload_is_a_miss_whatever_the_codec_makes_of_no_bytes(rig, origin, codec):
    cache, origin.rows[1] = rig.cache(local=False, codec=codec), A
    cache.get(1)
    assert rig.server.admin.delete(BLOBS)
    assert [read(cache), read(cache), origin.loads()] == [("A", "origin"), ("A", "redis"), 2]


def test_a_local_copy_stands_in_for_an_evicted_payload(sync_rig, origin):
    cache, origin.rows[1] = sync_rig.cache(local={"ttl": "1ms"}, default="none"), A
    cache.get(1)
    origin.error = ValueError("down")
    assert sync_rig.server.admin.delete(BLOBS)
    wait_until(lambda: read(cache)[0] == "none" or origin.loads() > 1)
    assert read(cache) == ("A", "local")


def test_a_large_value_that_a_full_redis_refuses_still_drops_the_old_one(sync_rig, origin):
    cache, there, origin.rows[1] = sync_rig.cache(), sync_rig.cache(), A
    hold_locally(there, 1)
    sync_rig.server.admin.config_set("maxmemory", 1)
    origin.rows[1] = B
    assert (cache.set(1, B), read(cache)[0]) == (False, "B")
    wait_until(lambda: read(there)[0] == "B")
