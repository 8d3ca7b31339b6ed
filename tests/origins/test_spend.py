"""A loader pays for its further requests with `warmer.context().spend()`."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import warmer
import warmer.testing
from tests.reader.rig import Rig
from tests.support import apart
from warmer.config import KeySet
from warmer.loading import meter
from warmer.policy.budget import Priority
from warmer.warming import keysets

# Each wait for budget is longer than the timeout, and there is no second slot.
SLOW = {"rate": "2/s", "concurrency": 1, "timeout": "400ms"}
WAYS = ["loader", "caller", "background"]


def three_requests(id: int) -> list[float]:
    times = [time.time()]
    for _ in range(2):
        warmer.context().spend()
        times.append(time.time())
    return times


async def three_async_requests(id: int) -> list[float]:
    times = [time.time()]
    for _ in range(2):
        await warmer.context().spend_async()
        times.append(time.time())
    return times


def three_threads(id: int) -> list[float]:
    context = warmer.context()
    with ThreadPoolExecutor(2) as pool:
        return [time.time(), *sorted(pool.map(lambda _: context.spend() or time.time(), range(2)))]


async def three_tasks(id: int) -> list[float]:
    async def request():
        await warmer.context().spend_async()
        return time.time()

    return [time.time(), *sorted(await asyncio.gather(request(), request()))]


def read(function, way, redis, limits):
    settings, options = {"redis": redis, "origins": {"api": limits}}, {"origin": "api", "ttl": 60, "wait": 20}
    if way == "loader":
        caches = {"item": options | {"key": {"id": "int"}, "python": function}}
        with warmer.Reader(**settings, caches=caches) as reader:
            return reader.cache("item").get(1)
    with warmer.Reader(**settings) as reader:
        result = reader.cached(**options, name="item", background=way == "background")(function)(1)
        return asyncio.run(result) if asyncio.iscoroutine(result) else result


def is_paced(times, began):
    return [at - began >= 0.48 * number for number, at in enumerate(times)] == [True] * 3


@pytest.mark.parametrize("function", [three_requests, three_async_requests, three_threads, three_tasks])
@pytest.mark.parametrize("way", WAYS)
def test_each_request_waits_for_budget_outside_the_timeout_and_in_one_slot(redis_server, way, function):
    began = time.time()
    assert is_paced(read(function, way, redis_server.url, SLOW), began)


@pytest.mark.parametrize("function", [three_requests, three_async_requests])
def test_a_key_set_pays_too(redis_server, function):
    times, began = [], time.time()

    def keys():
        times.extend(function(1))
        return [7]

    async def async_keys():
        times.extend(await function(1))
        return [7]

    keyset = KeySet(python=keys if function is three_requests else async_keys)
    with Rig(redis_server) as rig:
        reader = rig.reader(limits=SLOW)
        runtime = reader._runtime()
        bound = runtime.bind(reader.schedule.caches["item"])
        assert list(keysets.declared(bound, keyset, began, Priority.ROUTINE)) == [["7"]]
    assert is_paced(times, began)


@pytest.mark.parametrize("way", WAYS)
def test_the_event_loop_runs_on_while_a_request_waits(redis_server, way):
    async def load(id: int) -> bool:
        paying = asyncio.ensure_future(warmer.context().spend_async())
        await asyncio.sleep(0)
        waiting = not paying.done()
        await paying
        return waiting

    assert read(load, way, redis_server.url, {"rate": "1/s"})


@pytest.mark.parametrize("way", WAYS)
def test_the_timeout_holds_again_after_a_request_is_paid_for(redis_server, way):
    async def load(id: int) -> None:
        await warmer.context().spend_async()
        await asyncio.Event().wait()

    with pytest.raises(warmer.Unavailable, match=r"within 0\.4s"):
        read(load, way, redis_server.url, SLOW)


def test_a_paused_origin_gets_no_further_request(redis_server):
    requests = []

    def load(id):
        if id == 2:
            raise warmer.RetryAfter(60)
        with pytest.raises(warmer.Unavailable):
            rig.spawn(cache.get, 2).result()
        warmer.context().spend()
        requests.append(id)

    with Rig(redis_server) as rig:
        cache = rig.cache(python=load)
        with pytest.raises(warmer.Unavailable, match="left alone"):
            cache.get(1)
    assert requests == []


def test_a_loader_that_spends_for_ever_is_stopped(redis_server, monkeypatch):
    monkeypatch.setattr(meter, "MOST_REQUESTS", 3)
    requests = []

    def load(ids):
        while len(requests) < 100:
            warmer.context().spend()
            requests.append(ids)

    with Rig(redis_server) as rig, pytest.raises(warmer.Unavailable, match="3 further requests for each key"):
        rig.cache(python=load, batch=10).get(1)
    assert len(requests) == 3


@pytest.mark.parametrize("function", [three_requests, three_async_requests])
@pytest.mark.parametrize("way", WAYS)
def test_the_sandbox_has_no_budget_to_wait_for(way, function):
    with warmer.testing.sandbox():
        assert len(read(function, way, "redis://127.0.0.1:9", {"rate": "1/d"})) == 3


def test_without_a_budget_nothing_is_spent(redis_server):
    with apart(warmer.Reader(redis=redis_server.url)) as reader:
        assert len(reader.cached(ttl=60)(three_requests)(1)) == 3
    assert len(three_requests(1)) == len(asyncio.run(three_async_requests(1))) == 3
