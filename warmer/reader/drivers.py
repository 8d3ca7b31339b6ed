"""The two ways to drive a `Read`: blocking, and on an event loop."""

import contextlib
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from datetime import date
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

from warmer.keys import Key
from warmer.loading.pool import Pool
from warmer.reader.host import View
from warmer.reader.read import Read
from warmer.reader.session import Session
from warmer.reader.tiers import Tiers

T = TypeVar("T")

_PLAIN = frozenset({int, str, bool, UUID, date})


def read(tiers: Tiers, keys: dict[str, Key]) -> Read:
    reading = Read(tiers, keys)
    if not reading.unfetched:
        return reading
    fetch, replica_ok = tiers.plan(reading.unfetched)
    replies = tiers.runtime.link.read(fetch.calls, replica_ok)
    found = tiers.found(fetch, replies)
    doubtful = tiers.doubtful(fetch, found) if len(found) < len(reading.unfetched) else []
    if fetch.apart or doubtful:
        found = tiers.complete(fetch, found, doubtful)
    reading.fetched(found, replies[1])
    while waiting := reading.advance():
        flight, timeout = waiting
        landed = threading.Event()
        flight.wakers.add(wake := landed.set)
        try:
            if not flight.outcome:
                landed.wait(timeout)
        finally:
            flight.wakers.discard(wake)
    return reading


async def read_async(session: Session, tiers: Tiers, keys: dict[str, Key]) -> Read:
    import asyncio

    loop = asyncio.get_running_loop()
    reading = Read(tiers, keys, loop)
    if not reading.unfetched:
        return reading
    fetch, replica_ok = tiers.plan(reading.unfetched)
    replies = await session.async_link(loop).read(fetch.calls, replica_ok)
    replies = replies or await errand(
        session.errands, partial(tiers.runtime.link.read, fetch.calls, replica_ok)
    )
    found = tiers.found(fetch, replies)
    doubtful = tiers.doubtful(fetch, found) if len(found) < len(reading.unfetched) else []
    if fetch.apart or doubtful:
        found = await errand(session.errands, partial(tiers.complete, fetch, found, doubtful))
    reading.fetched(found, replies[1])
    while waiting := reading.advance():
        flight, timeout = waiting
        landed = asyncio.Event()

        def wake(landed: asyncio.Event = landed) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(landed.set)

        flight.wakers.add(wake)
        timer = loop.call_later(timeout, landed.set)
        try:
            if not flight.outcome:
                await landed.wait()
        finally:
            timer.cancel()
            flight.wakers.discard(wake)
    for text in reading.defaulted:
        if inspect.isawaitable(reading.values[text]):
            reading.values[text] = await reading.values[text]
    return reading


async def errand(pool: Pool, work: Callable[[], T]) -> T:
    """Do blocking work off the loop. It is done even if the caller is cancelled."""
    import asyncio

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
    """An errand for when there is no session yet. Its pool is not shared, so a fork finds no dead threads."""
    pool = Pool("warmer-open")
    try:
        return await errand(pool, work)
    finally:
        pool.close()


async def open_async(view: View) -> tuple[Session, Tiers]:
    return view.opened or await first_use(view.open)


def learn_alias(tiers: Tiers, raw: Any, text: str, key: Key) -> None:
    """Let the next read with an object like `raw` skip everything. Not for `today`, which moves."""
    if not tiers.local.settings:
        return
    if raw.__class__ is tuple:
        same = raw == key and all(part.__class__ in _PLAIN for part in raw)
    else:
        same = raw.__class__ in _PLAIN and (raw == key or tiers.settings.key.types in (("int",), ("uuid",)))
    if same:
        tiers.local.alias(text, raw)
