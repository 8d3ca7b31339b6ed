"""Something to wait for, on a thread or on an event loop."""

import contextlib
import threading
from collections.abc import Callable


class Signal:
    """A waiter adds its waker and then looks at `is_set`, so that it cannot miss the moment."""

    def __init__(self) -> None:
        self.is_set = False
        self.wakers: set[Callable[[], object]] = set()

    def set(self) -> None:
        self.is_set = True
        for wake in list(self.wakers):
            wake()

    def wait(self, timeout: float | None = None) -> bool:
        woken = threading.Event()
        self.wakers.add(wake := woken.set)
        try:
            if not self.is_set:
                woken.wait(timeout)
        finally:
            self.wakers.discard(wake)
        return self.is_set

    async def wait_async(self, timeout: float) -> bool:
        import asyncio

        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(woken.set)

        self.wakers.add(wake)
        timer = loop.call_later(timeout, woken.set)
        try:
            if not self.is_set:
                await woken.wait()
        finally:
            timer.cancel()
            self.wakers.discard(wake)
        return self.is_set
