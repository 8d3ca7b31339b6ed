"""What goes into an origin call, and what may come out of it besides a value."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, NamedTuple, Protocol

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Bind = Callable[[Sequence[Any]], Callable[[], Any]]
"""Gives a cached function, ready to be called for some keys, with arguments that the keys do not hold."""


@dataclass(frozen=True)
class Call:
    as_of: float
    etag: str | None = None  # of the value at hand
    loop: "AbstractEventLoop | None" = None  # the reader's, for async loaders
    restart: bool = False  # if `loop` ends first, call the loader again on the background loop
    bind: Bind | None = None
    flask_app: Any = None  # the reader's
    # Gets a Python loader's values while its sessions are still open, since they may load lazily.
    then: Callable[[list[Any]], object] | None = None
    # Waits for the budget of one more request, and starts the timeout again. Raises Unavailable.
    spend: Callable[[], None] | None = None
    may_defer: bool = False  # the caller takes `ALONE` for an answer


class Meter(Protocol):
    """Pays for the further requests of one call. Both ways wait for budget, and raise Unavailable."""

    deadline: float  # on the monotonic clock, to which spending has put off the call's timeout

    def spend(self) -> None: ...

    async def spend_async(self) -> None: ...


class Invocation(NamedTuple):
    """A Python loader's call. `values` turns its result into one value for each key."""

    function: Callable[[], Any]
    values: Callable[[Any], list[Any]]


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


class Alone(enum.Enum):
    """The type of `ALONE`."""

    ALONE = "alone"


ALONE: Final = Alone.ALONE
"""This key needs a call of its own."""


class Adapter(Protocol):
    """One cache's loader, ready to be called."""

    def load(self, keys: Sequence[Any], call: Call) -> list[Any]: ...

    def check(self) -> None: ...
