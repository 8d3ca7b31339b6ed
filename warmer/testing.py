"""Test an app that uses warmer, with no Redis and no workers.

    @pytest.fixture(autouse=True)
    def caches():
        with warmer.testing.sandbox() as caches:
            yield caches

Inside a sandbox every reader of the process, those made at import included, starts empty and keeps its
values in memory. A sync read runs its loader on the calling thread, which sees a test's open transaction.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from warmer.config import CacheSettings, OriginSettings, PythonLoader, Schedule, parse_duration, suggest
from warmer.errors import RetryAfter, UnknownCache
from warmer.keys import Key
from warmer.loading import catalog
from warmer.loading.gate import Gate, Job, Permit
from warmer.loading.load import Load
from warmer.loading.pacer import Pacer
from warmer.loading.runtime import Runtime
from warmer.origins import Call, Origins
from warmer.origins.failures import OriginError
from warmer.reader.flights import Flight, Flights
from warmer.reader.host import Host
from warmer.reader.local import LocalCache
from warmer.reader.session import Session
from warmer.reader.tiers import Tiers
from warmer.store.changes import Change
from warmer.store.connection.topology import Topology
from warmer.store.entries import Outcome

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
        self._threads: set[threading.Thread] = set()
        self._failures: list[BaseException] = []
        self._raised: list[BaseException] = []

    def advance(self, duration: str | float | timedelta) -> None:
        """Move the caches' clock ahead: `advance("1h")`."""
        if isinstance(duration, timedelta):
            duration = duration.total_seconds()
        seconds = parse_duration(duration) if isinstance(duration, str) else duration
        if not seconds >= 0:
            raise ValueError(f"the clock only moves ahead, not by {duration!r}")
        self._skipped += seconds
        for session in self._sessions:
            session.runtime.clock.offset += seconds
            for upkeep in session.upkeeps:
                upkeep.tiers.local.recheck_all()

    def override(self, cache: Any, loader: Callable[..., Any]) -> None:
        """Empty a cache (a name, a handle or a cached function), and load it with `loader(*key_fields)`."""
        name = cache if isinstance(cache, str) else cache.name
        _check_known(name, "cache", _cache_names())
        if not callable(loader):
            raise TypeError(f"the loader for {name!r} must be a function, such as `lambda id: value`")
        self._overrides[name] = loader
        for session in self._sessions:
            session.apply(Change("cleared", name, []))

    @contextlib.contextmanager
    def outage(self, *targets: Any) -> Iterator[None]:
        """Make these origins or caches fail, or all of them. Reads then fall back as in production."""
        names = tuple(target if isinstance(target, str) else target.name for target in targets)
        origins = {name for host in Host.everywhere for name in host.schedule.origins}
        for name in names:
            _check_known(name, "origin or cache", origins | _cache_names())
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

    async def settle(self) -> None:
        """Wait for the refreshes that async reads have left running, and raise if one failed."""
        while self._threads:
            await asyncio.to_thread(self._threads.pop().join)
        self._raise_unseen()

    def _raise_unseen(self) -> None:
        # By class, because `get_many` raises one exception however many of its keys fail alike.
        seen = set(map(type, self._raised))
        for error in self._failures:
            if type(error) not in seen:
                self._raised.append(error)
                raise error


@contextlib.contextmanager
def sandbox() -> Iterator[Sandbox]:
    """On leaving, raises a loader's exception that no read has raised."""
    box, before = Sandbox(), Host.make_session
    _switch(lambda schedule: _Session(schedule, box))
    try:
        yield box
    finally:
        _switch(before)
    box._raise_unseen()


def _switch(make_session: Callable[[Schedule], Session]) -> None:
    Host.make_session = make_session
    for host in list(Host.everywhere):
        host.close()


def _cache_names() -> set[str]:
    return {*catalog.declared_names(), *(name for host in Host.everywhere for name in host.schedule.caches)}


def _check_known(name: str, kind: str, known: Collection[str]) -> None:
    if known and name not in known:
        raise UnknownCache(f"no reader has the {kind} {name!r}: {suggest(name, sorted(known))}")


def _is_staged(error: BaseException | None) -> bool:
    """Whether the test asked for this failure, perhaps in a cache that the loader reads."""
    while error and not isinstance(error, SimulatedOutage | RetryAfter):
        error = error.__cause__
    return error is not None


class _Origins(Origins):
    def __init__(self, schedule: Schedule, box: Sandbox) -> None:
        super().__init__(schedule)
        self._box = box

    def prepare(self, cache: CacheSettings) -> None:
        """Left to `load`: an overridden loader need not be importable."""

    def load(self, cache: CacheSettings, keys: Sequence[Key], call: Call) -> list[Any]:
        box, call = self._box, replace(call, restart=False)  # a load must not outlive its test
        if any(not names or cache.name in names or cache.origin.name in names for names in box._outages):
            raise SimulatedOutage(f"origin {cache.origin.name!r} is down")
        box.loads += [(cache.name, key) for key in keys]
        if cache.name not in box._overrides:
            return super().load(cache, keys, call)
        stand_in = replace(cache, loader=PythonLoader(box._overrides[cache.name]), batch=None)
        return [value for key in keys for value in super(_Origins, self).load(stand_in, [key], call)]


