"""The two ways to carry out a `Read`: blocking, and on an event loop."""

import asyncio
import inspect
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from warmer.keys import Key
from warmer.loading.pool import Pool
from warmer.origins import OriginTimeout, waits
from warmer.reader.cache_reader import CacheReader
from warmer.reader.read import Caller, Read
from warmer.reader.steps import Invoke, Wait

T = TypeVar("T")


def read(cache: CacheReader, keys: dict[str, Key], caller: Caller | None = None) -> Read:
    if cache.flights.storing:
        until = time.monotonic() + cache.bound.shards.link.timeout
        for flight in cache.flights.being_stored(keys):
            flight.wait(until - time.monotonic())
    reading = Read(cache, keys, caller)
    if reading.unfetched:
        reading.fetched(*cache.reads.read(reading.unfetched, cache.unvouched))
    if not (reading.misses or reading.scope) or not (steps := reading.settle()):
        return reading
    resume, value = steps.send, None
    while True:
        try:
            step = resume(value)
        except StopIteration:
            break
        # The function is called from here, so that a recursive one uses few frames for each level.
        try:
            if isinstance(step, Invoke):
                value = cache.call_async(step.function) if step.is_async else step.function()
            elif not isinstance(step, Wait):
                value = step.work()
            elif loop := asyncio._get_running_loop():
                with waits.blocking(loop, cache.name, reading.misses or keys):
                    value = step.signal.wait(step.timeout)
            else:
                value = step.signal.wait(step.timeout)
            resume = steps.send
        except BaseException as error:
            resume, value = steps.throw, error
    reading.conclude()
    return reading


async def read_async(cache: CacheReader, keys: dict[str, Key], caller: Caller | None = None) -> Read:
    if cache.flights.storing:
        until = time.monotonic() + cache.bound.shards.link.timeout
        for flight in cache.flights.being_stored(keys):
            await flight.wait_async(until - time.monotonic())
    reading, on_thread = Read(cache, keys, caller), partial(errand, cache.errands)
    if reading.unfetched:
        reading.fetched(*await cache.reads.read_async(reading.unfetched, cache.unvouched, on_thread))
    if not (reading.misses or reading.scope) or not (steps := reading.settle()):
        return reading
    reading.loop = asyncio.get_running_loop()
    resume, value = steps.send, None
    while True:
        try:
            step = resume(value)
        except StopIteration:
            break
        try:
            if isinstance(step, Invoke):
                value = await _invoke(step, cache.name)
            elif isinstance(step, Wait):
                value = await step.signal.wait_async(step.timeout)
            else:
                value = await on_thread(step.work)
            resume = steps.send
        except BaseException as error:
            resume, value = steps.throw, error
    reading.conclude()
    for text in reading.defaulted:
        if inspect.isawaitable(reading.values[text]):
            reading.values[text] = await reading.values[text]
    return reading


async def _invoke(step: Invoke, name: str) -> Any:
    if not step.is_async:
        return await asyncio.to_thread(step.function)
    result = step.function()
    if not inspect.isawaitable(result):
        return result
    if step.timeout is None:
        return await result
    loop, timeout = asyncio.get_running_loop(), step.timeout

    timer: asyncio.TimerHandle

    def expire() -> None:
        nonlocal timer
        if step.meter and (left := step.meter.deadline - time.monotonic()) > 0:
            timer = loop.call_later(min(left, timeout), expire)
        else:
            limit.reschedule(0)

    timer = loop.call_later(timeout, expire)
    try:
        async with asyncio.timeout(None) as limit:
            return await result
    except TimeoutError:
        if not limit.expired():
            raise
    finally:
        timer.cancel()
    raise OriginTimeout(f"{name} did not return within {step.timeout:g}s")


async def errand(pool: Pool, work: Callable[[], T]) -> T:
    """Do blocking work off the loop. It is done even if the caller is cancelled."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    pool.run(run)
    return await asyncio.wrap_future(future)


async def first_use(work: Callable[[], T]) -> T:
    """An errand for when there may be no runtime. Its pool is not shared, so a fork finds no dead threads."""
    pool = Pool("open")
    try:
        return await errand(pool, work)
    finally:
        pool.close()
