"""What happens inside one load, and `warmer.context()`, which is a loader's view of that."""

import math
from collections.abc import Collection
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Self

from warmer.config import parse_duration
from warmer.errors import Unavailable
from warmer.origins.failures import causes

_current: ContextVar["Scope | None"] = ContextVar("warmer_scope", default=None)
_MOST_ERRORS = 100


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
    ) -> None:
        self.cache = cache
        self.as_of = as_of
        self.lifetime = math.inf  # that the loader asked for
        self.read_stale = False
        self.read_default = False
        self._parent = parent
        self._texts = texts
        self._origin = origin
        self._nested_errors: list[BaseException] = []
        self._token: Token[Scope | None] | None = None

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        token, self._token = self._token, None
        assert token
        _current.reset(token)

    def holds_slot_of(self, origin: str) -> bool:
        return any(scope._origin == origin for scope in self._chain())

    def is_loading(self, cache: str, text: str) -> bool:
        return any(scope.cache == cache and text in scope._texts for scope in self._chain())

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
            scope = scope._parent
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

    def expires_in(self, duration: str | float | timedelta) -> None:
        """Let the value being loaded expire sooner than its ttl. Outside a load, this does nothing."""
        if isinstance(duration, timedelta):
            duration = duration.total_seconds()
        seconds = parse_duration(duration) if isinstance(duration, str) else float(duration)
        if math.isnan(seconds):
            raise ValueError("expires_in takes a duration, such as 30 or '30s', not nan")
        if self._scope:
            self._scope.lifetime = min(self._scope.lifetime, max(0.0, seconds))


def context() -> LoadContext:
    """Tells a loader what it is loading for. Outside a load, `as_of` is now."""
    if scope := current_scope():
        return LoadContext(datetime.fromtimestamp(scope.as_of, UTC), scope.cache, scope)
    return LoadContext(datetime.now(UTC))
