"""`Reader` and `AsyncReader`: an app's way to a schedule's caches."""

import inspect
import os
import weakref
from collections.abc import Callable, Collection
from datetime import timedelta
from functools import partial
from typing import Any, Self, TypeVar, cast, overload

from warmer import transactions
from warmer.config import CacheSettings, Schedule, build_schedule, load_schedule
from warmer.errors import Fault, ScheduleError
from warmer.loading import catalog
from warmer.policy.dependencies import of_user
from warmer.policy.grace import Duration, Grace, grace_of
from warmer.reader import decorator, drivers, repeats
from warmer.reader.async_cache import AsyncCache
from warmer.reader.cache import Cache
from warmer.reader.cache_reader import CacheReader
from warmer.reader.definition import Definition, Options, default_name, is_redefinition
from warmer.reader.function import CachedFunction
from warmer.reader.handle import Handle
from warmer.reader.protocols import Decorator
from warmer.reader.runtime import ReaderRuntime
from warmer.reader.runtimes import runtimes
from warmer.store.changes import Change

T = TypeVar("T")
H = TypeVar("H", bound=Handle)

everywhere: "weakref.WeakSet[BaseReader]" = weakref.WeakSet()


class BaseReader:
    """Its handles keep it alive. The runtime's threads do not, so they end with the last handle."""

    def __init__(self, schedule: str | os.PathLike[str] | Schedule | None = None, /, **settings: Any) -> None:
        """Read a schedule's file or folder (default `$WARMER_SCHEDULE`, then `./schedules`).

        Without a file, give its top-level settings as keywords: `Reader(redis="redis://...")`.
        Nothing connects before the first read.
        """
        if settings and schedule is not None:
            raise TypeError("give either a schedule or settings, not both")
        if not isinstance(schedule, Schedule):
            schedule = build_schedule(settings) if settings else load_schedule(schedule)
        self.schedule = schedule
        self._user = object()
        self._attached: ReaderRuntime | None = None
        self._handles: dict[tuple[str, Any], Any] = {}
        self._functions: dict[str, Definition] = {}
        weakref.finalize(self, runtimes.detach_later, self._user).atexit = False
        everywhere.add(self)
        transactions.install()  # now, so that it sees the transactions that calls will be made in

    def cached(
        self,
        *,
        ttl: str | float | timedelta,
        name: str | None = None,
        ignore: Collection[str] = (),
        key_by: Callable[..., Any] | None = None,
        background: bool | None = None,
        **settings: Any,
    ) -> Decorator:
        """Cache a sync or async function. Takes a cache's settings, as in a schedule.

        `ignore` names parameters that are no part of the key, such as `self` or a session; or `key_by`
        takes the function's arguments and returns the key. The function runs in its caller, unless
        `background`, `keep` or `on_miss` moves it to warmer's threads and workers.
        """
        options = Options(ignore, key_by, background, {"ttl": ttl, **settings})

        def decorate(function: Callable[..., Any]) -> Any:
            if not hasattr(function, "__qualname__"):
                kind = type(function).__name__
                remedy = f"put @{kind} above it" if "property" in kind else "wrap it in a def"
                raise TypeError(f"@cached takes a function, not a {kind}; {remedy}")
            transactions.install()
            definition = Definition(self.schedule, function, name or default_name(function), options)
            self._declare(definition, named=bool(name))
            return decorator.wrap(CachedFunction(self, definition))

        return cast(Decorator, decorate)

    def stats(self) -> dict[str, dict[str, int]]:
        """This process's reads of each cache: by source, and those stale, unavailable or unreadable."""
        totals: dict[str, dict[str, int]] = {}
        for upkeep in self._attached.upkeeps() if self._attached and self._attached.usable else ():
            if self._user in upkeep.users:
                upkeep.collect()
                counts = totals.setdefault(upkeep.cache.name, {})
                for name in (*upkeep.cache.tally, "unreadable"):
                    counts[name] = counts.get(name, 0) + upkeep.totals[name]
        return totals

    def _runtime(self) -> ReaderRuntime:
        """May block, the first time in a process."""
        if (runtime := self._attached) is None or not runtime.usable:
            runtime = self._attached = runtimes.attach(self._user, self.schedule)
        return runtime

    async def _runtime_async(self) -> ReaderRuntime:
        runtime = self._attached
        return runtime if runtime and runtime.usable else await drivers.first_use(self._runtime)

    def _invalidate(self, change: Change) -> bool:
        repeats.at_commit(self._runtime, change, may_block=True)
        return self._runtime().invalidate(change)

    async def _invalidate_async(self, change: Change) -> bool:
        repeats.at_commit(self._runtime, change, may_block=False)
        runtime = await self._runtime_async()
        return await drivers.errand(runtime.errands, partial(runtime.invalidate, change))

    def _open(self, settings: CacheSettings, type: Any) -> CacheReader:
        return self._runtime().open(self._user, self.schedule, settings, type)

    def _close(self) -> None:
        self._attached = None
        runtimes.detach(self._user)

    def _handle(self, kind: type[H], name: str, type: Any) -> H:
        if (handle := self._handles.get((name, type))) is None:
            function = self._functions.get(name)
            settings = function.settings() if function else catalog.find_cache(self.schedule, name)
            handle = self._handles.setdefault((name, type), kind(self, settings, type))
        return cast(H, handle)

    def _declare(self, definition: Definition, named: bool) -> None:
        name, other = definition.name, self._functions.get(definition.name)
        if inspect.ismethod(definition.function) and not (named or other):
            # Another reader of the namespace may have the same method of another object.
            peers = (each for each in list(everywhere) if each.schedule.namespace == self.schedule.namespace)
            others = (
                each._functions.get(name) for each in peers if each.schedule.redis == self.schedule.redis
            )
            other = next((each for each in others if each and each.function != definition.function), None)
        if name in self.schedule.caches or (
            other and not is_redefinition(other.function, definition.function)
        ):
            raise ScheduleError(
                [Fault(f"@cached({name})", "another cache has this name", "choose one with name=")]
            )
        self._functions[name] = definition
        catalog.declare(self.schedule.namespace, name, definition)


