"""The breaker, `RetryAfter`, and telling a bad key from a bad origin."""

import math
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import warmer
from tests.support import wait_until
from tests.warming.rig import fail, sleep_until
from warmer.policy.breaker import WINDOW, Breaker
from warmer.store.budget import Request
from warmer.store.budget import grant as read_grant

DOWN = ConnectionError("refused")


def reason(cache, key):
    """Why a read fails, or None."""
    try:
        cache.get(key)
    except warmer.Unavailable as error:
        return error.reason
    return None


def trip(rig, origin, cache):
    origin.answer = fail(DOWN)
    assert [reason(cache, key) for key in range(5)] == ["error"] * 5
    return wait_until(lambda: rig.breaker().open_until)


def failing_for(bad, error):
    def answer(key):
        if key in bad:
            raise error
        return key

    return answer


def test_failures_in_several_processes_add_up_and_open_the_breaker_for_all(rig, origin):
    rig.define(item=origin.cache(keep=[100]))
    origin.answer = fail(DOWN)
    caches = [rig.reader().cache("item") for _ in range(3)]
    assert [reason(caches[key % 2], key) for key in range(5)] == ["error"] * 5
    wait_until(lambda: rig.breaker().open_until)
    staff = rig.start()
    with pytest.raises(warmer.Unavailable) as raised:
        caches[2].get(50)
    assert raised.value.reason == "breaker" and 0 < raised.value.retry_after <= 30
    rig.wait_kept("item", [100])
    time.sleep(0.3)
    assert len(origin.calls) == 5
    assert {nudge.job for nudge in staff.sent} == {"resolve"}