class _Gate(Gate):
    """No budget, no breaker and no timeout, which would only make tests depend on each other."""

    box: Sandbox

    def submit(self, job: Job) -> None:
        if isinstance(job, Load) and job.loop:
            # The caller's loop must be free to run an async loader.
            thread = threading.Thread(target=job.run, args=[Permit(job, slot=False)], daemon=True)
            thread.start()
            self.box._threads.add(thread)
        else:
            job.run(Permit(job, slot=False))

    def finish(self, permit: Permit, result: str, error: str | None = None) -> bool:
        return True


class _Runtime(Runtime):
    def __init__(self, schedule: Schedule, box: Sandbox) -> None:
        self._box = box
        super().__init__(schedule, "reader")
        self.origins = _Origins(schedule, box)
        self.clock.offset += box._skipped

    def before_fallback(self, error: BaseException) -> None:
        if not _is_staged(error):
            self._box._raised.append(error)
            raise error

    def _connect(self, timeout: float) -> Topology:
        return Topology(self.schedule.redis, timeout)

    def _make_gate(self, origin: OriginSettings) -> Gate:
        gate = _Gate(origin, Pacer(origin, self.budget(origin), self.clock, self.fleet), self.pool)
        gate.box = self._box
        return gate


class _Flights(Flights):
    """Shows the failure of a refresh, which a read would not wait for, and shares what was loaded."""

    def __init__(self, session: "_Session", tiers: Tiers, box: Sandbox) -> None:
        super().__init__(tiers.runtime, tiers.cache, self._record, rehearsal=True)
        self._session, self._tiers, self._box = session, tiers, box

    def join(self, *args: Any, **kwargs: Any) -> dict[str, Flight]:
        flights = super().join(*args, **kwargs)
        for flight in flights.values():
            if flight.outcome and flight.outcome.error and not flight.loop:
                self._runtime.before_fallback(flight.outcome.error)
        return flights

    def _watch(self, flights: list[Flight], after: float) -> None:
        """No other process can be loading them."""

    def _record(self, flight: Flight, outcome: Outcome) -> None:
        self._tiers._landed(flight, outcome)
        error = outcome.error
        if not error:
            self._session.share(self._tiers, flight.text)
            return
        self._tiers.local.recheck([flight.text])  # the next read tries again, however soon it comes
        # A refresh that a closing event loop cut short is no fault of its loader.
        if not _is_staged(error) and not (isinstance(error, OriginError) and "event loop" in str(error)):
            self._box._failures.append(error)


class _Session(Session):
    """Each handle has a local cache of its own. Copying between them stands in for Redis."""

    rehearsal = True

    def __init__(self, schedule: Schedule, box: Sandbox) -> None:
        self._box = box
        # The hook would close the connections that a test is using.
        super().__init__(replace(schedule, around_load=None))
        box._sessions.append(self)

    def start(self) -> None:
        self.subscribed(missed_nothing=True)

    def open(self, cache: CacheSettings, local: LocalCache, type: Any) -> Tiers:
        tiers = super().open(cache, local, type)
        with self._lock:
            if not isinstance(tiers.flights, _Flights):
                tiers.flights = _Flights(self, tiers, self._box)
                for peer in self._peers(tiers):
                    for text, item in list(peer.local.items.items()):
                        tiers._fill(text, item.entry, local.ticket)
        return tiers

    def set(self, tiers: Tiers, text: str, value: Any) -> bool:
        stored = super().set(tiers, text, value)
        self.share(tiers, text)
        return stored

    def share(self, tiers: Tiers, text: str) -> None:
        if item := tiers.local.items.get(text):
            for peer in self._peers(tiers):
                peer._fill(text, item.entry, peer.local.ticket)

    def trigger(self, event: Any) -> bool:
        self._box.triggered.append(event.name)
        return not self._box._redis_down

    def close(self) -> None:
        self._box._sessions.remove(self)
        super().close()

    def _make_runtime(self, schedule: Schedule) -> Runtime:
        return _Runtime(schedule, self._box)

    def _fleet(self) -> list["_Session"]:
        namespace = self.runtime.schedule.namespace
        return [each for each in self._box._sessions if each.runtime.schedule.namespace == namespace]

    def _peers(self, tiers: Tiers) -> list[Tiers]:
        named = [each for session in self._fleet() for each in session._by_name.get(tiers.cache.name, ())]
        return [
            each for each in named if each is not tiers and each.cache.definition == tiers.cache.definition
        ]

    def _write(self, change: Change, send: Callable[[], bool]) -> bool:
        for session in self._fleet():
            session.apply(change)
        return not self._box._redis_down
