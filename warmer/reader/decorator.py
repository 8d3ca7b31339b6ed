"""What `@reader.cached` returns: a sync or async function that has methods, such as `invalidate`."""

import functools
import inspect
from collections.abc import Callable, Generator
from time import monotonic
from types import MethodType
from typing import Any

from warmer.origins import current_scope, open_scopes
from warmer.policy.grace import Duration, grace_of
from warmer.reader import drivers
from warmer.reader.function import CachedFunction
from warmer.reader.result import Result

_TAKE_ARGUMENTS = ("lookup", "refresh", "invalidate")


def _blocking(cached: CachedFunction) -> Any:
    alias, find, request = cached.alias, cached.fast.get, cached.request

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            item = find(alias(*args, **kwargs))
        except TypeError:
            item = None
        if item is not None and monotonic() < item.until and not (open_scopes and current_scope()):
            reads = item.reads
            item.reads = reads + 1
            if reads == 0:
                item.touched.append(item)
            copy = item.copy  # as `item.copy()`, it would be looked up as a method at every call
            return copy()
        asked = request(args, kwargs, False)
        cache = asked.handle._open()
        return asked.value(cache, drivers.read(cache, asked.keys, asked.caller))

    def read(forced: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Result[Any]:
        asked = request(args, kwargs, False, forced)
        cache = asked.handle._open()
        reading = drivers.read(cache, asked.keys, asked.caller)
        return reading.result(asked.value(cache, reading))

    def lookup(*args: Any, **kwargs: Any) -> Result[Any]:
        return read(False, args, kwargs)

    def refresh(*args: Any, **kwargs: Any) -> Any:
        cached.handle()._drop_at_commit(request(args, kwargs, False).keys, may_block=True)
        return read(True, args, kwargs).value

    def invalidate(*args: Any, **kwargs: Any) -> bool:
        taken = [cached.handle()._invalidate("dropped", *each) for each in cached.invalidations(args, kwargs)]
        return all(taken)

    def clear(*, soft: bool = False, within: Duration | None = None) -> bool:
        return cached.handle()._invalidate("cleared", (), grace_of(soft, within))

    return _dress(cached, call, lookup=lookup, refresh=refresh, invalidate=invalidate, clear=clear)


def _awaitable(cached: CachedFunction) -> Any:
    alias, find, request = cached.alias, cached.fast.get, cached.request

    async def call(*args: Any, **kwargs: Any) -> Any:
        try:
            item = find(alias(*args, **kwargs))
        except TypeError:
            item = None
        if item is not None and monotonic() < item.until and not (open_scopes and current_scope()):
            reads = item.reads
            item.reads = reads + 1
            if reads == 0:
                item.touched.append(item)
            copy = item.copy
            return copy()
        asked = request(args, kwargs, True)
        cache = await asked.handle._open_async()
        return asked.value(cache, await drivers.read_async(cache, asked.keys, asked.caller))

    async def read(forced: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Result[Any]:
        asked = request(args, kwargs, True, forced)
        cache = await asked.handle._open_async()
        reading = await drivers.read_async(cache, asked.keys, asked.caller)
        return reading.result(asked.value(cache, reading))

    async def lookup(*args: Any, **kwargs: Any) -> Result[Any]:
        return await read(False, args, kwargs)

    async def refresh(*args: Any, **kwargs: Any) -> Any:
        cached.handle()._drop_at_commit(request(args, kwargs, True).keys, may_block=False)
        return (await read(True, args, kwargs)).value

    async def invalidate(*args: Any, **kwargs: Any) -> bool:
        asked = cached.invalidations(args, kwargs)
        return all([await cached.handle()._invalidate_async("dropped", *each) for each in asked])

    async def clear(*, soft: bool = False, within: Duration | None = None) -> bool:
        return await cached.handle()._invalidate_async("cleared", (), grace_of(soft, within))

    return _dress(cached, call, lookup=lookup, refresh=refresh, invalidate=invalidate, clear=clear)


class _Done(int):
    """An invalidation's result, for a caller that may or may not await it."""

    def __await__(self) -> Generator[None, None, bool]:
        yield from ()
        return bool(self)


def _undecided(cached: CachedFunction) -> Any:
    """For a plain wrapper of an `async def`. Its first call shows whether callers await it."""
    blocking, awaitable, chosen = _blocking(cached), _awaitable(cached), list[Any]()

    def decide(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = cached.definition.function(*args, **kwargs)
        chosen.append(awaitable if inspect.isawaitable(result) else blocking)
        if inspect.iscoroutine(result):
            result.close()
        return result

    def call(*args: Any, **kwargs: Any) -> Any:
        if not chosen and not inspect.iscoroutine(result := decide(args, kwargs)):
            return result
        return chosen[0](*args, **kwargs)

    def method(name: str) -> Callable[..., Any]:
        def either(*args: Any, **kwargs: Any) -> Any:
            if not chosen and name in ("invalidate", "clear"):
                return _Done(getattr(blocking, name)(*args, **kwargs))
            if not chosen:
                decide(args, kwargs)
            return getattr(chosen[0], name)(*args, **kwargs)

        return either

    return _dress(cached, call, **{name: method(name) for name in (*_TAKE_ARGUMENTS, "clear")})


def _dress(cached: CachedFunction, call: Callable[..., Any], **methods: Callable[..., Any]) -> Any:
    functools.update_wrapper(call, cached.definition.function)
    vars(call).update(methods, name=cached.definition.name)
    return call


class _Method:
    """Binds the function's methods as well, so that they take the arguments that the call does."""

    def __init__(self, call: Any, to_class: bool) -> None:
        self._call = call
        self._to_class = to_class
        # So that it can be used unbound, and by decorators above this one that read its name or signature.
        functools.update_wrapper(self, call)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        call = self._call
        if self._to_class:
            instance = owner or type(instance)
        elif instance is None:
            return call
        bound = functools.partial(call, instance)
        vars(bound).update(
            vars(call),
            __name__=call.__name__,
            __doc__=call.__doc__,
            # Frameworks that inspect a signature follow this, and must not see `self`.
            __wrapped__=MethodType(call.__wrapped__, instance),
            **{name: functools.partial(getattr(call, name), instance) for name in _TAKE_ARGUMENTS},
        )
        return bound

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """For outer decorators that do not bind it: `property`, and from Python 3.13 `classmethod`."""
        return self._call(*args, **kwargs)


def wrap(cached: CachedFunction) -> Any:
    definition = cached.definition
    call = (_awaitable if definition.is_async else _undecided if definition.may_be_async else _blocking)(
        cached
    )
    if definition.binding is staticmethod:
        return staticmethod(call)
    to_class = definition.binding is classmethod
    return _Method(call, to_class) if to_class or definition.parameters.receiver else call
