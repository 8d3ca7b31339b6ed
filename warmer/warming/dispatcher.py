"""Beat's part: watch the queues, and nudge a worker where work is due and no nudge is under way."""

import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from warmer.config import CacheSettings, Schedule
from warmer.errors import RedisUnavailable
from warmer.loading.bound import BoundCache
from warmer.loading.runtime import Runtime
from warmer.store.budget import OriginState
from warmer.store.fleet import TASK_SLOT_LIFE
from warmer.store.index import WANTED
from warmer.warming.agenda import RESOLVE_SLOTS, Agenda, States

log = logging.getLogger("warmer")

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


class Dispatcher:
    def __init__(self, schedule: Schedule) -> None:
        self._runtime = runtime = Runtime.connect(schedule, "beat")
        self._watches = [_Watch(runtime, cache) for cache in schedule.caches.values()]
        self._origins: dict[str, tuple[float, OriginState]] = {}
        self._sent_blind: dict[Nudge, float] = {}
        self._epoch: bytes | None = None
        self._beat_at = 0.0
        self._broker_down = False

    def tick(self, send: Callable[[Nudge], object], queued: Callable[[], int]) -> float:
        """Send what is due. Returns the seconds until the next tick."""
        runtime = self._runtime
        self._heartbeat()
        now = runtime.clock.now()
        # Looking a little early keeps idle caches in step, so that they share a round trip.
        watches = [watch for watch in self._watches if watch.look_at <= now + 0.005]
        replies = runtime.store.link.run(
            [call for watch in watches for call in watch.cache.index.plan_poll(True)]
        )
        shards, nudges = len(runtime.store.layout.shards), []
        for place, watch in enumerate(watches):
            nudges += self._due(
                watch, watch.cache.index.polled(replies[place * shards : (place + 1) * shards]), now
            )
        self._send(nudges, send, queued)
        soonest = min((watch.look_at for watch in self._watches), default=math.inf)
        return min(max(soonest - runtime.clock.now(), _SOONEST), 1.0)

    def close(self) -> None:
        with contextlib.suppress(RedisUnavailable):
            self._runtime.fleet.beat(leaving=True)
        self._runtime.close()

    def _heartbeat(self) -> None:
        """From the loop itself, so that a beat that is stuck does not look alive."""
        fleet = self._runtime.fleet
        if time.monotonic() >= self._beat_at:
            self._beat_at = time.monotonic() + 0.9
            with contextlib.suppress(RedisUnavailable):
                fleet.beat()
                if fleet.epoch != self._epoch:
                    fleet.watch_events(self._runtime.schedule.events.values(), self._runtime.clock.now())
                    self._epoch = fleet.epoch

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
        jobs = None if paused else watch.agenda.due(states, now)
        nudges = [
            Nudge("resolve", settings.name, slot) for slot in RESOLVE_SLOTS if jobs and jobs.of_slot(slot)
        ]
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
        asked_at, state = self._origins.get(origin.name, (0.0, OriginState()))
        if now > asked_at + 0.25:
            try:
                state = self._runtime.store.budget(
                    origin, self._runtime.store.app(self._runtime.schedule)
                ).state(now)
            except RedisUnavailable:
                state = OriginState()
            self._origins[origin.name] = now, state
        return state.blocked_until(cache.health.name) > now

    def _send(self, nudges: list[Nudge], send: Callable[[Nudge], object], queued: Callable[[], int]) -> None:
        fleet, room = self._runtime.fleet, None
        try:
            for nudge in nudges:
                if not self._take_task_slot(nudge):
                    continue
                # With no worker to take them, nudges must not pile up.
                room = (
                    2 * len(self._watches) + 4 * max(1, fleet.alive["worker"]) - queued()
                    if room is None
                    else room
                )
                if room <= 0:
                    return
                room -= 1
                send(nudge)
                if self._broker_down:
                    self._broker_down = False
                    log.warning("The broker is back", extra={"event": "broker_up"})
        except Exception as error:
            if not self._broker_down:
                self._broker_down = True
                log.warning(
                    "The broker takes no tasks: %s", type(error).__name__, extra={"event": "broker_down"}
                )

    def _take_task_slot(self, nudge: Nudge) -> bool:
        taken = self._runtime.fleet.take_task_slot(nudge.name)
        if taken is None:
            # The marker's shard is away or full; the cache's other shards still need their refreshes.
            taken = time.monotonic() > self._sent_blind.get(nudge, 0.0) + TASK_SLOT_LIFE / 6
            if taken:
                self._sent_blind[nudge] = time.monotonic()
        return taken
