import asyncio
import inspect
import subprocess
import sys
from dataclasses import dataclass
from datetime import timedelta

import pytest

import warmer
import warmer.testing
from tests.support.fleet import environment

prices = {}


def price(id):
    return prices[id]


def names(ids):
    return {id: f"item {1 // id}" for id in ids}


@dataclass
class Money:
    cents: int


BY_ID = {"key": {"id": "int"}, "ttl": "1h", "jitter": 0}
SETTINGS = {
    "namespace": "sandboxed",
    "origins": {"db": {"rate": "1/h"}, "api": {"url": "http://127.0.0.1:9"}},
    "caches": {
        "price": BY_ID | {"origin": "db", "python": price, "tags": ["item:{id}"]},
        "safe": BY_ID | {"origin": "db", "python": price, "default": 0, "local": False},
        "name": BY_ID | {"python": names, "batch": 10},
        "remote": BY_ID | {"origin": "api", "http": "/{id}", "on_miss": "background"},
        "missing": BY_ID | {"python": "not_installed:load"},
    },
    "events": {"sale": {"warm": {"price": "kept"}}},
}

# Made at import, as an app makes them.
reader, async_reader = warmer.Reader(**SETTINGS), warmer.AsyncReader(**SETTINGS)


@reader.cached(ttl="1h", fallback=lambda id: "unknown")
def label(id: int) -> str:
    return f"{reader.cache('price').get(id)} EUR"


@async_reader.cached(ttl="1h", jitter=0, background=True)
async def quote(id: int) -> int:
    await asyncio.sleep(0)
    return prices[id]


@pytest.fixture(autouse=True)
def _prices():
    prices.clear()
    prices.update({1: 10, 2: 20})


@pytest.fixture
def caches():
    with warmer.testing.sandbox() as caches:
        yield caches


class Blocking:
    """Drives an async handle as if it were a sync one."""

    def __init__(self, handle, caches):
        self._handle, self._caches = handle, caches

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            result = await getattr(self._handle, name)(*args, **kwargs)
            await self._caches.settle()
            return result

        found = getattr(self._handle, name)
        return (lambda *a, **k: asyncio.run(call(*a, **k))) if inspect.iscoroutinefunction(found) else found


@pytest.fixture(params=["sync", "async"])
def cache(request, caches):
    return (
        reader.cache if request.param == "sync" else lambda name: Blocking(async_reader.cache(name), caches)
    )


def test_values_are_cached_until_they_are_invalidated(cache, caches):
    handle = cache("price")
    assert [handle.get(1), handle.get(1), handle.get_many([1, 2])] == [10, 10, {1: 10, 2: 20}]
    assert caches.loads == [("price", 1), ("price", 2)]
    for change in (lambda: handle.invalidate(1), handle.clear, lambda: reader.invalidate_tag("item:1")):
        prices[1] += 1
        assert handle.get(1) == prices[1] - 1
        assert change() is True
        assert handle.get(1) == prices[1]


def test_nothing_leaks_from_one_sandbox_into_the_next():
    handle = reader.cache("price")
    with warmer.testing.sandbox() as first:
        first.override("price", lambda id: -1)
        first.advance("1d")
        assert [handle.get(1), handle.get(1), label(1), label(1)] == [-1, -1, "-1 EUR", "-1 EUR"]
        assert asyncio.run(quote(1)) == 10
    prices[1] = 11
    with warmer.testing.sandbox() as second:
        assert (second.loads, reader.stats()) == ([], {})
        assert [handle.get(1), label(1), asyncio.run(quote(1))] == [11, "11 EUR", 11]


def test_a_real_redis_is_untouched_and_serves_again_afterwards(redis_server):
    with warmer.Reader(
        **SETTINGS | {"origins": {"db": {}, "api": SETTINGS["origins"]["api"]}},
        redis=redis_server.url,
    ) as real:
        handle = real.cache("price")
        assert [handle.get(1), handle.get(1)] == [10, 10]
        prices[1] = 11
        with warmer.testing.sandbox():
            assert handle.get(1) == 11
            handle.clear()
        assert (handle.get(1), handle.lookup(2).source) == (10, "origin")


