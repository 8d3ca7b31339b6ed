"""Watches the indexes of one schedule's caches, and says where work is due."""

import contextlib
import logging
import math
from collections.abc import Collection
from typing import Literal, NamedTuple

from warmer.config import CacheSettings
from warmer.errors import RedisUnavailable, WarmerError
from warmer.loading.bound import BoundCache
from warmer.loading.runtime import Runtime
from warmer.store.budget import OriginState
from warmer.store.index import WANTED
from warmer.store.schedules import Schedules, Standing, version_of
from warmer.warming.agenda import RESOLVE_SLOTS, Agenda
from warmer.warming.occurrences import States

log = logging.getLogger("warmer")

HANDOVER = 2.0
"""Seconds for which beat and the workers both look out, so that neither stops before the other has begun."""

_SOONEST = 0.02
_WHILE_DUE = 0.1
_MOST_TASKS = 16


class Nudge(NamedTuple):
    """Says only where to look. A lost, late or repeated nudge does no harm."""

    job: Literal["refresh", "resolve"]
    cache: str
    slot: int = 0

    @property
    def name(self) -> str:
        return f"{self.job}:{self.cache}:{self.slot}"


class _Watch:
    def __init__(self, runtime: Runtime, settings: CacheSettings) -> None:
        self.cache = runtime.bind(settings)
        self.agenda = Agenda(runtime.schedule, self.cache)
        # Due times are known in advance. This is for the news: invalidations, triggers, a flush.
        self.interval = 0.05 if settings.on_miss == "background" else min(max(settings.ttl / 20, 0.1), 1.0)
        self.look_at = 0.0
        self.paused = False


class Lookout:
    def __init__(self, runtime: Runtime, is_beat: bool) -> None:
        self._runtime = runtime
        self._watches: list[_Watch] = []
        # A worker serves its other caches if one's type cannot be imported. Beat does not start.
        excused = () if is_beat else (WarmerError,)
        for cache in runtime.schedule.caches.values():
            with contextlib.suppress(*excused):
                self._watches.append(_Watch(runtime, cache))
        self._schedules = Schedules(runtime.store.link, runtime.store.layout, is_beat)
        self._origins: dict[str, tuple[float, OriginState]] = {}

    def attend(self) -> Standing:
        """Say that this version of the schedule is running. Raises RedisUnavailable."""
        indexes = {watch.cache.name: watch.cache.index for watch in self._watches}
        version = version_of({name: index.revision for name, index in indexes.items()})
        standing = self._schedules.attend(version, indexes)
        for index in indexes.values():
            index.deployed_at = standing.deployed_at
        return standing

    def look(self, only: Collection[str] | None = None) -> list[Nudge]:
        """At the caches whose turn it is, or at these."""
        runtime = self._runtime
        now = runtime.clock.now()
        # Looking a little early keeps idle caches in step, so that they share a round trip.
        watches = [
            w for w in self._watches if (w.look_at <= now + 0.005 if only is None else w.cache.name in only)
        ]
        replies = runtime.store.link.run(
            [call for watch in watches for call in watch.cache.index.plan_poll(True)]
        )
        shards, nudges = len(runtime.store.layout.shards), []
        for place, watch in enumerate(watches):
            nudges += self._due(
                watch, watch.cache.index.polled(replies[place * shards : (place + 1) * shards]), now
            )
        return nudges

    def rest(self) -> float:
        """The seconds until the next look."""
        soonest = min((watch.look_at for watch in self._watches), default=math.inf)
        return min(max(soonest - self._runtime.clock.now(), _SOONEST), 1.0)

    def _due(self, watch: _Watch, states: States, now: float) -> list[Nudge]:
        settings, fleet = watch.cache.settings, self._runtime.fleet
        paused = fleet.paused_until(settings.name, settings.origin.name) > now
        if paused != watch.paused:
            watch.paused, change = paused, "paused" if paused else "resumed"
            log.info(
                "Warming of %s is %s", settings.name, change, extra={"event": change, "cache": settings.name}
            )
        queues = [
            each for s in states.values() for name, each in s.queues.items() if name == WANTED or not paused
        ]
        first = min((each.first for each in queues), default=math.inf)
        jobs = watch.agenda.due(states, now, paused)
        if paused:
            jobs = jobs.without_origin()
        nudges = [Nudge("resolve", settings.name, slot) for slot in RESOLVE_SLOTS if jobs.of_slot(slot)]
        if first <= now and not self._is_blocked(watch.cache, now):
            # Two for each worker: one task spends most of its time waiting for Redis.
            per_task = 4 * (settings.batch or settings.origin.concurrency)
            slots = min(
                1 + sum(each.due for each in queues) // per_task, 2 * fleet.alive["worker"], _MOST_TASKS
            )
            nudges += [Nudge("refresh", settings.name, slot) for slot in range(max(1, slots))]
        soon = [at for at in (first, watch.agenda.next_opening()) if at > now]
        watch.look_at = min([now + (min(_WHILE_DUE, watch.interval) if nudges else watch.interval), *soon])
        return nudges

    def _is_blocked(self, cache: BoundCache, now: float) -> bool:
        """Whether the cache or its origin is to be left alone, in which case a task could only be refused."""
        origin = cache.settings.origin
        if self._runtime.fleet.closed_until(origin.name):
            return True
        asked_at, state = self._origins.get(origin.name, (0.0, OriginState()))
        if now > asked_at + 0.25:
            try:
                state = self._runtime.store.budget(origin, cache.app).state(now)
            except RedisUnavailable:
                state = OriginState()
            self._origins[origin.name] = now, state
        return state.blocked_until(cache.health.name) > now
