"""What goes into an origin call, and what may come out of it besides a value."""

import enum
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Final, Protocol

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


@dataclass(frozen=True)
class Call:
    as_of: float
    etag: str | None = None  # of the value at hand
    loop: "AbstractEventLoop | None" = None  # the caller's, for async loaders
    restart: bool = False  # if `loop` ends first, call the loader again on the background loop


@dataclass(frozen=True)
class Tagged:
    """A value with the ETag that revalidates it."""

    value: Any
    etag: str


class NotModified(enum.Enum):
    """The type of `NOT_MODIFIED`."""

    NOT_MODIFIED = "not modified"


NOT_MODIFIED: Final = NotModified.NOT_MODIFIED
"""The value that goes with `Call.etag` is still current."""


class Adapter(Protocol):
    """One cache's loader, ready to be called."""

    def load(self, keys: Sequence[Any], call: Call) -> list[Any]: ...

    def check(self) -> None: ...


@dataclass(frozen=True)
class LoadContext:
    """`as_of` is the moment that the value should be true of; `cache` is empty outside a load."""

    as_of: datetime
    cache: str = ""


_current: ContextVar[LoadContext | None] = ContextVar("warmer_load", default=None)


def context() -> LoadContext:
    """Tells a loader what it is loading for. Outside a load, `as_of` is now."""
    return _current.get() or LoadContext(datetime.now(UTC))


@contextmanager
def loading(cache: str, as_of: float) -> Iterator[None]:
    token = _current.set(LoadContext(datetime.fromtimestamp(as_of, UTC), cache))
    try:
        yield
    finally:
        _current.reset(token)
