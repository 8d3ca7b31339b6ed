"""Which of a cache's index jobs are due, given what its shards have on record.

Nothing here remembers anything. An index job is due until every shard records it as done, so a flush, a new
deployment or a late start all lead to the same catching up.
"""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from warmer.config import EventSettings, Schedule
from warmer.loading.bound import BoundCache
from warmer.policy import calendar
from warmer.policy.calendar import Occurrence
from warmer.store.index import ShardState

States = Mapping[int, ShardState]

RESOLVE_SLOTS = range(3)
_TRIGGER_LIFE = 86400.0


def source_name(occurrence: Occurrence) -> str:
    return f"event:{occurrence.event}:{occurrence.starts_at:.3f}"


def held(states: States, now: float) -> bool:
    """Whether an event is holding keys of this cache."""
    return any(source.expires_at > now for state in states.values() for source in state.sources.values())


@dataclass
class IndexJobs:
    keep: bool = False
    hot: bool = False
    audit: set[str | None] = field(default_factory=set)  # sources; None for all kept keys
    events: list[Occurrence] = field(default_factory=list)
    expired: set[str] = field(default_factory=set)

    def of_slot(self, slot: int) -> "IndexJobs":
        """Each of `RESOLVE_SLOTS` is a task of its own, so that a slow key query holds up nothing else."""
        if slot == 0:
            return IndexJobs(keep=self.keep)
        return IndexJobs(events=self.events) if slot == 1 else replace(self, keep=False, events=[])

    def __bool__(self) -> bool:
        return bool(self.keep or self.hot or self.audit or self.events or self.expired)


class Agenda:
    def __init__(self, schedule: Schedule, cache: BoundCache) -> None:
        self._keep = keep = cache.settings.keep
        self.events = {name: event for name, event in schedule.events.items() if cache.name in event.warm}
        # A changed key set or definition has no record under its own name, so it is resolved at once.
        python = keep.python if isinstance(keep.python, str) else getattr(keep.python, "__qualname__", None)
        described = repr(
            (keep.keys, keep.sql, python, keep.hot, keep.every, cache.settings.ttl, cache.definition)
        )
        version = hashlib.sha256(described.encode()).hexdigest()[:8]
        self.keep_note, self.hot_note = f"next:keep:{version}", f"next:hot:{version}"
        self._open: dict[str, tuple[float, list[Occurrence]]] = {}

    def due(self, states: States, now: float) -> IndexJobs:
        shards = states.values()
        sources = {name: source for state in shards for name, source in state.sources.items()}
        jobs = IndexJobs()
        jobs.keep = self._keep.declared and any(s.number(self.keep_note) <= now for s in shards)
        # With no reads and no hot keys to let go, the round would have nothing to do.
        jobs.hot = bool(self._keep.hot) and any(
            s.number(self.hot_note) <= now and (s.reads or "hot" in sources) for s in shards
        )
        for s in shards:
            if s.kept and s.number("next:audit") <= now:
                audited = s.number("audited")
                jobs.audit |= {None} if audited < s.voided_at else set()
                # Not at the very instant, which belongs to the readers.
                jobs.audit |= {
                    n for n, each in s.sources.items() if any(audited < cut < now - 0.2 for cut in each.cuts)
                }
        for name, source in sources.items():
            unwanted = (name == "keep" and not self._keep.declared) or (name == "hot" and not self._keep.hot)
            if unwanted or 0 < source.expires_at <= now:
                jobs.expired.add(name)
        for event in self.events.values():
            if any(s.number(f"next:event:{event.name}") <= now for s in shards):
                jobs.events += self._unopened(event, states, now)
        # One that is over as it opens is left until its keys are all in.
        jobs.expired -= {source_name(each) for each in jobs.events}
        return jobs

    def next_opening(self) -> float:
        return min((until for until, _ in self._open.values()), default=math.inf)

    def _unopened(self, event: EventSettings, states: States, now: float) -> list[Occurrence]:
        found = [
            each
            for each in self._occurrences(event, now)
            if not all(_opened(each, s, now) for s in states.values())
        ]
        asked = max((s.number(f"trigger:{event.name}") for s in states.values()), default=0.0)
        if now < asked + _TRIGGER_LIFE and any(
            s.number(f"triggered:{event.name}") < asked for s in states.values()
        ):
            found.append(triggered(event, asked))
        return found

    def _occurrences(self, event: EventSettings, now: float) -> list[Occurrence]:
        """Cron arithmetic is slow, so its answer is kept until the next window opens."""
        until, found = self._open.get(event.name, (-math.inf, []))
        if now >= until:
            start = calendar.next_start(event, now + event.lead)
            found = calendar.open_occurrences(event, now)
            self._open[event.name] = (start - event.lead if start else math.inf), found
        return found


def _opened(occurrence: Occurrence, state: ShardState, now: float) -> bool:
    last = state.number(f"opened:{occurrence.event}")
    if (
        now >= occurrence.closes_at
        or occurrence.starts_at == last
        or f"count:{source_name(occurrence)}" in state.notes
    ):
        return True
    # The count goes when the hold ends. Without it, a start before the last means a changed schedule.
    return occurrence.starts_at < last and now >= occurrence.ends_at


@dataclass(frozen=True)
class Triggered(Occurrence):
    """An occurrence that was asked for. Its lead begins at the request."""


def triggered(event: EventSettings, at: float) -> Triggered:
    start = round(at + event.lead, 3)
    return Triggered(event.name, at, start, start + event.hold)
