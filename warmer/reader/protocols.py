"""How a cached function looks to a type checker."""

from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from warmer.reader.result import Result

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Cached(Protocol[P, R_co]):
    name: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def lookup(self, *args: P.args, **kwargs: P.kwargs) -> Result[R_co]: ...

    def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> bool: ...

    def clear(self) -> bool: ...

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...

    @overload
    def __get__(self: "Cached[Concatenate[Any, Q], R]", instance: object, owner: type) -> "Cached[Q, R]": ...


class AsyncCached(Protocol[P, R_co]):
    name: str

    async def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    async def lookup(self, *args: P.args, **kwargs: P.kwargs) -> Result[R_co]: ...

    async def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> bool: ...

    async def clear(self) -> bool: ...

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...

    @overload
    def __get__(
        self: "AsyncCached[Concatenate[Any, Q], R]", instance: object, owner: type
    ) -> "AsyncCached[Q, R]": ...


class Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncCached[P, R]: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, function: Callable[P, R], /) -> Cached[P, R]: ...
