"""The occurrences of a cache's events, by the word of the revision that was deployed last.

Values belong to no one revision, so two of them must not cut over at different times. An older revision
warms its own keys, but only for events that the newest still has, and at the newest's times.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from warmer.config import EventSettings, Schedule
from warmer.policy import calendar, revisions
from warmer.policy.calendar import Occurrence
from warmer.store.index_state import KeySource, ShardState
from warmer.store.triggers import TRIGGER_LIFE

States = Mapping[int, ShardState]


@dataclass(frozen=True)
class Triggered(Occurrence):
    """An occurrence that was asked for. Its lead begins at the request."""


def triggered(event: EventSettings, at: float) -> Triggered:
    start = round(at + event.lead, 3)
    return Triggered(event.name, at, start, start + event.hold)


def source_name(occurrence: Occurrence) -> str:
    return f"event:{occurrence.event}:{occurrence.starts_at:.3f}"


def event_and_start(source: KeySource) -> tuple[str, float]:
    event, _, start = source.name.removeprefix("event:").rpartition(":")
    return event, float(start)


def is_withdrawn(occurrence: Occurrence, state: ShardState) -> bool:
    return f"withdrawn:{source_name(occurrence)}" in state.notes


class Occurrences:
    """`events` are the cache's own, as the calendar `leading` has them, and `tables` those with `from`.

    `queries` says whose listing to go by: the leading revision's, or until it has one, this revision's.
    """

    def __init__(self, schedule: Schedule, cache: str, leading: str) -> None:
        self.leading = leading
        self._announced = revisions.read_calendar(leading)
        self.events: dict[str, EventSettings] = {}
        self.tables: dict[str, EventSettings] = {}
        self.queries = {name: [each.table] for name, each in self._announced.items() if each.table}
        for name, event in schedule.events.items():
            if cache not in event.warm or not (announced := self._announced.get(name)):
                continue
            if announced.table:
                self.tables[name] = _following(event, cache, announced)
                self.queries[name] += [revisions.table_digest(event, event.table)] if event.table else []
            elif not event.table:  # otherwise its keys need a row
                self.events[name] = _following(event, cache, announced)
        # Cron arithmetic is slow, so its answers are kept.
        self._open: dict[str, tuple[float, list[Occurrence]]] = {}
        self._recent: dict[str, tuple[float, list[Occurrence]]] = {}
        self._starts: dict[str, bool] = {}

    def terms(self, event: str, by_trigger: bool) -> str:
        """With its start, all that an occurrence's staged values and held keys depend on."""
        times, keys, cutover, _ = self._announced[event]
        return revisions.digest(times.hold, keys, cutover, times.lead if by_trigger else None)

    def key_terms(self, event: str) -> tuple[str, bool]:
        return self._announced[event].keys, self._announced[event].cutover

    def next_opening(self) -> float:
        return min((until for until, _ in list(self._open.values())), default=math.inf)

    def unopened(self, event: EventSettings, states: States, now: float) -> list[Occurrence]:
        found = [
            each
            for each in self._open_now(event, now)
            if not all(_opened(each, s, now) for s in states.values())
        ]
        asked = max((s.number(f"trigger:{event.name}") for s in states.values()), default=0.0)
        last = triggered(event, asked)
        if now < asked + TRIGGER_LIFE and not all(_answered(last, s, now) for s in states.values()):
            found.append(last)
        return found

    def recent(self, event: EventSettings, now: float, ahead: float) -> list[Occurrence]:
        """The last few that have started, or will within `ahead` seconds."""
        until, found = self._recent.get(event.name, (-math.inf, []))
        if now + ahead >= until:
            found = calendar.last_occurrences(event, now + ahead)
            self._recent[event.name] = calendar.next_start(event, now + ahead) or math.inf, found
        return found

    def stands(self, source: KeySource, state: ShardState) -> bool:
        """Whether an occurrence that was opened is still on the calendar, as it was then."""
        event, start = event_and_start(source)
        if source.withdrawn or event not in self._announced:
            return False
        if source.terms:
            return source.terms == self.terms(event, by_trigger=True) or (
                source.terms == self.terms(event, by_trigger=False) and self._is_scheduled(source)
            )
        # 0.1.0 opened it, and recorded only its times.
        times, _, cutover, _ = self._announced[event]
        ends_at = source.cuts[-1] if source.cuts else source.expires_at
        same = cutover == bool(source.cuts) and abs(ends_at - start - times.hold) < 0.002
        by_trigger = start <= state.number(f"trigger:{event}") + times.lead + 0.001
        return same and (by_trigger or self._is_scheduled(source))

    def false_start(self, source: KeySource, state: ShardState) -> float | None:
        """The instant of a cutover that has passed, unless an event still runs from then."""
        if not source.cuts or (start := source.cuts[0]) > state.now:
            return None
        for times, _, cutover, _ in self._announced.values():
            asked = triggered(times, state.number(f"trigger:{times.name}"))
            starts_then = asked.starts_at == start or calendar.is_start(times, start)
            if cutover and starts_then and (not times.hold or state.now < start + times.hold):
                return None
        return start

    def _is_scheduled(self, source: KeySource) -> bool:
        if (known := self._starts.get(source.name)) is None:
            event, start = event_and_start(source)
            if len(self._starts) > 1000:
                self._starts = {}
            known = self._starts[source.name] = calendar.is_start(self._announced[event].times, start)
        return known

    def _open_now(self, event: EventSettings, now: float) -> list[Occurrence]:
        until, found = self._open.get(event.name, (-math.inf, []))
        if now >= until:
            start = calendar.next_start(event, now + event.lead)
            found = calendar.open_occurrences(event, now)
            self._open[event.name] = (start - event.lead if start else math.inf), found
        return found


def _following(event: EventSettings, cache: str, announced: revisions.Announced) -> EventSettings:
    # Only a revision with a cutover of its own is known to have a loader that can answer for a time to come.
    keys = replace(event.warm[cache], cutover=event.warm[cache].cutover and announced.cutover)
    return replace(announced.times, warm={**event.warm, cache: keys})


def _opened(occurrence: Occurrence, state: ShardState, now: float) -> bool:
    if now >= occurrence.closes_at:
        return True
    if is_withdrawn(occurrence, state):
        return False
    last = state.number(f"opened:{occurrence.event}")
    if occurrence.starts_at == last or f"count:{source_name(occurrence)}" in state.notes:
        return True
    # The count goes when the hold ends. Without it, a start before the last means a changed schedule.
    return occurrence.starts_at < last and now >= occurrence.ends_at


def _answered(occurrence: Triggered, state: ShardState, now: float) -> bool:
    asked, over = occurrence.opens_at, now >= occurrence.ends_at
    if state.number(f"triggered:{occurrence.event}") >= asked:
        return over or not is_withdrawn(occurrence, state)
    # A new index does not repeat what another had finished with before it.
    return (
        over and asked <= state.number(f"trigger:{occurrence.event}:opened") and asked < state.number("index")
    )
