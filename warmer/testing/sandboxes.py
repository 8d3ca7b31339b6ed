"""The sandbox: the readers' usual runtime, with a clock, a store and an executor of its own."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

from warmer import transactions
from warmer.config import Schedule, parse_duration, suggest
from warmer.errors import UnknownCache, WarmerError
from warmer.keys import Key
from warmer.loading import catalog
from warmer.reader.readers import everywhere
from warmer.reader.runtime import ReaderRuntime
from warmer.reader.runtimes import runtimes
from warmer.store.changes import Change
from warmer.store.clock import Clock
from warmer.testing.executor import ImmediateExecutor
from warmer.testing.origins import Script, ScriptedOrigins
from warmer.testing.store import Memory, MemoryStore

_open: list["Sandbox"] = []


class Sandbox:
    """`loads` lists the cache and key of every load so far, and `triggered` the events.

    `failures` lists the exceptions that loaders raised, also those that a stale value or a default hid.
    """

    def __init__(self) -> None:
        self._script = Script()
        self._memory = Memory()
        self._clock = Clock()
        self._executor = ImmediateExecutor()
        self._runtimes: list[ReaderRuntime] = []
        self.loads: list[tuple[str, Key]] = self._script.loads
        self.failures: list[Exception] = self._script.failures
        self.triggered: list[str] = self._memory.triggered

    def advance(self, duration: str | float | timedelta) -> None:
        """Move the caches' clock ahead: `advance("1h")`."""
        if isinstance(duration, timedelta):
            duration = duration.total_seconds()
        seconds = parse_duration(duration) if isinstance(duration, str) else duration
        if not seconds >= 0:
            raise ValueError(f"the clock only moves ahead, not by {duration!r}")
        self._clock.offset += seconds
        for runtime in self._runtimes:
            for upkeep in runtime.upkeeps():
                upkeep.cache.local.recheck_all()

    def override(self, cache: Any, loader: Callable[..., Any]) -> None:
        """Empty a cache (a name, a handle or a cached function), and load it with `loader(*key_fields)`."""
        name = cache if isinstance(cache, str) else cache.name
        _check_known(name, "cache", _cache_names())
        if not callable(loader):
            raise TypeError(f"the loader for {name!r} must be a function, such as `lambda id: value`")
        self._script.overrides[name] = loader
        self._memory.forget(name)
        for runtime in self._runtimes:
            runtime.apply(Change("cleared", name, []))

    @contextlib.contextmanager
    def outage(self, *targets: Any) -> Iterator[None]:
        """Make these origins or caches fail, or all of them. Reads then fall back as in production."""
        names = tuple(target if isinstance(target, str) else target.name for target in targets)
        origins = {name for reader in everywhere for name in reader.schedule.origins}
        for name in names:
            _check_known(name, "origin or cache", origins | _cache_names())
        self._script.outages.append(names)
        try:
            yield
        finally:
            self._script.outages.remove(names)

    @contextlib.contextmanager
    def redis_outage(self) -> Iterator[None]:
        """Reads go on; `set`, `invalidate` and `trigger` return False."""
        self._memory.outages += 1
        try:
            yield
        finally:
            self._memory.outages -= 1

    async def settle(self) -> None:
        """Wait for the reloads that async reads have left running in the background."""
        while self._executor.at_work():
            await asyncio.to_thread(self._executor.wait)

    def _make_runtime(self, schedule: Schedule) -> ReaderRuntime:
        store = MemoryStore(schedule, self._clock, self._memory)
        runtime = ReaderRuntime(schedule, store, self._executor, self._make_origins)
        store.on_changed = runtime.changed_here
        runtime.subscribed(missed_nothing=True)
        runtime.alive_until(math.inf)
        self._runtimes = [*(each for each in self._runtimes if not each.closed), runtime]
        return runtime

    def _make_origins(self, schedule: Schedule) -> ScriptedOrigins:
        # Django's hook would close the connections that a test lends.
        if schedule.around_load == "warmer.django:around_load":
            schedule = replace(schedule, around_load=None)
        return ScriptedOrigins(schedule, self._script)


@contextlib.contextmanager
def sandbox() -> Iterator[Sandbox]:
    box = Sandbox()
    transactions.install()
    before = runtimes.replace(box._make_runtime)
    _open.append(box)
    try:
        with transactions.ignoring_open():
            yield box
    finally:
        _open.remove(box)
        runtimes.replace(before)


def is_open() -> bool:
    return bool(_open)


def current() -> Sandbox:
    """The innermost open sandbox, such as the one that the test runner opened for this test."""
    if not _open:
        raise WarmerError("no sandbox is open (enter warmer.testing.sandbox(), or sandbox the whole run)")
    return _open[-1]


def _cache_names() -> set[str]:
    return {*catalog.declared_names(), *(name for reader in everywhere for name in reader.schedule.caches)}


def _check_known(name: str, kind: str, known: Collection[str]) -> None:
    if known and name not in known:
        raise UnknownCache(f"no reader has the {kind} {name!r}: {suggest(name, sorted(known))}")
