"""Takes snapshots. It loads nothing, repairs nothing, and is not counted in the fleet."""

import asyncio
import math
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from warmer.config import OriginSettings, Schedule
from warmer.errors import RedisUnavailable
from warmer.loading.runtime import HEARTBEAT, Runtime
from warmer.monitor.caches import CacheWatch
from warmer.monitor.event_rows import table_statuses
from warmer.monitor.events import add_poll, event_status
from warmer.monitor.feeds import feed_statuses
from warmer.monitor.problems import diagnose
from warmer.monitor.recent import add_recent
from warmer.monitor.snapshot import PERIOD, OriginStatus, Problem, ProblemKind, Snapshot
from warmer.policy import windows
from warmer.policy.breaker import state_at
from warmer.store.budget import OriginState
from warmer.store.fleet import ROLES
from warmer.store.schedules import Schedules
from warmer.store.turns import Turns
from warmer.warming.polling import polls_of

_PERIODS = 360
_WATCHING = 60.0  # after a longer break between two looks, a problem may have begun at any time in it


def origins_of(schedule: Schedule) -> dict[str, OriginSettings]:
    """With those that caches have to themselves."""
    return {**schedule.origins, **{cache.origin.name: cache.origin for cache in schedule.caches.values()}}


class Observer:
    """For one thread at a time. `schedule` has been through `discover`."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._runtime = Runtime.connect(schedule, "tool")
        self._watches = {name: CacheWatch(self._runtime, cache) for name, cache in schedule.caches.items()}
        self._waited_in: bytes | None = None
        self._onsets: dict[tuple[str, str], float | None] = {}
        self._looked_at = 0.0

    def snapshot(self) -> Snapshot:
        """Blocks for as long as Redis takes to answer, or to time out."""
        try:
            snapshot = self._look()
        except RedisUnavailable as error:
            private = self.schedule.redis.kind == "private"
            hint = " (the schedule names no `redis`: start `warmer up`, or set one)" if private else ""
            problem = Problem(ProblemKind.REDIS_UNREACHABLE, "", f"{error}{hint}")
            snapshot = Snapshot(self.schedule.namespace, self._runtime.clock.now(), False, [problem])
        self._date(snapshot)
        return snapshot

    def close(self) -> None:
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _date(self, snapshot: Snapshot) -> None:
        """Where Redis does not show when a problem began, an observer that saw it begin does."""
        known, self._onsets = self._onsets, {}
        watching = snapshot.at < self._looked_at + _WATCHING
        for problem in snapshot.problems:
            name = problem.kind, problem.subject
            seen = known.get(name, snapshot.at if watching else None)
            problem.since = self._onsets[name] = problem.since or seen
        self._looked_at = snapshot.at

    def _look(self) -> Snapshot:
        schedule, fleet = self.schedule, self._runtime.fleet
        self._poll()
        if self._just_emptied():
            self._waited_in = fleet.epoch
            time.sleep(1.2 * HEARTBEAT)
            self._poll()
        now = self._runtime.clock.now()
        snapshot = Snapshot(schedule.namespace, now)
        snapshot.alive = {role: sorted(m.rpartition(":")[0] for m in fleet.members(role)) for role in ROLES}
        counters, watched = fleet.counters(), fleet.events_watched_since()
        origins, warmed = origins_of(schedule), {name for e in schedule.events.values() for name in e.warm}
        budgeted = {c.origin.name for c in schedule.caches.values() if c.budgeted or c.name in warmed}
        budgeted |= origins.keys() - {cache.origin.name for cache in schedule.caches.values()}
        store = self._runtime.store
        app = store.app(schedule)
        states = {name: store.budget(o, app).state(now, history=True) for name, o in origins.items()}
        snapshot.caches = [
            watch.status(counters.get(name, {}), states[watch.settings.origin.name], now)
            for name, watch in self._watches.items()
        ]
        runs, recent = fleet.runs(), fleet.recent_reads(now)
        snapshot.last_heard = {role: run.last for role, run in runs.get("", {}).items()}
        deployed = Schedules(self._runtime.store.link, self._runtime.store.layout).caches()
        for cache in snapshot.caches:
            add_recent(cache, recent.get(cache.name, Counter()), runs.get(cache.name, {}), now)
            # A beat of 0.1.0 is not registered, and shows only by the index that it makes.
            indexed = any(self._watches[cache.name].numbers("index"))
            cache.undeployed = bool(deployed) and not (indexed or cache.name in deployed)
        snapshot.origins = [
            self._origin(origin, states[name], now) for name, origin in origins.items() if name in budgeted
        ]
        snapshot.private_loads = {n: int(c["private"]) for n, c in sorted(counters.items()) if "private" in c}
        snapshot.events = [
            event_status(event, [self._watches[cache] for cache in event.warm], watched.get(name), now)
            for name, own in schedule.events.items()
            if (event := self._watches[next(iter(own.warm))].event(name))
        ]
        for name, own in schedule.events.items():
            snapshot.events += table_statuses(name, [self._watches[cache] for cache in own.warm], now)
        self._add_polls(snapshot)
        snapshot.feeds = feed_statuses(self._runtime)
        snapshot.problems = diagnose(snapshot, schedule, app.conflict)
        return snapshot

    def _add_polls(self, snapshot: Snapshot) -> None:
        store = self._runtime.store
        turns = Turns(store.link, store.layout)
        polls = {poll.event: poll for poll in polls_of(store, self.schedule)}
        for event in snapshot.events:
            if poll := polls.get(event.name):
                paused = store.fleet.pause_of(f"origin:{poll.query.origin.name}") > snapshot.at
                add_poll(event, poll.query, turns.state(poll.name), paused)

    def _poll(self) -> None:
        self._runtime.store.heartbeat()
        for watch in self._watches.values():
            watch.poll()

    def _just_emptied(self) -> bool:
        """After a flush, live processes are unknown until their next heartbeat."""
        fleet = self._runtime.fleet
        if (fleet.alive["worker"] and fleet.alive["beat"]) or fleet.epoch == self._waited_in:
            return False
        recently = self._runtime.clock.now() - HEARTBEAT
        return not any(0 < at < recently for watch in self._watches.values() for at in watch.numbers("index"))

    def _origin(self, origin: OriginSettings, state: OriginState, now: float) -> OriginStatus:
        open_until = state.open_until or state.all_open_until
        current = math.floor(now / PERIOD) * PERIOD
        history = [state.calls.get(current - back * PERIOD, 0) for back in range(_PERIODS - 1, -1, -1)]

        def ahead(instant: float) -> float | None:
            return instant if instant > now else None

        return OriginStatus(
            origin.name,
            windows.in_force(origin, now).rate,
            origin.concurrency,
            calls_per_second=sum(history[-2:]) / (PERIOD + now - current),
            in_flight=state.in_flight,
            breaker=state_at(open_until, now),
            open_until=ahead(open_until),
            throttled_until=ahead(state.throttled_until),
            closed_until=ahead(self._runtime.fleet.closed_until(origin.name)),
            failures_in_a_row=state.streak,
            failing_since=state.failing_since,
            paused_until=ahead(self._runtime.fleet.pause_of(f"origin:{origin.name}")),
            error=state.error,
            error_at=state.error_at or None,
            history=history,
        )


class SharedObserver:
    """Snapshots for an event loop, taken on a thread. However many ask, they share one a second at most."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._observer = Observer(schedule)
        self._thread = ThreadPoolExecutor(1, "warmer-observer")
        self._latest: Future[Snapshot] | None = None
        self._again_at = 0.0

    async def snapshot(self) -> Snapshot:
        if self._latest is None or (self._latest.done() and time.monotonic() >= self._again_at):
            self._latest = self._thread.submit(self._take)
        # Shielded, so that one caller's cancellation is not everybody's.
        return await asyncio.shield(asyncio.wrap_future(self._latest))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._observer.close()

    def _take(self) -> Snapshot:
        began = time.monotonic()
        snapshot = self._observer.snapshot()
        took = time.monotonic() - began
        # A large schedule is looked at less often, so that watching stays a small part of Redis's work.
        self._again_at = time.monotonic() + (min(max(1.0, 10 * took), 10.0) if snapshot.reachable else 1.0)
        return snapshot
