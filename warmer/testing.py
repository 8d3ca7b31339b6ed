"""Test an app that uses warmer, with no Redis and no workers.

    @pytest.fixture(autouse=True)
    def caches():
        with warmer.testing.sandbox() as caches:
            yield caches

Inside a sandbox every reader of the process, those made at import included, starts empty and keeps its
values in memory. Loaders run on the calling thread, so they see a test's open transaction.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from warmer.config import CacheSettings, OriginSettings, PythonLoader, Schedule, parse_duration
from warmer.errors import UnknownCache
from warmer.keys import Key
from warmer.loading import catalog
from warmer.loading.gate import Gate, Job, Permit
from warmer.loading.load import Load
from warmer.loading.pacer import Pacer
from warmer.loading.runtime import Runtime
from warmer.origins import Call, Origins
from warmer.reader.host import Host
from warmer.reader.session import Session
from warmer.store.changes import Change
from warmer.store.topology import Topology

__all__ = ["Sandbox", "SimulatedOutage", "sandbox"]


class SimulatedOutage(ConnectionError):
    """What a loader raises during `Sandbox.outage`."""


class Sandbox:
    """`loads` lists the cache and key of every load so far, and `triggered` the events."""

    def __init__(self) -> None:
        self.loads: list[tuple[str, Key]] = []
        self.triggered: list[str] = []
        self._sessions: list[_Session] = []
        self._skipped = 0.0
        self._overrides: dict[str, Callable[..., Any]] = {}
        self._outages: list[tuple[str, ...]] = []
        self._redis_down = 0

    def advance(self, duration: str | float | timedelta) -> None:
        """Move the caches' clock ahead: `advance("1h")`."""
        if isinstance(duration, timedelta):
            duration = duration.total_seconds()
        seconds = parse_duration(duration) if isinstance(duration, str) else duration
        self._skipped += seconds
        for session in self._sessions:
            session.runtime.clock.offset += seconds
            for upkeep in session.upkeeps:
                upkeep.tiers.local.recheck_all()

    def override(self, cache: Any, loader: Callable[..., Any]) -> None:
        """Load a cache (a name, a handle or a cached function) by calling `loader` with a key's fields."""
        name = cache if isinstance(cache, str) else cache.name
        known = {*catalog.declared_names(), *(n for host in Host.everywhere for n in host.schedule.caches)}
        if known and name not in known:
            raise UnknownCache(f"no reader has a cache {name!r}")
        self._overrides[name] = loader
        for session in self._sessions:
            session.apply(Change("cleared", name, []))

    @contextlib.contextmanager
    def outage(self, *names: str) -> Iterator[None]:
        """Make these origins or caches fail, or all of them. Reads then fall back as in production."""
        self._outages.append(names)
        try:
            yield
        finally:
            self._outages.remove(names)

    @contextlib.contextmanager
    def redis_outage(self) -> Iterator[None]:
        """Reads go on; `set`, `invalidate` and `trigger` return False."""
        self._redis_down += 1
        try:
            yield
        finally:
            self._redis_down -= 1


@contextlib.contextmanager
def sandbox() -> Iterator[Sandbox]:
    box, before = Sandbox(), Host.make_session
    _switch(lambda schedule: _Session(schedule, box))
    try:
        yield box
    finally:
        _switch(before)


def _switch(make_session: Callable[[Schedule], Session]) -> None:
    Host.make_session = make_session
    for host in list(Host.everywhere):
        host.close()


class _Origins(Origins):
    def __init__(self, schedule: Schedule, box: Sandbox) -> None:
        super().__init__(schedule)
        self._box = box

    def prepare(self, cache: CacheSettings) -> None:
        """Left to `load`: an overridden loader need not be importable."""

    def load(self, cache: CacheSettings, keys: Sequence[Key], call: Call) -> list[Any]:
        box = self._box
        if any(not names or cache.name in names or cache.origin.name in names for names in box._outages):
            raise SimulatedOutage(f"origin {cache.origin.name!r} is down")
        box.loads += [(cache.name, key) for key in keys]
        if cache.name not in box._overrides:
            return super().load(cache, keys, call)
        stand_in = replace(cache, loader=PythonLoader(box._overrides[cache.name]), batch=None)
        return [value for key in keys for value in super(_Origins, self).load(stand_in, [key], call)]


class _Gate(Gate):
    """No budget, no breaker and no timeout, which would only make tests depend on each other."""

    def submit(self, job: Job) -> None:
        if isinstance(job, Load) and job.loop:
            # The caller's loop must be free to run an async loader.
            threading.Thread(target=job.run, args=[Permit(job, slot=False)], daemon=True).start()
        else:
            job.run(Permit(job, slot=False))

    def finish(self, permit: Permit, result: str, error: str | None = None) -> bool:
        return True


class _Runtime(Runtime):
    def before_fallback(self, error: BaseException) -> None:
        cause = error.__cause__ or error
        if not isinstance(error, SimulatedOutage) and not isinstance(cause, SimulatedOutage):
            raise error

    def _connect(self, timeout: float) -> Topology:
        return Topology(self.schedule.redis, timeout)

    def _make_gate(self, origin: OriginSettings) -> Gate:
        return _Gate(origin, Pacer(origin, self.budget(origin), self.clock, self.fleet), self.pool)


class _Session(Session):
    rehearsal = True

    def __init__(self, schedule: Schedule, box: Sandbox) -> None:
        self._box = box
        # The app's test runner has done the set-up, and the hook would close a test's connections.
        super().__init__(replace(schedule, around_load=None))
        self.runtime.clock.offset += box._skipped
        box._sessions.append(self)

    def start(self) -> None:
        self.subscribed(missed_nothing=True)

    def trigger(self, event: Any) -> bool:
        self._box.triggered.append(event.name)
        return not self._box._redis_down

    def _make_runtime(self, schedule: Schedule) -> Runtime:
        runtime = _Runtime(schedule, "reader")
        runtime.origins = _Origins(schedule, self._box)
        return runtime

    def _write(self, change: Change, send: Callable[[], bool]) -> bool:
        for session in self._box._sessions:
            if session.runtime.schedule.namespace == self.runtime.schedule.namespace:
                session.apply(change)
        return not self._box._redis_down
