"""What happens inside one load, and `warmer.context()`, which is a loader's view of that."""

import math
from collections.abc import Collection
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self

from warmer.config import parse_duration
from warmer.config.settings import EventId
from warmer.errors import Unavailable
from warmer.origins.calls import Meter
from warmer.origins.failures import causes
from warmer.policy.dependencies import OWN_SHARD, Inputs, of_user
from warmer.policy.grace import Mark, strictest

_current: ContextVar["Scope | None"] = ContextVar("warmer_scope", default=None)
_MOST_ERRORS = 100
_EVERY_KEY: Any = object()

open_scopes: set["Scope"] = set()
"""Of all threads. While it is empty, a hit need not ask whether it is inside a load."""


class Occasion(NamedTuple):
    """What an event asks of the values that its loads read."""

    loaded_after: float
    reloads: frozenset[str]  # the caches whose values must be that new
    stages: frozenset[str]  # those that it cuts over
    cutover: float | None = None  # for which this load stages


class Scope:
    """Open while a loader runs. The cached reads that the loader makes report to it.

    `parent` is the load that waits for this one, and `origin` the origin whose slot this one holds.
    """

    def __init__(
        self,
        cache: str,
        as_of: float,
        parent: "Scope | None",
        texts: Collection[str] = (),
        origin: str | None = None,
        began: float = 0.0,
    ) -> None:
        self.cache = cache
        self.as_of = as_of
        self.lifetime = math.inf  # that the loader asked for
        self.ends_at = math.inf  # when an input is known to change
        self.mark: Mark | None = None  # of the outdated inputs
        self.occasion: Occasion | None = None
        self.event_id: EventId | None = None
        self.meter: Meter | None = None  # None: the load has no budget
        self.lender: Scope | None = None  # the load whose slot it has borrowed
        self.has_lent = False
        self.inputs = Inputs(len(texts))
        self.inputs_by_key: dict[Any, Inputs] = {}
        self.read_stale = False
        self.read_default = False
        self._began = began
        self.parent = parent
        self.texts = texts
        self.origin = origin
        self._nested_errors: list[BaseException] = []
        self._token: Token[Scope | None] | None = None

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        open_scopes.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        token, self._token = self._token, None
        assert token
        self.meter = None  # for a task that outlives the load
        open_scopes.discard(self)
        _current.reset(token)

    @property
    def is_open(self) -> bool:
        return self._token is not None

    @property
    def holds_slot(self) -> bool:
        return self.is_open and self.origin is not None

    def depend_on(self, tag: str, key: Any) -> None:
        inputs = self.inputs if key is _EVERY_KEY else self.inputs_by_key.setdefault(key, Inputs(1))
        inputs.add(OWN_SHARD, of_user(tag), self._began)

    def report_to_parent(self) -> None:
        """For a load that stores nothing, so that no entry tells the waiting load what it was built on."""
        if parent := self.parent:
            for inputs in (self.inputs, *self.inputs_by_key.values()):
                parent.inputs.include(inputs)
            parent.ends_at = min(parent.ends_at, self.ends_at)
            parent.mark = strictest([parent.mark, self.mark])
            parent.read_stale |= self.read_stale
            parent.read_default |= self.read_default

    def is_only_for(self, cache: str, text: str) -> bool:
        return self.cache == cache and len(self.texts) == 1 and text in self.texts

    def is_loading(self, cache: str, text: str) -> bool:
        return any(scope.cache == cache and text in scope.texts for scope in self._chain())

    def nested_read_raised(self, error: BaseException) -> None:
        self._nested_errors = [*self._nested_errors[-_MOST_ERRORS:], error]

    def is_nested(self, error: BaseException) -> bool:
        """Whether an error began in a nested read, and has been counted there."""
        return any(
            isinstance(each, Unavailable)
            or any(nested is each or nested is each.__context__ for nested in self._nested_errors)
            for each in causes(error)
        )

    def _chain(self) -> list["Scope"]:
        chain: list[Scope] = []
        scope: Scope | None = self
        while scope and scope._token:
            chain.append(scope)
            scope = scope.parent
        return chain


def current_scope() -> Scope | None:
    """None outside a load, and in a task that has outlived the load that started it."""
    scope = _current.get()
    return scope if scope and scope._token else None


@dataclass(frozen=True)
class LoadContext:
    """`as_of` is the moment that the value should be true of; `cache` is empty outside a load."""

    as_of: datetime
    cache: str = ""
    _scope: Scope | None = field(default=None, repr=False, compare=False)

    @property
    def event_id(self) -> EventId | None:
        """In a key set of an event with `from`, the `id` of the row; elsewhere None."""
        return self._scope.event_id if self._scope else None

    def expires_in(self, duration: str | float | timedelta) -> None:
        """Let the value being loaded expire sooner than its ttl. Outside a load, this does nothing."""
        if isinstance(duration, timedelta):
            duration = duration.total_seconds()
        seconds = parse_duration(duration) if isinstance(duration, str) else float(duration)
        if math.isnan(seconds):
            raise ValueError("expires_in takes a duration, such as 30 or '30s', not nan")
        if self._scope:
            self._scope.lifetime = min(self._scope.lifetime, max(0.0, seconds))

    def depends_on(self, *tags: str, key: Any = _EVERY_KEY) -> None:
        """Invalidate the value being loaded whenever one of these tags is. Outside a load, this does nothing.

        In a batch the tags count for every value, or with `key`, for that one's.
        """
        for tag in tags:
            if not isinstance(tag, str):
                raise TypeError(f"a tag is a string such as 'brand:7', not {type(tag).__name__}")
            tag.encode()  # a lone surrogate fails here, rather than when the value is stored
            if self._scope:
                self._scope.depend_on(str.__str__(tag), key)

    def spend(self) -> None:
        """Wait for the origin's budget to allow one more request, and start the load's timeout again.

        The load itself has paid for the first. Raises Unavailable. Without a budget, this does nothing.
        """
        if meter := self._scope and self._scope.meter:
            meter.spend()

    async def spend_async(self) -> None:
        """`spend`, without holding up the event loop."""
        if meter := self._scope and self._scope.meter:
            await meter.spend_async()


def context() -> LoadContext:
    """Tells a loader what it is loading for. Outside a load, `as_of` is now."""
    if scope := current_scope():
        return LoadContext(datetime.fromtimestamp(scope.as_of, UTC), scope.cache, scope)
    return LoadContext(datetime.now(UTC))