def test_the_failure_rate_opens_it_when_no_streak_does(rig, origin):
    rig.define(item=origin.cache())
    origin.answer = failing_for(range(1, 100, 2), DOWN)
    cache = rig.reader().cache("item")
    assert [reason(cache, key) for key in range(WINDOW)] == [None, "error"] * (WINDOW // 2)
    wait_until(lambda: rig.breaker().open_until)
    assert reason(cache, 200) == "breaker"


def test_half_open_it_lets_only_the_probes_through_and_then_closes(rig, origin):
    rig.define(db={"breaker": {"recovery": "300ms", "probes": 2}}, item=origin.cache(wait="20s"))
    caches = [rig.reader().cache("item") for _ in range(3)]
    sleep_until(trip(rig, origin, caches[0]) + 0.01)
    origin.answer = str
    origin.gate.clear()
    with ThreadPoolExecutor(9) as pool:
        reads = [pool.submit(cache.get, 100 + key) for key, cache in enumerate(caches * 3)]
        wait_until(lambda: origin.active >= 2)
        time.sleep(0.3)
        assert origin.active == 2
        origin.gate.set()
    assert [each.result() for each in reads] == [str(100 + key) for key in range(9)]
    wait_until(lambda: not rig.breaker().open_until)


def test_a_failed_probe_opens_it_again(rig, origin):
    rig.define(db={"breaker": {"recovery": "1100ms"}}, item=origin.cache())
    cache = rig.reader().cache("item")
    sleep_until((until := trip(rig, origin, cache)) + 0.01)
    assert reason(cache, 0) == "error"
    wait_until(lambda: rig.breaker().open_until > until, 5)
    assert len(origin.calls) == 6


def test_workers_close_the_breaker_and_rewarm_with_no_read(rig, origin):
    keys = list(range(200))
    rig.define(db={"concurrency": 2, "breaker": {"recovery": "500ms"}}, item=origin.cache(keep=keys))
    origin.answer = fail(DOWN)
    rig.start(workers=2)
    first = wait_until(lambda: rig.breaker().open_until)
    wait_until(lambda: rig.breaker().open_until > first)
    assert len(origin.calls) <= 5 + 2 + 3 * math.ceil((time.time() - first) / 0.5)
    origin.answer = str
    rig.wait_warm("item", keys)
    assert not rig.breaker().open_until


def test_an_open_breaker_survives_a_flush_and_the_loss_of_redis(rig, origin):
    rig.define(item=origin.cache())
    cache = rig.reader().cache("item")
    trip(rig, origin, cache)
    wait_until(lambda: reason(cache, 100) == "breaker")
    rig.redis.admin.flushall()
    assert reason(cache, 101) == "breaker"
    rig.redis.kill()
    assert reason(cache, 102) == "breaker"
    assert len(origin.calls) == 5


def test_with_redis_down_a_process_has_a_breaker_of_its_own(rig, origin):
    rig.redis.kill()
    rig.define(item=origin.cache())
    origin.answer = fail(DOWN)
    cache = rig.reader().cache("item")
    assert [reason(cache, key) for key in range(7)] == ["error"] * 5 + ["breaker"] * 2


@pytest.mark.parametrize("seed", range(3))
def test_the_breakers_in_lua_and_in_python_agree(rig, seed):
    chance = random.Random(seed)
    terms = {"failures": 3 + 2 * seed, "failure_rate": 0.3 + seed / 10, "probes": 1 + seed, "recovery": "1ms"}
    settings = rig.define(db={"breaker": terms}).origins["db"]
    budget, mirror, states = rig.budget(), Breaker(settings.breaker), set()
    for step in range(300):
        ok = chance.random() < 0.55
        mirror.record(ok, now=step + 1)
        request = Request([], results=["ok" if ok else "failed"])
        grant = read_grant(
            rig.observer.store.link.one(budget.command(request, rig.schedule.origins["db"].rate))
        )
        assert (bool(grant.open_until), grant.streak) == (bool(mirror.open_until), mirror.streak)
        states.add(bool(grant.open_until))
        sleep_until(grant.open_until + 0.001)
    assert states == {True, False}


def test_retry_after_keeps_the_whole_fleet_away_without_opening_the_breaker(rig, origin):
    rig.define(item=origin.cache(keep=[100, 101]))
    origin.answer = fail(warmer.RetryAfter(1.5))
    assert reason(rig.reader().cache("item"), 1) == "throttled"
    origin.answer = str
    wait_until(lambda: rig.breaker().throttled_until)
    rig.start()
    assert reason(rig.reader().cache("item"), 2) == "throttled"
    rig.wait_warm("item", [100, 101])
    assert origin.calls[1].at >= origin.calls[0].at + 1.5
    assert not rig.breaker().open_until


@pytest.mark.parametrize("bad", [{0}, {255}, {3, 77, 78, 200}, set(range(0, 256, 16))], ids=len)
def test_bad_keys_in_a_batch_fail_neither_the_others_nor_the_origin(rig, origin, bad):
    keys = list(range(256))
    rig.define(item=origin.cache(batch=256, default="default", wait="20s"))
    origin.answer = failing_for(bad, ValueError("bad row"))
    values = rig.reader().cache("item").get_many(keys)
    assert values == {key: "default" if key in bad else key for key in keys}
    assert len(origin.calls) <= 1 + 2 * 8 * len(bad)
    assert not rig.breaker().open_until


def test_a_bad_kept_key_does_not_keep_its_batch_from_refreshing(rig, origin):
    keys = list(range(32))
    rig.define(item=origin.cache(batch=32, keep=keys, ttl="1s"))
    origin.answer = failing_for({7}, ValueError("bad row"))
    rig.start()
    wait_until(lambda: [call.keys for call in origin.calls].count([7]) >= 2)
    good = [key for key in keys if key != 7]
    origin.wait_for(good, since=time.time())
    rig.wait_warm("item", good)
    assert not rig.breaker().open_until


def test_one_bad_key_read_again_and_again_does_not_open_the_breaker(rig, origin):
    rig.define(item=origin.cache())
    origin.answer = failing_for({7}, ValueError("bad row"))
    cache = rig.reader().cache("item")
    for _ in range(WINDOW + 5):
        assert reason(cache, 7) == "error"
        cache.invalidate(7)
    assert len(origin.calls) == WINDOW + 5
    assert cache.get(8) == 8


@pytest.mark.parametrize("error", [DOWN, TimeoutError(), warmer.RetryAfter(1), None], ids=repr)
def test_a_batch_is_not_split_when_the_origin_is_down_slow_or_throttling(rig, origin, error):
    rig.define(db={"timeout": "200ms"}, item=origin.cache(batch=64, default="default"))
    if error:
        origin.answer = fail(error)
    else:
        origin.gate.clear()
    assert set(rig.reader().cache("item").get_many(range(64)).values()) == {"default"}
    assert len(origin.calls) == 1


def test_a_batch_in_which_every_key_fails_is_soon_given_up(rig, origin):
    rig.define(item=origin.cache(batch=256, default="default"))
    origin.answer = fail(RuntimeError("500"))
    assert set(rig.reader().cache("item").get_many(range(256)).values()) == {"default"}
    assert len(origin.calls) <= 2 * 8


def test_a_failure_is_shared_with_other_processes_for_a_moment(rig, origin):
    rig.define(item=origin.cache())
    origin.answer = fail(ValueError("bad row"))
    caches = [rig.reader().cache("item") for _ in range(4)]
    for cache in caches:
        cache.set(0, "connected")
    began = time.time()
    assert [reason(cache, 1) for cache in caches] == ["error"] * 4
    assert len(origin.calls) <= 1 + (time.time() - began) // 1
    origin.answer = str
    wait_until(lambda: reason(caches[0], 1) is None)
