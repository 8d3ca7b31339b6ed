"""How a cached function looks to a type checker."""

# mypy: disable-error-code="overload-overlap"

from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from warmer.policy.grace import Duration
from warmer.reader.result import Result

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
T_co = TypeVar("T_co", covariant=True)


class Cached(Protocol[P, R_co]):
    name: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def lookup(self, *args: P.args, **kwargs: P.kwargs) -> Result[R_co]: ...

    def refresh(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    @overload
    def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> bool: ...

    # No annotation can add keywords to the function's own parameters.
    @overload
    def invalidate(self, *args: Any, soft: bool, **kwargs: Any) -> bool: ...

    @overload
    def invalidate(self, *args: Any, within: Duration | None, **kwargs: Any) -> bool: ...

    def clear(self, *, soft: bool = False, within: Duration | None = None) -> bool: ...


class AsyncCached(Protocol[P, R_co]):
    name: str

    async def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    async def lookup(self, *args: P.args, **kwargs: P.kwargs) -> Result[R_co]: ...

    async def refresh(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    @overload
    async def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> bool: ...

    # No annotation can add keywords to the function's own parameters.
    @overload
    async def invalidate(self, *args: Any, soft: bool, **kwargs: Any) -> bool: ...

    @overload
    async def invalidate(self, *args: Any, within: Duration | None, **kwargs: Any) -> bool: ...

    async def clear(self, *, soft: bool = False, within: Duration | None = None) -> bool: ...


class Method(Protocol[T_co, R_co]):
    """The first type when read from the class, and the second from an instance."""

    @overload
    def __get__(self, instance: None, owner: type) -> T_co: ...

    @overload
    def __get__(self, instance: object, owner: type) -> R_co: ...


# As at run time, the name of its first parameter tells a method from a function.
class _TakesSelf(Protocol[P, R_co]):
    def __call__(_, self: Any, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class _TakesCls(Protocol[P, R_co]):
    def __call__(_, cls: type[Any], *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class _TakesAnyName(Protocol[P, R_co]):
    """A function of `*args, **kwargs`, which would pass for a method too."""

    def __call__(_, any_name: Any, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


_Async = Coroutine[Any, Any, R]


class Decorator(Protocol):
    @overload
    def __call__(self, function: _TakesAnyName[P, _Async[R]], /) -> AsyncCached[P, R]: ...

    @overload
    def __call__(self, function: _TakesAnyName[P, R], /) -> Cached[P, R]: ...

    @overload
    def __call__(
        self, function: _TakesSelf[P, _Async[R]], /
    ) -> Method[AsyncCached[Concatenate[Any, P], R], AsyncCached[P, R]]: ...

    @overload
    def __call__(
        self, function: _TakesSelf[P, R], /
    ) -> Method[Cached[Concatenate[Any, P], R], Cached[P, R]]: ...

    @overload
    def __call__(self, function: _TakesCls[P, _Async[R]], /) -> AsyncCached[P, R]: ...

    @overload
    def __call__(self, function: _TakesCls[P, R], /) -> Cached[P, R]: ...

    @overload
    def __call__(self, function: Callable[P, _Async[R]], /) -> AsyncCached[P, R]: ...

    @overload
    def __call__(self, function: Callable[P, R], /) -> Cached[P, R]: ...
