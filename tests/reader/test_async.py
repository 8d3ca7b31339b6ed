"""What only `AsyncReader` has to get right."""

import asyncio
import contextvars
import threading
import time

import pytest

import warmer
from tests.reader.rig import PATIENCE, events, fetching
from tests.support import wait_until


def run(rig, scenario, **options):
    async def main():
        async with warmer.AsyncReader(**rig.settings(**options)) as reader, asyncio.timeout(PATIENCE * 2):
            return await scenario(reader.cache("item"))

    return asyncio.run(main())


@pytest.mark.parametrize("call", ["get", "get_many", "set", "invalidate", "clear"])
@pytest.mark.parametrize("first_use", [True, False])
def test_the_loop_runs_while_a_call_waits_for_redis(proxy, sync_rig, call, first_use):
    arguments = {"get": (1,), "get_many": ([1, 2],), "set": (1, "v"), "invalidate": (1,), "clear": ()}[call]

    async def scenario(cache):
        if not first_use:
            await cache.get(0)
        with proxy.hold_replies() as gate:
            task = asyncio.create_task(getattr(cache, call)(*arguments))
            await asyncio.to_thread(gate.wait)
            # A call that blocked the loop would have timed out, and finished, before this line could run.
            assert not task.done()
        return await task

    assert run(sync_rig, scenario, redis=proxy.url, top={"redis_timeout": "10s"})


def test_a_sync_loader_runs_off_the_loop_and_an_async_one_on_it_without_the_callers_context(sync_rig):
    tenant = contextvars.ContextVar("tenant")

    def blocking(id):
        return [tenant.get(None), threading.current_thread() is threading.main_thread()]

    async def awaiting(id):
        return blocking(id)

    async def scenario(cache):
        tenant.set("acme")
        return await cache.get(1)

    assert run(sync_rig, scenario, python=blocking, version="a") == [None, False]
    assert run(sync_rig, scenario, python=awaiting, version="b") == [None, True]


def test_cancelling_the_caller_that_began_a_load_harms_no_other(sync_rig):
    began, finish, calls = asyncio.Event(), asyncio.Event(), []

    async def load(id):
        calls.append(id)
        began.set()
        await finish.wait()
        return "v1"

    async def scenario(cache):
        leader = asyncio.create_task(cache.get(1))
        await began.wait()
        followers = [asyncio.create_task(cache.get(1)) for _ in range(5)]
        await asyncio.sleep(0)
        for task in (leader, followers[0]):
            task.cancel()
        await asyncio.wait([leader, followers[0]])
        finish.set()
        return leader.cancelled(), await asyncio.gather(*followers[1:])

    assert run(sync_rig, scenario, python=load) == (True, ["v1"] * 4)
    assert calls == [1]


def test_the_reply_to_a_cancelled_read_is_never_given_to_the_next(proxy, sync_rig, origin):
    origin.rows = {1: "one", 2: "two"}

    async def scenario(cache):
        await cache.get_many([1, 2])
        with proxy.hold_replies(fetching(1)) as gate:
            task = asyncio.create_task(cache.get(1))
            await asyncio.to_thread(gate.wait)
            task.cancel()
            await asyncio.wait([task])
        return [await cache.get(2), await cache.get(1)]

    assert run(sync_rig, scenario, redis=proxy.url, local=False) == ["two", "one"]
    assert origin.loads() == 2


def test_a_cancelled_invalidation_is_still_carried_out(proxy, sync_rig, origin):
    async def scenario(cache):
        await cache.get(1)
        with proxy.hold_requests(b"longest_load") as gate:
            task = asyncio.create_task(cache.invalidate(1))
            await asyncio.to_thread(gate.wait)
            task.cancel()
            await asyncio.wait([task])
        await asyncio.to_thread(wait_until, lambda: not sync_rig.server.admin.exists(sync_rig.name(1)))
        return task.cancelled()

    assert run(sync_rig, scenario, redis=proxy.url)


def test_a_thousand_reads_at_once_are_not_taken_for_an_outage(sync_rig, origin, caplog):
    async def scenario(cache):
        await cache.get(1)
        return await asyncio.gather(*(cache.lookup(1) for _ in range(1000)))

    assert {result.source for result in run(sync_rig, scenario, local=False)} == {"redis"}
    assert (origin.loads(), events(caplog)) == (1, [])
    assert sync_rig.server.admin.info("stats")["total_connections_received"] < 60


def test_a_stalled_loop_is_not_taken_for_an_outage(sync_rig, origin, caplog):
    async def scenario(cache):
        await cache.get(1)
        task = asyncio.create_task(cache.get(1))
        await asyncio.sleep(0)
        time.sleep(0.8)
        return await task

    assert run(sync_rig, scenario, local=False, top={"redis_timeout": "700ms"}) == "v1"
    assert (origin.loads(), events(caplog)) == (1, [])


def test_an_async_fallback_is_awaited(sync_rig, origin):
    async def guess(id):
        return -id

    origin.error = ValueError("down")
    assert run(sync_rig, lambda cache: cache.get_many([1, 2]), fallback=guess) == {1: -1, 2: -2}


def test_one_reader_serves_one_loop_after_another(sync_rig, origin):
    async def load(id):
        return origin.load(id)

    reader = warmer.AsyncReader(**sync_rig.settings(python=load, local=False))
    sources = [asyncio.run(reader.cache("item").lookup(key)).source for key in (1, 1, 2, 2)]
    asyncio.run(reader.aclose())
    assert (sources, origin.loads()) == (["origin", "redis"] * 2, 2)
