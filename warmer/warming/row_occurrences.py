"""The occurrences that the rows of a cache's `from` events stand for, going by the listings in its notes.

Only a listing can end a row. Without one, or with one older than a row's keys, the row is left as it is.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from warmer.config import EventSettings
from warmer.policy import revisions
from warmer.policy.calendar import Occurrence
from warmer.policy.event_rows import Row, parent_of, row_event, row_name
from warmer.policy.listings import Listing, next_look
from warmer.store import listings
from warmer.store.index_state import KeySource
from warmer.warming.occurrences import Occurrences, States, event_and_start, is_withdrawn, source_name

_LISTING_LIFE = 86400.0
_REST = 10  # a row's key query rests this many times as long as it took


@dataclass(frozen=True)
class RowOccurrence(Occurrence):
    """Its keys are resolved when it opens, and again after each listing."""

    settings: EventSettings = field(compare=False)
    row: Row
    terms: str
    listing: Listing = field(compare=False)
    is_new: bool = False  # to this index

    @property
    def due_since(self) -> float:
        return max(self.opens_at, self.row.seen_at) if self.is_new else self.listing.ended

    @property
    def dated_terms(self) -> str:
        return f"{self.terms}@{self.listing.began!r}"

    def resolved(self, began: float, ended: float) -> dict[str, object]:
        """The note that says so. A slow query rests, but misses no look before a start or an end."""
        look = next_look([self.row], self.listing.began) or math.inf
        rests_until = max(self.listing.ended, min(began + _REST * (ended - began), look))
        return {f"resolved:{source_name(self)}": f"{self.terms} {rests_until!r}"}


class RowOccurrences:
    def __init__(self, occurrences: Occurrences, states: States, salt: str) -> None:
        self._occurrences = occurrences
        self._states = states
        self._notes: set[str] = set()
        self.listings: dict[str, Listing | None] = {}
        for event, queries in occurrences.queries.items():
            notes = [listings.listing_note(event, query, salt) for query in queries]
            found = (listings.newest(state.notes.get(note) for state in states.values()) for note in notes)
            self.listings[event] = next(filter(None, found), None)
            self._notes.update(notes)
        self._rows = {
            row_name(event, row.id): row
            for event, listing in self.listings.items()
            for row in (listing.rows if listing else ())
        }

    def judges(self, source: KeySource) -> bool:
        return parent_of(event_and_start(source)[0]) in self.listings

    def stands(self, source: KeySource) -> bool:
        name = event_and_start(source)[0]
        listing = self.listings[parent_of(name)]
        if source.withdrawn:
            return False
        if listing is None or _listed_at(source) > listing.began:
            return True
        return name in self._rows and source.terms.partition("@")[0] == self._terms(name)

    def false_start(self, source: KeySource, now: float) -> float | None:
        """The start of a source that is running, if its row is not."""
        if not source.cuts or source.cuts[0] > now or source.cuts[0] < source.cuts[-1] <= now:
            return None
        name = event_and_start(source)[0]
        # An event that has only just moved into a table may be any of its rows.
        rows = [row for each, row in self._rows.items() if name in (each, parent_of(each))]
        return None if any(row.starts_at <= now < row.closes_at for row in rows) else source.cuts[0]

    def due(self, now: float) -> list[RowOccurrence]:
        """Those whose keys are to be resolved, the nearest to a start or an end first."""
        found = [each for name in self._rows if (each := self._due(name, now))]
        return sorted(found, key=lambda each: each.starts_at if each.starts_at > now else each.ends_at)

    def cutovers(self, cache: str, until: float) -> Iterator[tuple[EventSettings, Occurrence]]:
        """The rows that cut this cache over and start by then, with those that are over."""
        for name, row in self._rows.items():
            event = self._occurrences.tables.get(parent_of(name))
            if event and event.warm[cache].cutover and row.starts_at <= until:
                times = row.starts_at - event.lead, row.starts_at, row.ends_at
                yield row_event(event, row), Occurrence(name, *times)

    def next_opening(self, now: float) -> float:
        tables = self._occurrences.tables
        openings = (
            row.starts_at - tables[parent_of(name)].lead
            for name, row in self._rows.items()
            if parent_of(name) in tables
        )
        return min((at for at in openings if at > now), default=math.inf)

    def leftovers(self, now: float) -> set[str]:
        """The notes of rows that have gone or moved, and the listings of queries that nobody runs."""
        notes = {name: text for state in self._states.values() for name, text in state.notes.items()}
        found = {
            name
            for name, text in notes.items()
            if name.startswith(listings.PREFIX)
            and name not in self._notes
            and listings.began_of(text) < now - _LISTING_LIFE
        }
        of_rows = {name for name in notes if "[" in name and self.listings.get(_event_of(name), True)}
        return found | (of_rows and of_rows - set(self._notes_in_use()))

    def _notes_in_use(self) -> Iterator[str]:
        sources = {name for state in self._states.values() for name in state.sources}
        for name, row in self._rows.items():
            sources.add(source_name(Occurrence(name, 0.0, row.starts_at, row.ends_at)))
            kinds = "opened", "size", "next:event", "error:event", "cut:opened", "cut:ended"
            yield from (f"{kind}:{name}" for kind in kinds)
        yield from (f"{kind}:{source}" for source in sources for kind in ("count", "withdrawn", "resolved"))

    def _terms(self, name: str) -> str:
        row = self._rows[name]
        return revisions.digest(row.starts_at, row.ends_at, self._occurrences.key_terms(parent_of(name)))

    def _due(self, name: str, now: float) -> RowOccurrence | None:
        row, states = self._rows[name], self._states.values()
        event, listing = self._occurrences.tables.get(parent_of(name)), self.listings[parent_of(name)]
        if not (event and listing and row.starts_at - event.lead <= now < row.closes_at):
            return None
        occurrence = Occurrence(name, row.starts_at - event.lead, row.starts_at, row.ends_at)
        source, terms = source_name(occurrence), self._terms(name)
        held = [state.sources[source] for state in states if source in state.sources]
        if any(_listed_at(each) > listing.began for each in held):
            return None
        if all(state.number(f"next:event:{name}") > now for state in states):
            return None
        notes = [state.notes.get(f"resolved:{source}", " ").split(" ") for state in states]
        is_new = any(note[0] != terms for note in notes) or any(is_withdrawn(occurrence, s) for s in states)
        holds = now < row.ends_at or any(each.expires_at > now for each in held)
        if not (is_new or (holds and any(listing.ended > float(note[1]) for note in notes))):
            return None
        times = occurrence.opens_at, row.starts_at, row.ends_at
        return RowOccurrence(name, *times, row_event(event, row), row, terms, listing, is_new)


def _listed_at(source: KeySource) -> float:
    """When the query began on whose word the source was last written."""
    return float(source.terms.partition("@")[2] or 0)


def _event_of(note: str) -> str:
    return parent_of(note).rpartition(":")[2]
