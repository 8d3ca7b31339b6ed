"""Which of a cache's index jobs are due, given what its shards have on record.

Nothing here remembers anything. An index job is due until every shard records it as done, so a flush, a new
deployment or a late start all lead to the same catching up.
"""

import math
from dataclasses import dataclass, field, replace

from warmer.config import Schedule
from warmer.loading.bound import BoundCache
from warmer.policy import revisions, windows
from warmer.policy.calendar import Occurrence
from warmer.policy.windows import Shift
from warmer.store import published
from warmer.store.index_state import KeySource, ShardState
from warmer.warming.occurrences import Occurrences, States, source_name
from warmer.warming.row_occurrences import RowOccurrences
from warmer.warming.unopened import Cutoff, cutoffs

RESOLVE_SLOTS = range(4)
AFTER_CUT = 0.2
"""A cutover's keys are audited this long after it. The very instant belongs to the readers."""


def held(states: States, now: float) -> bool:
    """Whether an event is holding keys of this cache."""
    return any(source.expires_at > now for state in states.values() for source in state.sources.values())


def cut_since_audit(state: ShardState) -> list[KeySource]:
    audited, until = state.number("audited") - AFTER_CUT, state.now - AFTER_CUT
    sources = *state.sources.values(), *state.foreign
    return [source for source in sources if any(audited <= cut < until for cut in source.cuts)]


def cut_since_published(state: ShardState) -> list[KeySource]:
    sources = *state.sources.values(), *state.foreign
    return [
        each for each in sources if any(state.number("published") < cut <= state.now for cut in each.cuts)
    ]


@dataclass
class IndexJobs:
    keep: bool = False
    hot: bool = False
    audit: bool = False
    audit_hottest: bool = False  # in place of an audit that is resting
    publish: bool = False
    events: list[Occurrence] = field(default_factory=list)
    expired: set[str] = field(default_factory=set)
    withdrawn: list[tuple[int, KeySource]] = field(default_factory=list)  # with the shard
    leftovers: set[str] = field(default_factory=set)  # notes
    shift: Shift | None = None
    cutoffs: list[Cutoff] = field(default_factory=list)

    def without_origin(self) -> "IndexJobs":
        """Those that go on in a pause, which must not let a cancelled sale go live, nor an old price stay."""
        blind = [each for each in self.cutoffs if each.blind]
        return IndexJobs(withdrawn=self.withdrawn, shift=self.shift, cutoffs=blind, publish=self.publish)

    def of_slot(self, slot: int) -> "IndexJobs":
        """Each of `RESOLVE_SLOTS` is a task of its own, so that a slow key query holds up nothing else."""
        if slot == 0:
            return IndexJobs(keep=self.keep)
        if slot == 1:
            # An opening comes second, or the withdrawal would drop what it has staged.
            missed = [each for each in self.cutoffs if not each.blind]
            return IndexJobs() if self.withdrawn else IndexJobs(events=self.events, cutoffs=missed)
        if slot == 2:
            return replace(self, keep=False, events=[], withdrawn=[], shift=None, cutoffs=[], publish=False)
        return self.without_origin()

    def __bool__(self) -> bool:
        return any(vars(self).values())


