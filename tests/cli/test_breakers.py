"""`warmer resume ORIGIN --breakers`."""

import contextlib
import math
import time

import pytest

import warmer
from tests.cli.shop import shop as shop
from tests.support import apart, wait_until
from tests.warming.rig import Staff
from warmer.config import load_schedule
from warmer.loading import Runtime
from warmer.store.budget import Request, Tripped, grant
from warmer.store.index import pinned


@pytest.fixture
def runtime(shop):
    shop.edit("rate: 200/s", "rate: 200/s, breaker: {failures: 2, recovery: 1h}")
    with contextlib.closing(Runtime.connect(load_schedule(), "tool")) as runtime:
        yield runtime


def refusal(cache, key):
    try:
        cache.get(key)
    except warmer.Unavailable as error:
        return error.reason


@pytest.mark.parametrize("mode", ["refuse", "500"], ids=["the origin's", "a cache's"])
def test_every_process_loads_again_although_its_breaker_had_an_hour_to_go(shop, runtime, mode):
    keys = map(str, range(10**6))
    with apart(warmer.Reader()) as one, apart(warmer.Reader()) as other:
        caches = [one.cache("word"), other.cache("word")]
        shop.api.mode = mode
        for cache in caches:
            wait_until(lambda cache=cache: refusal(cache, next(keys)) == "breaker")
        shop.api.mode = "ok"
        assert shop.run("resume", "api")[0] == 0 and "breaker" in shop.run("status")[1]
        status, out, _ = shop.run("resume", "api", "--breakers")
        assert status == 0 and "Closed the breakers of origin api" in out
        for cache in caches:
            wait_until(lambda cache=cache: not refusal(cache, next(keys)), 5)
        assert "breaker" not in shop.run("status")[1]
        shop.api.mode = mode
        wait_until(lambda: refusal(caches[0], next(keys)) == "breaker")
        wait_until(lambda: "breaker" in shop.run("status")[1])


def test_a_process_that_has_not_heard_of_the_closing_opens_nothing_again(shop, runtime):
    store, later = runtime.store, time.time() + 3600
    budget = store.budget(runtime.schedule.origins["api"], store.app(runtime.schedule))
    news = Request((), open_until=later, breakers={"word": Tripped(later, "", True)})
    assert grant(store.link.one(budget.command(news, 200))).open_until == later
    shop.run("resume", "api", "--breakers")
    answer = grant(store.link.one(budget.command(news, 200)))
    assert (answer.open_until, answer.breakers) == (0, {})


def test_keys_that_are_backing_off_are_tried_again_and_no_others(shop):
    shop.edit("ttl: 1h, keep: none", "ttl: 1h, keep: {keys: [bad, good]}")
    shop.api.values = {"/word?is=bad": b"<html>", "/word?is=good": 1}
    client, prefix = shop.redis.admin, f"{shop.name}:{{0}}:word:"
    with contextlib.closing(Staff(load_schedule())):
        wait_until(lambda: client.exists(prefix + "f:bad", prefix + "v:good") == 2)
    later = pinned(time.time() + 60)
    claimed = dict.fromkeys(map(str, range(1200)), later - 1)
    failed = {f"x{number}": later - number / 1024 for number in range(700)}
    client.zadd(prefix + "due", {"bad": later, "good": later} | claimed | failed)
    client.mset({f"{prefix}f:{text}": "" for text in failed})
    assert "701 failed keys will be tried again" in shop.run("resume", "api", "--breakers")[1]
    assert set(client.zrangebyscore(prefix + "due", -math.inf, time.time())) == {"bad", *failed}


def test_it_lifts_a_pause_too_and_tells_of_the_origins_own_wish(shop):
    shop.api.mode, shop.api.retry_after = "429", 100
    with warmer.Reader() as reader:
        refusal(reader.cache("word"), "a")
    shop.run("pause", "api")
    out = shop.run("resume", "api", "--breakers")[1]
    assert "Resumed origin api" in out and "asked to be left alone for another 1m" in out


def test_a_cache_is_refused_with_the_name_of_its_origin(shop):
    status, _, err = shop.run("resume", "word", "--breakers")
    assert status == 2 and "that of 'word' is 'api'" in err
