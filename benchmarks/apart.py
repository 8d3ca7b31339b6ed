"""Readers in processes of their own, which all begin at one moment."""

import contextlib
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

_PATIENCE = 120.0
_NOTICE = 0.2

_ready: Any = None
_start: Any = None


def await_start() -> float:
    """For a reader that is ready. Returns the agreed moment, which is still a little way off."""
    _ready.wait(_PATIENCE)
    return float(_start.value)


@contextlib.contextmanager
def apart(*readers: Callable[[], Any]) -> Iterator[tuple[float, list[Future[Any]]]]:
    """Each reader must call `await_start`. Gives that moment, and their results."""
    context = multiprocessing.get_context("spawn")
    start = context.Value("d")
    ready = context.Barrier(len(readers) + 1)
    with ProcessPoolExecutor(len(readers), context, _share, (ready, start)) as pool:
        results = [pool.submit(reader) for reader in readers]
        try:
            while ready.n_waiting < len(readers):
                for ended in filter(Future.done, results):
                    ended.result()
                time.sleep(0.02)
            start.value = time.time() + _NOTICE
            ready.wait(_PATIENCE)
        except BaseException:
            ready.abort()
            raise
        yield start.value, results


def _share(ready: Any, start: Any) -> None:
    global _ready, _start
    _ready, _start = ready, start
