"""The sandbox's origins: the real ones, with a test's overrides and outages before them."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from warmer.config import CacheSettings, Schedule
from warmer.keys import Key
from warmer.origins import Bind, Call, Invocation, Origins
from warmer.testing.connections import without_tenant


class SimulatedOutage(ConnectionError):
    """What a loader raises during `Sandbox.outage`."""


@dataclass
class Script:
    """What a test has asked for, and what came of it."""

    overrides: dict[str, Callable[..., Any]] = field(default_factory=dict)
    outages: list[tuple[str, ...]] = field(default_factory=list)
    loads: list[tuple[str, Key]] = field(default_factory=list)
    failures: list[Exception] = field(default_factory=list)


class ScriptedOrigins(Origins):
    def __init__(self, schedule: Schedule, script: Script) -> None:
        super().__init__(schedule)
        self._script = script

    def prepare(self, cache: CacheSettings) -> None:
        """Left to `load`: an overridden loader need not be importable."""
        if cache.name not in self._script.overrides:
            with contextlib.suppress(Exception):
                super().prepare(cache)

    def load(self, cache: CacheSettings, keys: Sequence[Key], call: Call) -> list[Any]:
        call = replace(call, restart=False)  # a load must not outlive its test
        stand_in = self._begin(cache, keys)
        with self._noting_failure(), without_tenant():
            if stand_in is None:
                return super().load(cache, keys, call)
            return self.runner.load(stand_in, cache.origin, call)

    def invocation(self, cache: CacheSettings, keys: Sequence[Key], bind: Bind | None) -> Invocation:
        function, values = self._begin(cache, keys) or super().invocation(cache, keys, bind)

        async def awaited(result: Awaitable[Any]) -> Any:
            with self._noting_failure():
                return await result

        def noted() -> Any:
            with self._noting_failure():
                result = function()
            return awaited(result) if inspect.isawaitable(result) else result

        return Invocation(noted, values)

    def _begin(self, cache: CacheSettings, keys: Sequence[Key]) -> Invocation | None:
        """Returns the call of the cache's override, if it has one."""
        script = self._script
        if any(not names or cache.name in names or cache.origin.name in names for names in script.outages):
            raise SimulatedOutage(f"origin {cache.origin.name!r} is down")
        script.loads += [(cache.name, key) for key in keys]
        if (override := script.overrides.get(cache.name)) is None:
            return None

        async def awaited(results: list[Any]) -> list[Any]:
            return [await each if inspect.isawaitable(each) else each for each in results]

        def call() -> Any:
            results = [override(*cache.key.fields(key).values()) for key in keys]
            return awaited(results) if any(map(inspect.isawaitable, results)) else results

        return Invocation(call, list)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not any(error is each for each in self._script.failures):  # it may pass through several loads
                self._script.failures.append(error)
            raise