def test_a_sandbox_makes_no_connection():
    script = """
import asyncio, sys
seen = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and seen.append(event))
import warmer, warmer.testing

nobody = "127.0.0.1:9"
for redis in (f"redis://{nobody}", {"sentinels": [nobody], "master": "m"}, {"cluster": [nobody]}):
    reader = warmer.Reader(redis=redis, events={"sale": {"warm": {"one": "kept"}}},
                           caches={"one": {"python": "os:getpid", "ttl": 60}})

    @reader.cached(ttl=60)
    async def two():
        return 2

    with warmer.testing.sandbox():
        one = reader.cache("one")
        assert one.get() and one.set((), 1) and one.invalidate() and one.clear() and reader.trigger("sale")
        assert asyncio.run(two()) == 2 and asyncio.run(two.invalidate())
print(seen)
"""
    done = subprocess.run([sys.executable, "-c", script], env=environment(), capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_the_clock_takes_a_value_through_its_whole_life(cache, caches):
    handle = cache("price")

    def after(duration):
        prices[1] += 1
        caches.advance(duration)
        result = handle.lookup(1)
        return result.value, result.stale, round(result.age / 60)

    assert handle.get(1) == 10
    assert after("30m") == (10, False, 30)
    assert after(timedelta(minutes=25)) == (10, False, 55)  # starts a refresh
    assert after(0) == (12, False, 0)
    assert after("63m") == (12, True, 63)  # so does this
    assert after(0) == (14, False, 0)
    assert after("2h") == (16, False, 0)


def test_the_clock_is_what_a_loader_sees_and_only_moves_ahead(cache, caches):
    caches.override("price", lambda id: warmer.context().as_of)
    caches.advance("2d")
    assert cache("price").get(1) - warmer.context().as_of > timedelta(hours=47)
    with pytest.raises(ValueError, match="ahead"):
        caches.advance(-1)


@pytest.mark.parametrize("name", ["price", "name", "remote", "missing"])
def test_any_loader_can_be_overridden(cache, caches, name):
    caches.override(name, lambda id: "old")
    assert cache(name).get(1) == "old"
    caches.override(cache(name), lambda id: warmer.ABSENT if id == 3 else -id)
    assert cache(name).get_many([1, 2, 3]) == {1: -1, 2: -2}


def test_cached_functions_can_be_overridden(caches):
    async def free(id):
        return 0

    caches.override(label, str)
    caches.override(quote, free)
    assert (label(5), asyncio.run(quote(5))) == ("5", 0)


def test_a_mistyped_name_is_refused(caches):
    with pytest.raises(warmer.UnknownCache, match="price"):
        caches.override("prize", str)
    with pytest.raises(TypeError, match="function"):
        caches.override("price", 10)
    with pytest.raises(warmer.UnknownCache, match="dbb"), caches.outage("dbb"):
        pass


def test_an_outage_brings_the_stale_value_then_the_default_then_unavailable(cache, caches):
    assert [cache("safe").get(1), cache("price").get(1)] == [10, 10]
    caches.advance("90m")
    with caches.outage("db"):
        stale = cache("safe").lookup(1)
        assert (stale.value, stale.stale, cache("name").get(1)) == (10, True, "item 1")
        caches.advance("1h")
        assert cache("safe").lookup(1).source == "default"
        for _ in range(10):  # enough to open a breaker
            with pytest.raises(warmer.Unavailable):
                cache("price").get(1)
    assert cache("price").lookup(1).source == "origin"


def test_an_outage_reaches_through_nested_calls(caches):
    with caches.outage(reader.cache("price")):
        assert label(1) == "unknown"
    with caches.outage(), pytest.raises(warmer.Unavailable):
        asyncio.run(quote(1))


def test_without_redis_reads_go_on_and_writes_say_so(cache, caches):
    with caches.redis_outage():
        assert [cache("price").get(1), cache("price").invalidate(1), reader.trigger("sale")] == [
            10,
            False,
            False,
        ]
    assert cache("price").invalidate(1) is True


def test_triggers_are_recorded(caches):
    assert reader.trigger("sale") and asyncio.run(async_reader.trigger("sale"))
    assert caches.triggered == ["sale", "sale"]


@pytest.mark.parametrize(("age", "value"), [("55m", 10), ("63m", 10), ("90m", 10), ("3h", 0)])
def test_a_loaders_exception_is_hidden_as_in_production_and_listed(cache, caches, age, value):
    assert cache("safe").get(1) == 10
    prices.clear()
    caches.advance(age)
    assert cache("safe").get(1) == value
    assert list(map(type, caches.failures)) == [KeyError]
    prices[1] = 11
    cache("safe").get(1)
    assert cache("safe").get(1) == 11


def test_a_schedules_cache_raises_unavailable_from_its_loaders_exception(cache, caches):
    prices[5] = object()
    for name, keys, cause in ("name", [1, 0, 2], ZeroDivisionError), ("price", [5], warmer.InvalidValue):
        with pytest.raises(warmer.Unavailable) as caught:
            cache(name).get_many(keys)
        assert isinstance(caught.value.__cause__, cause)


def test_the_failure_of_a_reload_behind_an_async_read_is_listed(caches):
    async def main():
        await quote(1)
        prices.clear()
        caches.advance("55m")
        assert await quote(1) == 10
        await caches.settle()

    asyncio.run(main())
    assert list(map(type, caches.failures)) == [KeyError]


def test_a_refresh_that_outlives_its_loop_is_no_failure():
    async def endless(id):
        if len(caches.loads) > 1:
            started.set()
            await asyncio.Event().wait()
        return 1

    async def main():
        await quote(1)
        caches.advance("55m")
        assert await quote(1) == 1
        await started.wait()

    with warmer.testing.sandbox() as caches:
        started = asyncio.Event()
        caches.override(quote, endless)
        asyncio.run(main())
        asyncio.run(caches.settle())


def test_retry_after_gives_what_it_gives_in_production(cache, caches):
    def throttled(id):
        raise warmer.RetryAfter(30)

    caches.override("price", throttled)
    with pytest.raises(warmer.Unavailable) as caught:
        cache("price").get(1)
    assert (caught.value.reason, caught.value.retry_after) == ("throttled", 30)
    assert cache("safe").get(1) == 10


def test_handles_and_readers_share_values_as_they_would_through_redis(caches):
    plain = reader.cache("price")
    plain.set(1, {"cents": 5})
    typed, awaited = reader.cache("price", type=Money), async_reader.cache("price")
    assert (typed.get(1), asyncio.run(awaited.get(1))) == (Money(5), {"cents": 5})
    typed.set(1, Money(6))
    assert [plain.get(1), asyncio.run(awaited.get(1))] == [{"cents": 6}] * 2
    assert [plain.get(2), asyncio.run(awaited.get(2)), caches.loads] == [20, 20, [("price", 2)]]


def test_the_open_sandbox_can_be_asked_for(caches):
    with warmer.testing.sandbox() as inner:
        assert warmer.testing.current() is inner
    assert warmer.testing.current() is caches
