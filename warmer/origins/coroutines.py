"""Runs async loaders for the synchronous load path."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from warmer import threads
from warmer.config.settings import OriginSettings
from warmer.origins import waits
from warmer.origins.failures import OriginError, OriginTimeout
from warmer.origins.scope import current_scope

_POLL = 0.05  # a loop that stops tells nobody

# An async loader that makes a sync read blocks its loop; running the inner loader there would deadlock.
# These are the loops above a load that is called inline. `waits` knows of those that wait for a thread.
_blocked: ContextVar[tuple[object, ...]] = ContextVar("warmer_blocked_loops", default=())


class LoopEnded(OriginError):
    """The loop gave the loader up, which says nothing about the origin."""


class BackgroundLoop:
    """One loop for the life of the process, so that loaders can keep clients that are bound to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._closed = False

    def run(
        self,
        awaitable: Awaitable[Any],
        origin: OriginSettings,
        loop: asyncio.AbstractEventLoop | None = None,
        again: Callable[[], Awaitable[Any]] | None = None,
    ) -> Any:
        """Waits for `awaitable`, on `loop` if that runs, and cancels it at the origin's timeout.

        A loop that lives for one call, as `asyncio.run`'s does, ends with loads unfinished. As failures
        they would open the breaker of a healthy origin, so `again` starts the work afresh on this loop.
        So it does when the loop is blocked by a read that waits for this very load.
        """
        deadline = time.monotonic() + origin.timeout
        try:
            return self._finish(_Job(awaitable, origin, deadline), loop)
        except LoopEnded:
            if again is None or self._closed:
                raise
        return self._finish(_Job(again(), origin, deadline), None)

    def _finish(self, job: "_Job", loop: asyncio.AbstractEventLoop | None) -> Any:
        token = _blocked.set((*_blocked.get(), asyncio._get_running_loop()))
        try:
            if not ((loop and job.run_on(loop)) or job.run_on(self._start())):
                with contextlib.closing(BackgroundLoop()) as spare:
                    job.run_on(spare._start())
            return job.result()
        finally:
            _blocked.reset(token)

    def close(self) -> None:
        with self._lock:
            running, self._running, self._closed = self._running, None, True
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
                thread = threads.start("async", lambda: _serve(loop))
                started.wait()
                self._running = loop, thread
            return self._running[0]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # cancels what is left at the end
        runner.get_loop().run_forever()


class _Job:
    """An awaitable that starts on at most one of the loops that it is offered to."""

    def __init__(self, awaitable: Awaitable[Any], origin: OriginSettings, deadline: float) -> None:
        self._awaitable = awaitable
        self._origin = origin
        self._deadline = deadline
        self._scope = scope = current_scope()
        self._meter = scope.meter if scope else None
        self._outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def run_on(self, loop: asyncio.AbstractEventLoop) -> bool:
        """Waits for the outcome. False if the loop stood still before it began the job."""
        claim = threading.Lock()  # taken by the loop to begin, or by this thread to withdraw
        tasks: list[asyncio.Task[None]] = []

        async def work() -> None:
            if claim.acquire(blocking=False):
                try:
                    self._outcome.set_result(await self._awaitable)
                except asyncio.CancelledError:
                    # If nobody cancelled the task, the loader raised this by itself.
                    task = asyncio.current_task()
                    kind = LoopEnded if task and task.cancelling() else OriginError
                    self._outcome.set_exception(kind("the loader was cancelled on its event loop"))
                    raise
                except BaseException as error:
                    self._outcome.set_exception(error)

        def begin() -> None:
            tasks.append(loop.create_task(work()))
            # A loop that is shutting down takes the task and drops it. That is handled, so spare the log.
            tasks[0]._log_destroy_pending = False  # type: ignore[attr-defined]

        if not (self._may_run_on(loop) and _call_on(loop, begin)):
            return False
        while (left := self._time_left()) > 0 and self._may_run_on(loop):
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
            raise LoopEnded("the loader's event loop stopped")
        raise OriginTimeout.after(self._origin.name, self._origin.timeout)

    def result(self) -> Any:
        if not self._outcome.done():
            raise OriginError("the loader's event loop stopped")
        return self._outcome.result()

    def _may_run_on(self, loop: asyncio.AbstractEventLoop) -> bool:
        blocked = loop in _blocked.get() or (self._scope and waits.is_blocked_for(loop, self._scope))
        return loop.is_running() and not blocked

    def _time_left(self) -> float:
        return max(self._deadline, self._meter.deadline if self._meter else 0.0) - time.monotonic()


def _call_on(loop: asyncio.AbstractEventLoop, callback: Any) -> bool:
    try:
        loop.call_soon_threadsafe(callback)  # with a copy of this thread's context variables
    except RuntimeError:  # closed
        return False
    return True
