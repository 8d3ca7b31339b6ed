"""Reads one cache's state, and works out what of it is overdue."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from warmer.config import CacheSettings, EventSettings
from warmer.loading.runtime import Runtime
from warmer.monitor.snapshot import SOURCES, CacheStatus
from warmer.policy import windows
from warmer.policy.breaker import state_at
from warmer.policy.calendar import Occurrence
from warmer.policy.listings import Listing
from warmer.store.budget import OriginState
from warmer.store.entry import HARD, OUTDATED
from warmer.store.index import CLAIM, DUE, URGENT, WANTED
from warmer.store.ledger import BUCKETS
from warmer.store.survey import SAMPLE, KeyState, Survey
from warmer.warming.agenda import Agenda, IndexJobs
from warmer.warming.occurrences import States

_WARMING = 10.0
"""Seconds for which a kept key may wait for a value before it counts as cold."""

_CHANGING = 3.0
"""Seconds for which a key that a feed has marked is not even called warming: that is its everyday life."""


def grace(cache: CacheSettings) -> float:
    """How long a key may be due before it is overdue: its refresh margin, within bounds."""
    return min(max(cache.refresh_ahead, 3.0), 60.0)


def scaled(keys: Sequence[KeyState], total: int, test: Callable[[KeyState], object]) -> int:
    """How many of `total` keys pass a test, going by the sample `keys`."""
    return round(total * sum(1 for key in keys if test(key)) / len(keys)) if keys else 0


def _just_changed(key: KeyState, voided_lately: bool, now: float) -> bool:
    if slot := key.slot_at(now):
        return bool(slot.flags & OUTDATED) and slot.expires_at > now - _CHANGING
    return key.superseded and voided_lately


def _is_cold(key: KeyState, unaudited: bool, catching_up_until: float, now: float) -> bool:
    """Whether it has no fresh value, and that is not just the moment before its load."""
    if key.fresh(now):
        return False
    if key.failure:
        return key.failure.attempts > 1
    if key.leased or key.urgent or key.due_at is None or now < key.due_at <= catching_up_until:
        return False
    if key.due_at <= now + CLAIM + 0.01:
        return key.due_at < now - _WARMING
    # It is not due yet after a `clear`, a tag's invalidation or a cutover, until an audit finds it.
    if slot := key.slot_at(now):
        return not slot.flags & HARD or slot.expires_at < now - _WARMING
    return not unaudited


def _cold_since(key: KeyState, voided_at: float, now: float) -> float:
    """0 if nothing shows it."""
    if slot := key.slot_at(now):
        return slot.expires_at
    return key.due_at if key.due_at and key.due_at < now else voided_at


class CacheWatch:
    """`poll` comes first; the other methods describe what it saw. All raise RedisUnavailable."""

    def __init__(self, runtime: Runtime, settings: CacheSettings) -> None:
        self.settings = settings
        self.states: States = {}
        self.load_time = 0.0  # of a call, as `status` last worked it out
        self._runtime = runtime
        self._bound = bound = runtime.bind(settings)
        self._agenda = Agenda(runtime.schedule, bound)
        self.breaker_name = bound.health.name
        self.survey = Survey(bound.shards, bound.index)

    def poll(self) -> None:
        self.states = self._polled()

    def _polled(self) -> States:
        index = self._bound.index
        return index.polled(self._runtime.store.link.require(index.plan_poll(repair=False)))

    def event(self, name: str) -> EventSettings | None:
        """As the workers run it, which a schedule that was deployed later may have changed."""
        return self._agenda.occurrences(self.states).events.get(name)

    def table(self, name: str) -> EventSettings | None:
        """The same for an event `from` a table."""
        return self._agenda.occurrences(self.states).tables.get(name)

    def listing(self, name: str) -> Listing | None:
        return self._agenda.rows(self.states).listings.get(name)

    def numbers(self, note: str) -> list[float]:
        """A note from each shard; 0 where there is none."""
        return [state.number(note) for state in self.states.values()]

    def error(self, job: str) -> str | None:
        return next(filter(None, (s.notes.get(f"error:{job}") for s in self.states.values())), None)

    def event_size(self, occurrence: Occurrence) -> int | None:
        """How many keys it had when it was opened."""
        notes = [s.notes.get(f"size:{occurrence.event}", "").partition(" ") for s in self.states.values()]
        return max((int(size) for at, _, size in notes if at == f"{occurrence.starts_at:.3f}"), default=None)

    def waiting_since(self, queue: str) -> float:
        return min(
            (s.queues[queue].first for s in self.states.values() if queue in s.queues), default=math.inf
        )

    def sources(self) -> set[str]:
        return {name for state in self.states.values() for name in state.sources}

    def queued(self, queue: str) -> int:
        return sum(state.queues[queue].size for state in self.states.values() if queue in state.queues)

    def paused_until(self, now: float) -> float | None:
        until = self._runtime.fleet.paused_until(self.settings.name, self.settings.origin.name)
        return until if until > now else None

    def sample(self, source: str | None, sizes: Mapping[int, int]) -> list[KeyState]:
        return self.survey.inspect(self._bound.parse(self.survey.sample(source, sizes)))

    def status(self, counters: Mapping[str, float], origin: OriginState, now: float) -> CacheStatus:
        settings = self.settings
        status = CacheStatus(
            settings.name,
            settings.origin.name,
            settings.ttl,
            kept=sum(state.kept for state in self.states.values()),
            paused_until=self.paused_until(now),
            reads={source: int(counters.get(source, 0)) for source in SOURCES},
            stale_reads=int(counters.get("stale", 0)),
            missed_changes=int(counters.get("missed", 0)),
            loads={result: int(counters.get(result, 0)) for result in ("loaded", "absent", "failed")},
            calls=int(counters.get("calls", 0)),
            failed_calls=int(counters.get("failed_calls", 0)),
            call_seconds=counters.get("seconds", 0.0),
            call_buckets={bucket: int(counters[bucket]) for bucket in BUCKETS if bucket in counters},
        )
        self.load_time = status.call_seconds / (status.calls or 1)
        if tripped := origin.breakers.get(self.breaker_name):
            status.breaker, status.breaker_error = state_at(tripped.open_until, now), tripped.error
            status.open_until = tripped.open_until if tripped.open_until > now else None
        self._add_freshness(status, now)
        self._add_backlog(status, now)
        self._add_index_jobs(status, self._agenda.due_or_resting(self.states, now), now)
        return status

    def _add_freshness(self, status: CacheStatus, now: float) -> None:
        keys = self.sample(None, {shard: state.kept for shard, state in self.states.items()})
        status.estimated = status.kept > SAMPLE
        now = self._runtime.clock.now()  # keys have been claimed since the snapshot began
        status.fresh = scaled(keys, status.kept, lambda key: key.fresh(now))
        voided = self._voided_at() if not all(key.slot_at(now) for key in keys) else {}
        unaudited = any(
            at > max(self.states[s].number("audited"), now - _WARMING) for s, at in voided.items()
        )
        voided_at = max(voided.values(), default=0.0)
        lately = voided_at > now - _CHANGING
        settled = scaled(keys, status.kept, lambda key: key.fresh(now) or _just_changed(key, lately, now))
        status.changed = settled - status.fresh
        catching_up_until = windows.catching_up_until(self.settings, now)
        is_cold = partial(_is_cold, unaudited=unaudited, catching_up_until=catching_up_until, now=now)
        status.cold = scaled(keys, status.kept, is_cold)
        onsets = [_cold_since(key, voided_at, now) for key in filter(is_cold, keys)]
        status.cold_since = min(filter(None, onsets), default=None)
        status.failing = scaled(keys, status.kept, lambda key: key.failure and key.failure.attempts > 1)
        if failures := [key.failure for key in keys if key.failure]:
            status.error = max(failures).error

    def _voided_at(self) -> dict[int, float]:
        """By shard. Asked anew: a `clear` between the poll and the sample leaves keys that look lost."""
        states = self._polled()
        return {at: max(s.voided_at, s.tags_voided_at) for at, s in states.items() if at in self.states}

    def _add_backlog(self, status: CacheStatus, now: float) -> None:
        overdue, status.being_loaded = self.survey.backlog(now - grace(self.settings))
        # An event's keys are in both queues, so the two are not added.
        status.overdue = max(overdue[DUE], overdue[URGENT]) + overdue[WANTED]
        if overdue[URGENT]:
            held = sum(max(self.numbers(f"count:{name}")) for name in self.sources() if ":" in name)
            status.awaited = min(status.overdue, max(overdue[URGENT], int(held)))
        firsts = [
            queue.first
            for state in self.states.values()
            for name, queue in state.queues.items()
            if overdue.get(name)
        ]
        status.overdue_since = min(firsts, default=None)
        status.overdue_for = now - (status.overdue_since or now)

    def _add_index_jobs(self, status: CacheStatus, jobs: IndexJobs, now: float) -> None:
        keep, agenda = self.settings.keep, self._agenda
        wanted = {"keep": keep.declared, "hot": keep.hot}
        wanted |= {f"event:{occurrence.event}": True for occurrence in jobs.events}
        status.unresolved = {name: error for name in wanted if wanted[name] and (error := self.error(name))}
        onsets = {name: max(self.numbers(f"failing:{name}")) for name in status.unresolved}
        status.unresolved_since = {name: at for name, at in onsets.items() if at}

        status.resolving = jobs.keep and not min(self.numbers(agenda.keep_note))

        due_since = {f"event:{occurrence.event}": occurrence.due_since for occurrence in jobs.events}
        if jobs.keep:
            # A set that was never resolved has no due time. The set that it replaced has one.
            notes = {note for s in self.states.values() for note in s.notes if note.startswith("next:keep:")}
            earlier = [at for note in notes - {agenda.keep_note} for at in self.numbers(note)]
            due_since["keep"] = min(self.numbers(agenda.keep_note)) or max(earlier, default=0.0)
        if jobs.hot and (since := min(self.numbers(agenda.hot_note))):
            due_since["hot"] = since
        # An index job stays due while it runs, which takes a query and time in proportion to its keys.
        allowed = 5.0 + self.settings.origin.timeout + status.kept / 5000
        indexed_at = max(self.numbers("index"))
        status.overdue_chores = [
            name
            for name, since in due_since.items()
            if indexed_at and now - max(since, indexed_at) > allowed and name not in status.unresolved
        ]
        for name in status.overdue_chores:
            status.overdue_since = min(status.overdue_since or now, max(due_since[name], indexed_at))
