"""`Reader` and `AsyncReader`: an app's way to a schedule's caches."""

import os
from collections.abc import Callable, Collection
from datetime import timedelta
from functools import partial
from typing import Any, Self, TypeVar, cast, overload

from warmer.config import Schedule, build_schedule, load_schedule
from warmer.errors import Fault, ScheduleError
from warmer.loading import catalog
from warmer.reader import decorator, drivers
from warmer.reader.async_cache import AsyncCache
from warmer.reader.cache import Cache
from warmer.reader.host import Host, View
from warmer.reader.protocols import Decorator
from warmer.reader.session import Session
from warmer.reader.signature import default_name

T = TypeVar("T")


class _Base:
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
        self._host = Host(schedule)
        self._views: dict[tuple[str, Any], View] = {}
        self._functions: dict[str, decorator.Function] = {}

    def cached(
        self,
        *,
        ttl: str | float | timedelta,
        name: str | None = None,
        ignore: Collection[str] = (),
        **settings: Any,
    ) -> Decorator:
        """Cache a sync or async function. Takes a cache's settings, as in a schedule.

        `ignore` names parameters that are no part of the key, such as `self` or a client.
        """

        def decorate(function: Callable[..., Any]) -> Any:
            if not hasattr(function, "__qualname__"):
                raise TypeError(
                    f"@cached takes a function, not a {type(function).__name__}; wrap it in a def"
                )
            chosen = name or default_name(function)
            self._check_name(chosen, function)
            cached = decorator.Function(self._host, function, chosen, ignore, {"ttl": ttl, **settings})
            self._functions[chosen] = cached
            return decorator.wrap(cached)

        return cast(Decorator, decorate)

    def stats(self) -> dict[str, dict[str, int]]:
        """This process's reads of each cache: by source, and those stale, unavailable or unreadable."""
        totals: dict[str, dict[str, int]] = {}
        for upkeep in self._host.running.upkeeps if self._host.running else ():
            upkeep.collect()
            counts = totals.setdefault(upkeep.tiers.cache.name, {})
            for name in (*upkeep.tiers.tally, "unreadable"):
                counts[name] = counts.get(name, 0) + upkeep.totals[name]
        return totals

    def _view(self, name: str, type: Any) -> View:
        if (view := self._views.get((name, type))) is None:
            if name in self._functions:
                settings = self._functions[name].settings()
            else:
                settings = catalog.find_cache(self.schedule, name)
            view = self._views.setdefault((name, type), View(self._host, lambda: settings, type))
        return view

    def _check_name(self, name: str, function: Callable[..., Any]) -> None:
        other = self._functions.get(name)
        # The same name again is a reloaded module, unless it is a closure, which may differ in anything.
        reloaded = (
            other
            and default_name(other.function) == default_name(function)
            and "<" not in function.__qualname__
        )
        if name in self.schedule.caches or (other and not reloaded):
            raise ScheduleError(
                [Fault(f"@cached({name})", "another cache has this name", "choose one with name=")]
            )


class Reader(_Base):
    """Safe across threads and forks. Make one for the process, at import if you like."""

    @overload
    def cache(self, name: str, *, type: type[T]) -> Cache[T]: ...

    @overload
    def cache(self, name: str, *, type: Any = None) -> Cache[Any]: ...

    def cache(self, name: str, *, type: Any = None) -> Cache[Any]:
        """The cache of this name. With `type`, its values are read as that type."""
        return Cache(name, self._view(name, type))

    def invalidate_tag(self, *tags: str) -> bool:
        """Invalidate every value that has one of these tags, in all caches."""
        return self._host.session().invalidate_tags(_texts(tags))

    def trigger(self, event: str) -> bool:
        """Have the workers run an event now. False if Redis did not take the request."""
        found = catalog.find_event(self.schedule, event)
        return self._host.session().trigger(found)

    def close(self) -> None:
        """Stop the threads and drop the connections. A later read starts them again."""
        self._host.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncReader(_Base):
    """`Reader`, with `await`. It may be used from any number of event loops."""

    @overload
    def cache(self, name: str, *, type: type[T]) -> AsyncCache[T]: ...

    @overload
    def cache(self, name: str, *, type: Any = None) -> AsyncCache[Any]: ...

    def cache(self, name: str, *, type: Any = None) -> AsyncCache[Any]:
        return AsyncCache(name, self._view(name, type))

    async def invalidate_tag(self, *tags: str) -> bool:
        session = await self._session()
        return await drivers.errand(session.errands, partial(session.invalidate_tags, _texts(tags)))

    async def trigger(self, event: str) -> bool:
        found, session = catalog.find_event(self.schedule, event), await self._session()
        return await drivers.errand(session.errands, partial(session.trigger, found))

    async def aclose(self) -> None:
        import asyncio

        if session := self._host.running:
            session.close_async_link(asyncio.get_running_loop())
        await drivers.first_use(self._host.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _session(self) -> Session:
        return self._host.running or await drivers.first_use(self._host.session)


def _texts(tags: tuple[str, ...]) -> list[str]:
    for tag in tags:
        if not isinstance(tag, str):
            raise TypeError(f"a tag is a string such as 'tenant:7', not {type(tag).__name__}")
    return list(tags)