class Agenda:
    def __init__(self, schedule: Schedule, cache: BoundCache) -> None:
        self._schedule = schedule
        self._cache = cache
        self._keep = cache.settings.keep
        self._versions: dict[bytes, str] = {}
        self._occurrences = Occurrences(schedule, cache.name, cache.index.calendar)
        self._next_row_opens = self._next_cut = math.inf

    @property
    def keep_note(self) -> str:
        return f"next:keep:{self._version()}"

    @property
    def hot_note(self) -> str:
        return f"next:hot:{self._version()}"

    def occurrences(self, states: States) -> Occurrences:
        leaders = [state.leader for state in states.values() if state.leader]
        leading = max(leaders).calendar if leaders else self._cache.index.calendar
        if (found := self._occurrences).leading != leading:
            found = self._occurrences = Occurrences(self._schedule, self._cache.name, leading)
        return found

    def rows(self, states: States) -> RowOccurrences:
        return RowOccurrences(self.occurrences(states), states, self._cache.shards.salt)

    def due(self, states: States, now: float, paused: bool = False) -> IndexJobs:
        shards, occurrences, rows = states.values(), self.occurrences(states), self.rows(states)
        sources = {name: source for state in shards for name, source in state.sources.items()}
        jobs = IndexJobs()
        jobs.keep = self._keep.declared and any(s.number(self.keep_note) <= now for s in shards)
        # With no reads and no hot keys to let go, the round would have nothing to do.
        jobs.hot = bool(self._keep.hot) and any(
            s.number(self.hot_note) <= now and (s.reads or "hot" in sources) for s in shards
        )
        dependents = any(s.has_dependents for s in shards)
        jobs.audit = any(
            (s.kept or dependents)
            and s.number("next:audit") <= now
            and (s.number("audited") < self.voided_at(s, dependents) or cut_since_audit(s))
            for s in shards
        )
        jobs.audit_hottest = not jobs.audit and any(
            s.kept
            and s.number("next:audit:hottest") <= now
            and max(s.number("audited"), s.number("audited:hottest")) < self.cleared_at(s)
            for s in shards
        )
        if self._cache.settings.publish:
            jobs.publish = any(
                s.number("next:publish") <= now and (cut_since_published(s) or self.others_published(s))
                for s in shards
            )
            cuts = (cut for s in shards for each in (*s.sources.values(), *s.foreign) for cut in each.cuts)
            self._next_cut = min((cut for cut in cuts if cut > now), default=math.inf)
        for name, source in sources.items():
            unwanted = (name == "keep" and not self._keep.declared) or (name == "hot" and not self._keep.hot)
            if unwanted or 0 < source.expires_at <= now:
                jobs.expired.add(name)
        if shift := windows.shift_at(self._cache.settings, now):
            undone = (
                s.kept and s.number(f"shifted:{shift.stage}") != shift.closure.starts_at for s in shards
            )
            jobs.shift = shift if any(undone) else None
        jobs.withdrawn = [
            (shard, source)
            for shard, state in states.items()
            for source in (*state.sources.values(), *state.foreign)
            if source.ours
            and source.expires_at > now
            and not (rows.stands(source) if rows.judges(source) else occurrences.stands(source, state))
        ]
        for event in occurrences.events.values():
            if any(s.number(f"next:event:{event.name}") <= now for s in shards):
                jobs.events += occurrences.unopened(event, states, now)
        jobs.events += rows.due(now)
        jobs.cutoffs = cutoffs(self._cache.settings, occurrences, rows, states, now, paused)
        jobs.leftovers, self._next_row_opens = rows.leftovers(now), rows.next_opening(now)
        # One that is over as it opens is left until its keys are all in.
        jobs.expired -= {source_name(each) for each in jobs.events}
        return jobs

    def due_or_resting(self, states: States, now: float) -> IndexJobs:
        """With the events that failed to open, and only wait for their next attempt."""
        unrested = {
            shard: replace(s, notes={k: v for k, v in s.notes.items() if not k.startswith("next:event:")})
            for shard, s in states.items()
        }
        return self.due(unrested, now)

    def others_published(self, state: ShardState) -> bool:
        """Whether a deploy or a rollback is over, and has left another definition's values published."""
        note, own = published.note_of_definition(self._cache.shards)
        return state.running == 1 and state.notes.get(note, own) != own

    def cleared_at(self, state: ShardState) -> float:
        """When any number of values may last have been invalidated at once."""
        return state.voided_at if self._cache.settings.tags else state.number("voided")

    def voided_at(self, state: ShardState, dependents: bool) -> float:
        """When kept keys may last have lost their values without falling due."""
        if self._cache.settings.tags or dependents:
            return max(state.voided_at, state.tags_voided_at)
        return state.number("voided")

    def next_opening(self) -> float:
        return min(self._occurrences.next_opening(), self._next_row_opens, self._next_cut)

    def _version(self) -> str:
        """An index that another key set or definition left has no record under this name."""
        keep, definition = self._keep, self._cache.shards.definition
        if definition not in self._versions:
            terms = *revisions.key_parts(keep), keep.every, self._cache.settings.ttl, definition
            self._versions[definition] = revisions.digest(*terms)
        return self._versions[definition]
