"""A cache's index jobs. All of them come down to keeping some keys and letting others go."""

import contextlib
import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from warmer.errors import RedisUnavailable, Unavailable
from warmer.loading.bound import BoundCache
from warmer.loading.runtime import Runtime
from warmer.origins import describe
from warmer.policy.budget import Priority
from warmer.policy.calendar import Occurrence
from warmer.policy.event_rows import parent_of
from warmer.store import published
from warmer.store.cutoffs import cut_off, cut_off_all
from warmer.store.fleet import Upcoming
from warmer.store.index import Edit
from warmer.store.index_state import KeySource, ShardState
from warmer.store.layout import pages
from warmer.warming import keysets
from warmer.warming.agenda import Agenda, cut_since_audit, cut_since_published, held
from warmer.warming.occurrences import Triggered, event_and_start
from warmer.warming.openings import notes_of, queues_of, source_of
from warmer.warming.row_occurrences import RowOccurrence
from warmer.warming.unopened import Cutoff

log = logging.getLogger("warmer")

_RETRY = 3.0
_BETWEEN_AUDITS = 0.1
_HOTTEST = 2000  # as many as readers count by default
_REST = 10
"""An index job rests this many times as long as it took, so that a large set does not hog its origin."""


class Round:
    """One pass over one slot's index jobs that are due. `report` says what it did."""

    def __init__(self, runtime: Runtime, cache: BoundCache, agenda: Agenda) -> None:
        self._runtime = runtime
        self._cache = cache
        self._agenda = agenda
        self._index = cache.index
        self._clock = runtime.clock
        self._states = cache.index.poll()
        self._occurrences = agenda.occurrences(self._states)
        self._rows = agenda.rows(self._states)
        self.report: dict[str, Any] = {"cache": cache.name}

    def run(self, slot: int) -> dict[str, Any]:
        agenda, settings, now = self._agenda, self._cache.settings, self._clock.now()
        paused = self._runtime.fleet.paused_until(settings.name, settings.origin.name) > now
        jobs = agenda.due(self._states, now, paused).of_slot(slot)
        for shard, source in jobs.withdrawn:
            with contextlib.suppress(RedisUnavailable):
                self._withdraw(shard, source)
        if shift := jobs.shift:
            with contextlib.suppress(RedisUnavailable):
                self._index.shift(self._states, shift)
                self._index.note(self._states, {f"shifted:{shift.stage}": repr(shift.closure.starts_at)})
                self.report["shifted"] = f"to {shift.stage} a closed window"
        if jobs.publish:
            self._attempt("publish", "next:publish", self._publish)
        if jobs.cutoffs:  # before any opening, whose note would hide an earlier miss
            with contextlib.suppress(RedisUnavailable):
                self._cut_off(jobs.cutoffs)
        for occurrence in jobs.events:
            self._attempt(
                f"event:{occurrence.event}", f"next:event:{occurrence.event}", partial(self._open, occurrence)
            )
        if jobs.hot:
            self._attempt("hot", agenda.hot_note, self._keep_hot)
        if jobs.keep:
            self._attempt("keep", agenda.keep_note, self._keep_declared)
        if jobs.audit:
            # Time in which no audit was needed counts as rest, so only a run of clears has to wait.
            idle = now - max(state.number("next:audit") for state in self._states.values())
            self._attempt("audit", "next:audit", self._audit, rested=max(idle, 0.0))
        if jobs.audit_hottest:
            self._attempt("audit", "next:audit:hottest", self._audit_hottest)
        for name in jobs.expired:
            with contextlib.suppress(RedisUnavailable):
                self.report["released"] = [*self.report.get("released", []), name]
                self._sweep(name, None)
                self._index.note(self._states, {f"count:{name}": ""})
        if jobs.leftovers:
            self._index.note(self._states, dict.fromkeys(jobs.leftovers, ""))
            self.report["forgotten"] = len(jobs.leftovers)
        return self.report

    def _attempt(
        self, name: str, timer: str, job: Callable[[], tuple[float, dict[str, object]]], rested: float = 0.0
    ) -> None:
        """Do a job, which returns the least time until its next turn, and its notes."""
        began = time.monotonic()
        try:
            pause, notes = job()
            notes[f"error:{name}"] = notes[f"failing:{name}"] = ""
            pause = pause and max(pause, _REST * (time.monotonic() - began) - rested)
        except Exception as error:
            # The keys of the last good round stay.
            problem = self.report["error"] = describe(error, self._runtime.schedule)
            waiting = isinstance(error, Unavailable | RedisUnavailable)
            pause = 1.0 if waiting else max(_RETRY, min(_REST * (time.monotonic() - began), 30.0))
            notes = {f"error:{name}": problem}
            if not any(state.notes.get(f"error:{name}") for state in self._states.values()):
                notes[f"failing:{name}"] = self._clock.now()
                extra = {"event": "resolve_failed", "cache": self._cache.name}
                log.warning("Cannot resolve %s of %s: %s", name, self._cache.name, problem, extra=extra)
        self._index.note(self._states, {**notes, timer: self._clock.now() + pause})

    def _keep_declared(self) -> tuple[float, dict[str, object]]:
        keep = self._cache.settings.keep
        found = keysets.declared(self._cache, keep, self._clock.now(), Priority.EVENT)
        with contextlib.closing(found):
            self.report["kept"] = count = self._replace(KeySource("keep"), found)
        return keep.every, {"count:keep": count}

    def _keep_hot(self) -> tuple[float, dict[str, object]]:
        settings = self._cache.settings
        self.report["hot"] = count = self._replace(
            KeySource("hot"), pages(list(self._cache.parse(keysets.hot(self._runtime, self._cache))))
        )
        # A key must be taken on before the value that made it hot expires.
        return min(settings.keep.every, settings.ttl / 4), {"count:hot": count}

    def _audit(self) -> tuple[float, dict[str, object]]:
        """Find the kept keys that `clear`, a tag, a dependency or a cutover left without a value."""
        began, count = self._clock.now(), 0
        dependents = any(state.has_dependents for state in self._states.values())
        if any(map(self._was_cleared, self._states.values())):
            # Reloads keep pace with the scan, so a hot key that it finds last would be loaded last.
            self._audit_hottest()
        for shard, state in list(self._states.items()):
            for page in self._suspects(shard, state):
                self._lose(self._index.keep(self._known(page), began, self._routine()).unanswered)
                count += len(page)
            for page in self._dependents(shard, state) if dependents else ():
                count += self._cache.entries.reads.outdate_dependents(self._known(page))
            if shard in self._states:
                # As of the poll: what happened since is for the next audit.
                self._index.note({shard: state}, {"audited": state.now})
        self.report["audited"] = count
        return _BETWEEN_AUDITS, {}

    def _audit_hottest(self) -> tuple[float, dict[str, object]]:
        """The most read keys are few, so they need not wait out the rest that follows a long audit."""
        began = self._clock.now()
        for page in pages(list(self._cache.parse(self._index.hot.hottest(_HOTTEST)))):
            self._lose(self._index.keep(page, began, self._routine()).unanswered)
        for shard, state in self._states.items():
            self._index.note({shard: state}, {"audited:hottest": state.now})
        return _BETWEEN_AUDITS, {}

    def _publish(self) -> tuple[float, dict[str, object]]:
        """Publish the values that a cutover or a deploy has brought into force, the most read first."""
        (state,), cache = self._states.values(), self._cache
        notes: dict[str, object] = {"published": state.now}
        found = [self._index.members(0, each.name, each.revision) for each in cut_since_published(state)]
        if self._agenda.others_published(state):
            found.append(published.published_keys(cache.shards))
            notes.update([published.note_of_definition(cache.shards)])
        for page in itertools.chain(pages(self._index.hot.hottest(_HOTTEST)), *found):
            cache.entries.publish(self._known(page))
            self.report["published"] = self.report.get("published", 0) + len(page)
        return 0.0, notes

    def _was_cleared(self, state: ShardState) -> bool:
        return state.number("audited") < self._agenda.cleared_at(state)

    def _suspects(self, shard: int, state: ShardState) -> Iterator[list[str]]:
        audited = state.number("audited")
        tagged = bool(self._cache.settings.tags)
        if self._was_cleared(state):
            yield from self._index.members(shard, None)
            return
        if tagged and audited < state.tags_voided_at:
            yield from self._index.voided(shard, audited)
        for source in cut_since_audit(state):
            yield from self._index.members(shard, source.name, source.revision)

    def _dependents(self, shard: int, state: ShardState) -> Iterator[list[str]]:
        audited = state.number("audited")
        if audited < state.voided_at:
            yield from self._index.members(shard, None)
        if audited < state.tags_voided_at:
            yield from self._index.dependents(shard, audited)

    def _withdraw(self, shard: int, source: KeySource) -> None:
        event, start = event_and_start(source)
        with contextlib.suppress(RedisUnavailable):  # the fleet's shard may be another
            for at in source.cuts or [start]:
                self._runtime.fleet.retract(Upcoming(self._cache.name, source.name, at, bool(source.cuts)))
        state = self._states[shard]
        if not self._rows.judges(source):
            false_start = self._occurrences.false_start(source, state)
        else:  # a feed has replaced the values since, or is about to
            false_start = None if self._cache.settings.follow else self._rows.false_start(source, state.now)
        if source.cuts:
            self._index.note({shard: state}, {f"cut:opened:{event}": ""})
        self._index.withdraw(shard, source, false_start, of_row=event != parent_of(event))
        if source.name not in self.report.setdefault("withdrawn", []):
            self.report["withdrawn"].append(source.name)
            extra = {"event": "event_withdrawn", "name_of_event": event, "cache": self._cache.name}
            log.info("Event %s has changed: withdrawing its keys of %s", event, self._cache.name, extra=extra)

    def _cut_off(self, cutoffs: list[Cutoff]) -> None:
        """End the values from before cutovers that were not opened: of their keys, or else of all keys."""
        cache, notes = self._cache, dict[str, object]()
        blind = [each for each in cutoffs if each.blind or not self._cut_off_keys(each)]
        for shard in list(self._states) if blind else ():
            try:
                cut_off_all(cache.shards, shard, {at for each in blind for at in each.instants})
            except RedisUnavailable:
                self._lose({shard})
        for each in cutoffs:
            notes |= each.notes
        self._index.note(self._states, notes)
        self.report["cut_off"] = sorted({each.event.name for each in cutoffs})
        for name in {each.event.name for each in blind}:
            extra = {"event": "event_cut_off", "name_of_event": name, "cache": cache.name}
            message = "Event %s cannot list its keys: all older values of %s expire at its cutover"
            log.warning(message, name, cache.name, extra=extra)

    def _cut_off_keys(self, cutoff: Cutoff) -> bool:
        """False if they cannot be listed."""
        cache, start = self._cache, cutoff.occurrence.starts_at
        found = keysets.everything(cache, cutoff.event.warm[cache.name], start, Priority.EVENT)
        try:
            with contextlib.closing(found):
                for page in found:
                    cut_off(cache.shards, cutoff.instants, page)
        except RedisUnavailable:
            raise
        except Exception:
            return False
        return True

    def _open(self, occurrence: Occurrence) -> tuple[float, dict[str, object]]:
        """Queue an event's keys for a reload, keep them through its hold, and stage its cutovers."""
        if isinstance(occurrence, RowOccurrence):
            return 0.0, self._open_row(occurrence)
        cache, event = self._cache, self._occurrences.events[occurrence.event]
        keyset, now = event.warm[cache.name], self._clock.now()
        terms = self._occurrences.terms(event.name, isinstance(occurrence, Triggered))
        source = source_of(self._cache.settings, event, occurrence, terms, now)
        found = keysets.everything(cache, keyset, occurrence.starts_at, Priority.EVENT)
        with contextlib.closing(found):
            count = self._replace(source, found, queues_of(source, occurrence.opens_at, now))
        self._tell_of(occurrence, source, count)
        return 0.0, notes_of(occurrence, count)

    def _open_row(self, occurrence: RowOccurrence) -> dict[str, object]:
        """Bring a row's keys up to date. Only those that have come, gone or changed are loaded again."""
        began, index, is_new = self._clock.now(), self._index, occurrence.is_new
        keyset, row = occurrence.settings.warm[self._cache.name], occurrence.row
        marks = keysets.marked(self._cache, keyset, row, with_hot=is_new)
        now = self._clock.now()
        source = source_of(self._cache.settings, occurrence.settings, occurrence, occurrence.dated_terms, now)
        held = {text: mark for at in self._states for text, mark in index.marks(at, source.name).items()}
        gone = [text for text, mark in held.items() if text not in marks and mark != keysets.HOT]
        changed = [text for text, mark in marks.items() if held.get(text) != mark]
        index.leave(source.name, gone)
        # What another revision has staged since the row became known stays in place until it is reloaded.
        edit = Edit(marks, occurrence.due_since if is_new else math.inf)
        self._keep(source, pages(changed), now, 0, queues_of(source, now, now), edit)
        if is_new or changed:
            self._tell_of(occurrence, source, len(changed))
        count = len(held.keys() | marks.keys()) - len(gone)
        self.report.setdefault("rows", {})[occurrence.event] = count
        return notes_of(occurrence, count) | occurrence.resolved(began, now)

    def _tell_of(self, occurrence: Occurrence, source: KeySource, count: int) -> None:
        cache, event = self._cache.name, occurrence.event
        for instant in source.cuts or [round(occurrence.starts_at, 3)]:
            self._runtime.fleet.announce(Upcoming(cache, source.name, instant, bool(source.cuts)))
        self.report.setdefault("events", {})[event] = count
        extra = {"event": "event_opened", "name_of_event": event, "cache": cache, "keys": count}
        log.info("Event %s: warming %d keys of %s", event, count, cache, extra=extra)

    def _replace(
        self, source: KeySource, found: Iterable[list[str]], queues: Sequence[tuple[Any, ...]] = ()
    ) -> int:
        """Make these the keys of a source. Returns how many they are."""
        began = self._clock.now()
        # A key leaves an occurrence only by its withdrawal, which takes back what was staged for it.
        round_id = 0 if source.expires_at else int(began * 100)
        self._keep(source, found, began, round_id, queues)
        return self._sweep(source.name, round_id)

    def _keep(
        self,
        source: KeySource,
        found: Iterable[list[str]],
        began: float,
        round_id: int,
        queues: Sequence[tuple[Any, ...]],
        edit: Edit | None = None,
    ) -> None:
        routine = self._routine() or source.expires_at > began
        for page in found:
            kept = self._index.keep(self._known(page), began, routine, source, round_id, queues, edit)
            self._lose(kept.unanswered)
            self._cache.entries.reads.outdate_dependents(kept.dependents)
            self._cache.entries.publish(kept.unpublished)

    def _sweep(self, source: str, round_id: int | None) -> int:
        total = 0
        for shard in list(self._states):
            with contextlib.suppress(RedisUnavailable):
                total += self._index.sweep(shard, source, round_id)
        return total

    def _known(self, page: list[str]) -> list[str]:
        return list(self._cache.parse(page)) if self._cache.settings.tags else page

    def _routine(self) -> bool:
        return self._cache.settings.refresh == "routine" or held(self._states, self._clock.now())

    def _lose(self, shards: set[int]) -> None:
        """A shard that missed a page must not be swept, nor note the job as done."""
        self._states = {shard: state for shard, state in self._states.items() if shard not in shards}
        if not self._states:
            raise RedisUnavailable("Redis did not take the keys")
