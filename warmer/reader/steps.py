"""The things that a read may have to wait for.

The logic of a miss is written once, as a generator that yields these. The sync and async drivers carry
them out, and send back the result or throw in the exception.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from warmer.loading.signals import Signal
from warmer.origins import Meter


class Blocking(NamedTuple):
    """Work that talks to Redis. An event loop hands it to a thread, which finishes it come what may."""

    work: Callable[[], Any]


class Wait(NamedTuple):
    signal: Signal
    timeout: float


class Invoke(NamedTuple):
    """A cached function's call. `timeout` is for an async one, and `meter` may put it off."""

    function: Callable[[], Any]
    is_async: bool
    timeout: float | None
    meter: Meter | None


Steps = Generator[Blocking | Wait | Invoke, Any, None]
