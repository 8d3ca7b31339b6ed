"""`@reader.cached`: a function as a cache. Its parameters are the key, its return annotation the type."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from time import monotonic
from types import MethodType
from typing import Any, cast

from warmer.config import CacheSettings, build_cache
from warmer.errors import Fault, InvalidKey, ScheduleError
from warmer.keys import Key, SignatureKeys
from warmer.loading import catalog
from warmer.reader import drivers
from warmer.reader.host import Host, View
from warmer.reader.read import Read
from warmer.reader.result import Result
from warmer.reader.signature import Parameters


class Function:
    """What the wrappers of a sync and of an async function share."""

    def __init__(
        self,
        host: Host,
        function: Callable[..., Any],
        name: str,
        ignore: Collection[str],
        options: Mapping[str, Any],
    ) -> None:
        self.name = name
        self.binding: type | None = (
            type(function) if isinstance(function, classmethod | staticmethod) else None
        )
        self.function = function = cast(Any, function).__func__ if self.binding else function
        self._host = host
        self._options = options
        self._place = f"@cached({name})"
        self.parameters = Parameters(function, [ignore] if isinstance(ignore, str) else ignore, self._place)
        cache = self._build(options)  # so that a bad option fails at import
        by_workers = cache.keep.hot or cache.keep.declared or cache.on_miss == "background"
        if by_workers and (missing := self.parameters.needs_caller()):
            problem = f"workers cannot load it, having no value for the ignored parameter {missing[0]!r}"
            raise ScheduleError(
                [Fault(self._place, problem, "give it a default, or leave out keep= and on_miss=")]
            )
        if inspect.iscoroutinefunction(options.get("fallback")) and not inspect.iscoroutinefunction(function):
            problem = "a sync function cannot await its async fallback"
            raise ScheduleError([Fault(self._place, problem, "make both async, or neither")])
        self._settings: list[CacheSettings] = []
        self.view = View(host, self.settings)
        catalog.declare(host.schedule.namespace, name, self.settings)

    def settings(self) -> CacheSettings:
        """Built on first use, when the classes that the annotations name exist."""
        if not self._settings:
            cache = self._build(self._options)
            if cache.type is None and cache.codec is None:
                cache = replace(cache, type=self.parameters.result_type())
            self._settings.append(cache)
        return self._settings[0]

    def key(self, alias: tuple[Any, ...]) -> tuple[str, Key]:
        schema = self.settings().key
        assert isinstance(schema, SignatureKeys)
        try:
            key = schema.from_arguments(alias[: len(self.parameters.names)])
            return schema.text(key), key
        except InvalidKey as error:
            raise InvalidKey(f"{self.name}: {error}") from None

    @contextlib.contextmanager
    def reading(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[tuple[str, Key]]:
        parameters = self.parameters
        alias = parameters.alias(*args, **kwargs)
        text, key = self.key(alias)
        token = parameters.caller.set(parameters.extras(*args, **kwargs))
        try:
            yield text, key
        finally:
            parameters.caller.reset(token)
        if parameters.is_plain(alias, self.settings().key.types):
            self.view.local.alias(text, alias)

    def texts(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
        return [self.key(self.parameters.alias(*args, **kwargs))[0]]

    def _build(self, options: Mapping[str, Any]) -> CacheSettings:
        schedule, parameters = self._host.schedule, self.parameters
        return build_cache(schedule, self.name, parameters.call, parameters.keys(schedule.timezone), options)


def _blocking(cached: Function) -> Callable[..., Any]:
    view, alias = cached.view, cached.parameters.alias
    find, touch = view.local.fast.get, view.local.touched.append

    def read(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Read, str]:
        with cached.reading(args, kwargs) as (text, key):
            return drivers.read(view.open()[1], {text: key}), text

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            item = find(alias(*args, **kwargs))
        except TypeError:
            item = None
        if item is not None and monotonic() < item.until:
            reads = item.reads
            item.reads = reads + 1
            if not reads:
                touch(item)
            return item.copy()
        reading, text = read(args, kwargs)
        return reading.values.get(text)

    def lookup(*args: Any, **kwargs: Any) -> Result[Any]:
        reading, text = read(args, kwargs)
        return reading.result(text)

    def invalidate(*args: Any, **kwargs: Any) -> bool:
        return view.open()[0].invalidate(cached.name, cached.texts(args, kwargs), False)

    def clear() -> bool:
        return view.open()[0].clear(cached.name)

    return _dress(cached, call, lookup=lookup, invalidate=invalidate, clear=clear)


def _awaitable(cached: Function) -> Callable[..., Any]:
    view, alias = cached.view, cached.parameters.alias
    find, touch = view.local.fast.get, view.local.touched.append

    async def read(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Read, str]:
        with cached.reading(args, kwargs) as (text, key):
            return await drivers.read_async(*await drivers.open_async(view), {text: key}), text

    async def call(*args: Any, **kwargs: Any) -> Any:
        try:
            item = find(alias(*args, **kwargs))
        except TypeError:
            item = None
        if item is not None and monotonic() < item.until:
            reads = item.reads
            item.reads = reads + 1
            if not reads:
                touch(item)
            return item.copy()
        reading, text = await read(args, kwargs)
        return reading.values.get(text)

    async def lookup(*args: Any, **kwargs: Any) -> Result[Any]:
        reading, text = await read(args, kwargs)
        return reading.result(text)

    async def invalidate(*args: Any, **kwargs: Any) -> bool:
        texts = cached.texts(args, kwargs)
        session, _ = await drivers.open_async(view)
        return await drivers.errand(session.errands, lambda: session.invalidate(cached.name, texts, False))

    async def clear() -> bool:
        session, _ = await drivers.open_async(view)
        return await drivers.errand(session.errands, lambda: session.clear(cached.name))

    return _dress(cached, call, lookup=lookup, invalidate=invalidate, clear=clear)


def _dress(cached: Function, call: Callable[..., Any], **methods: Callable[..., Any]) -> Callable[..., Any]:
    functools.update_wrapper(call, cached.function)
    vars(call).update(methods, name=cached.name)
    return call


class _Method:
    """Binds `lookup` and `invalidate` as well, so that they take the arguments that the call does."""

    def __init__(self, call: Any, to_class: bool) -> None:
        self._call = call
        self._to_class = to_class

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
            lookup=functools.partial(call.lookup, instance),
            invalidate=functools.partial(call.invalidate, instance),
        )
        return bound

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """For outer decorators that do not bind it: `property`, and from Python 3.13 `classmethod`."""
        return self._call(*args, **kwargs)


def wrap(cached: Function) -> Any:
    call = (_awaitable if inspect.iscoroutinefunction(cached.function) else _blocking)(cached)
    if cached.binding is staticmethod:
        return staticmethod(call)
    to_class = cached.binding is classmethod
    return _Method(call, to_class) if to_class or cached.parameters.is_method else call
