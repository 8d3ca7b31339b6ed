"""A sync read blocks the event loop that it is made on, so an async loader must then run on another."""

import asyncio
import threading

import pytest

import warmer
from tests.reader.rig import PATIENCE


def reader_of(rig, *loaders):
    caches = {each.__name__: {"key": {"id": "int"}, "python": each, "ttl": "1h"} for each in loaders}
    return rig.open({"redis": rig.server.url, "caches": caches})


@pytest.mark.parametrize("through", ["inner", "plain", "middle"])
def test_an_async_loader_may_make_a_sync_read_of_another(rig, sync_rig, through):
    async def inner(id):
        return id

    def plain(id):
        return sync.cache("inner").get(id)

    async def middle(id):
        return sync.cache("inner").get(id)

    async def outer(id):
        return sync.cache(through).get(id) + 1

    sync, first = (reader_of(each, inner, plain, middle, outer) for each in (sync_rig, rig))
    assert [sync.cache("outer").get(1), first.cache("outer").get(2)] == [2, 3]


def test_a_load_is_begun_again_if_a_read_that_waits_for_it_blocks_its_loop(sync_rig):
    begun, cancelled = threading.Event(), threading.Event()

    async def inner(id):
        if not begun.is_set():
            begun.set()
            try:
                await asyncio.sleep(PATIENCE)
            except asyncio.CancelledError:
                cancelled.set()
                raise
        return id

    async def outer(id):
        return reader.cache("inner").get(id) + 1

    reader = reader_of(sync_rig, inner, outer)
    earlier = sync_rig.spawn(reader.cache("inner").get, 1)
    assert begun.wait(PATIENCE)
    assert [reader.cache("outer").get(1), earlier.result(PATIENCE)] == [2, 1]
    assert cancelled.wait(PATIENCE)


def test_so_it_is_if_the_app_blocks_its_own_loop(redis_server):
    begun = asyncio.Event()

    async def load(id):
        if not begun.is_set():
            begun.set()
            await asyncio.sleep(PATIENCE)
        return id

    async def app():
        item = {"key": {"id": "int"}, "python": load, "ttl": "1h"}
        settings = {"redis": redis_server.url, "caches": {"item": item}}
        async with warmer.AsyncReader(**settings) as reader:
            with warmer.Reader(**settings) as sync:
                earlier = asyncio.create_task(reader.cache("item").get(1))
                await begun.wait()
                return [sync.cache("item").get(1), await earlier]

    assert asyncio.run(app()) == [1, 1]


def test_a_read_on_a_thread_blocks_nothing_so_both_loaders_share_the_loop(sync_rig):
    async def inner(id):
        loops.add(asyncio.get_running_loop())
        return id

    async def outer(id):
        loops.add(asyncio.get_running_loop())
        return await asyncio.to_thread(reader.cache("inner").get, id)

    loops, reader = set(), reader_of(sync_rig, inner, outer)
    assert reader.cache("outer").get(1) == 1
    assert len(loops) == 1
