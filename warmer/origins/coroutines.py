"""Runs async loaders for the synchronous load path."""

import asyncio
import concurrent.futures
import inspect
import threading
import time
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import Any

from warmer.config.settings import OriginSettings
from warmer.origins.failures import OriginError, OriginTimeout

_POLL = 0.05  # a loop that stops tells nobody

# An async loader that makes a sync read blocks its loop; running the inner loader there would deadlock.
_blocked: ContextVar[tuple[object, ...]] = ContextVar("warmer_blocked_loops", default=())


class BackgroundLoop:
    """One loop for the life of the process, so that loaders can keep clients that are bound to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None

    def run(
        self, awaitable: Awaitable[Any], origin: OriginSettings, loop: asyncio.AbstractEventLoop | None = None
    ) -> Any:
        """Waits for `awaitable`, on `loop` if that runs, and cancels it at the origin's timeout."""
        job = _Job(awaitable, origin)
        blocked = (*_blocked.get(), asyncio._get_running_loop())
        token, runner = _blocked.set(blocked), self
        try:
            if loop in blocked or loop is None or not loop.is_running() or not job.run_on(loop):
                if self._start() in blocked:
                    runner = BackgroundLoop()
                job.run_on(runner._start())
            return job.result()
        finally:
            _blocked.reset(token)
            if runner is not self:
                runner.close()

    def close(self) -> None:
        with self._lock:
            running, self._running = self._running, None
        if running:
            loop, thread = running
            loop.call_soon_threadsafe(loop.stop)
            if thread is not threading.current_thread():
                thread.join(1)

    def _start(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._running is None:
                loop, started = asyncio.new_event_loop(), threading.Event()
                loop.call_soon(started.set)
                thread = threading.Thread(target=_serve, args=(loop,), name="warmer-async", daemon=True)
                thread.start()
                started.wait()
                self._running = loop, thread
            return self._running[0]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # cancels what is left at the end
        runner.get_loop().run_forever()


class _Job:
    """An awaitable that starts on at most one of the loops that it is offered to."""

    def __init__(self, awaitable: Awaitable[Any], origin: OriginSettings) -> None:
        self._awaitable = awaitable
        self._origin = origin
        self._deadline = time.monotonic() + origin.timeout
        self._outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def run_on(self, loop: asyncio.AbstractEventLoop) -> bool:
        """Waits for the outcome. False if the loop stopped before it began the job."""
        claim = threading.Lock()  # taken by the loop to begin, or by this thread to withdraw
        tasks: list[asyncio.Task[None]] = []

        async def work() -> None:
            if claim.acquire(blocking=False):
                try:
                    self._outcome.set_result(await self._awaitable)
                except asyncio.CancelledError:
                    self._outcome.set_exception(OriginError("the loader was cancelled on its event loop"))
                    raise
                except BaseException as error:
                    self._outcome.set_exception(error)

        if not _call_on(loop, lambda: tasks.append(loop.create_task(work()))):
            return False
        while (left := self._deadline - time.monotonic()) > 0 and loop.is_running():
            if concurrent.futures.wait([self._outcome], min(left, _POLL)).done:
                return True
        if self._outcome.done():
            return True
        if claim.acquire(blocking=False):
            if left > 0:
                return False
            if inspect.iscoroutine(self._awaitable):
                self._awaitable.close()
        _call_on(loop, lambda: tasks[0].cancel())
        if left > 0:
            raise OriginError("the loader's event loop stopped")
        raise OriginTimeout.after(self._origin.name, self._origin.timeout)

    def result(self) -> Any:
        if not self._outcome.done():
            raise OriginError("the loader's event loop stopped")
        return self._outcome.result()


def _call_on(loop: asyncio.AbstractEventLoop, callback: Any) -> bool:
    try:
        loop.call_soon_threadsafe(callback)  # with a copy of this thread's context variables
    except RuntimeError:  # closed
        return False
    return True