class Reader(BaseReader):
    """Safe across threads and forks. Make one for the process, at import if you like."""

    @overload
    def cache(self, name: str, *, type: type[T]) -> Cache[T]: ...

    @overload
    def cache(self, name: str, *, type: Any = None) -> Cache[Any]: ...

    def cache(self, name: str, *, type: Any = None) -> Cache[Any]:
        """The cache of this name. With `type`, its values are read as that type."""
        return self._handle(Cache, name, type)

    def invalidate_tag(self, *tags: str, soft: bool = False, within: Duration | None = None) -> bool:
        """Invalidate every value that has one of these tags, in all caches."""
        return self._invalidate(_tagged(tags, grace_of(soft, within)))

    def trigger(self, event: str) -> bool:
        """Have the workers run an event now. False if Redis did not take the request."""
        found = catalog.find_event(self.schedule, event)
        return self._runtime().store.trigger(found)

    def close(self) -> None:
        """Stop the threads and connections that no other reader shares. A later read starts them again."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncReader(BaseReader):
    """`Reader`, with `await`. It may be used from any number of event loops."""

    @overload
    def cache(self, name: str, *, type: type[T]) -> AsyncCache[T]: ...

    @overload
    def cache(self, name: str, *, type: Any = None) -> AsyncCache[Any]: ...

    def cache(self, name: str, *, type: Any = None) -> AsyncCache[Any]:
        return self._handle(AsyncCache, name, type)

    async def invalidate_tag(self, *tags: str, soft: bool = False, within: Duration | None = None) -> bool:
        return await self._invalidate_async(_tagged(tags, grace_of(soft, within)))

    async def trigger(self, event: str) -> bool:
        found, runtime = catalog.find_event(self.schedule, event), await self._runtime_async()
        return await drivers.errand(runtime.errands, partial(runtime.store.trigger, found))

    async def aclose(self) -> None:
        await drivers.first_use(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _tagged(tags: tuple[str, ...], grace: Grace | None) -> Change:
    for tag in tags:
        if not isinstance(tag, str):
            raise TypeError(f"a tag is a string such as 'tenant:7', not {type(tag).__name__}")
    return Change("tagged", "", [of_user(tag) for tag in tags], grace)
