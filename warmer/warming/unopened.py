"""Cutovers that come or have come without their occurrence being opened. Older values must still end there.

The notes here belong to the cache and not to an index, so a deploy does not make an occurrence look missed.
"""

from collections.abc import Iterator
from typing import NamedTuple

from warmer.config import CacheSettings, EventSettings
from warmer.policy.calendar import Occurrence
from warmer.store.index_state import ShardState
from warmer.warming.occurrences import Occurrences, States, Triggered, triggered
from warmer.warming.row_occurrences import RowOccurrences

LAST_CHANCE = 5.0
"""An occurrence that cannot be opened this long before a cutover is given up for that cutover."""


class Cutoff(NamedTuple):
    event: EventSettings
    occurrence: Occurrence
    instants: list[float]
    blind: bool  # its keys cannot be listed, so all values of the cache end

    @property
    def notes(self) -> dict[str, object]:
        return {f"cut:ended:{self.event.name}": repr(self.instants[-1])}


def cutoffs(
    cache: CacheSettings, timed: Occurrences, rows: RowOccurrences, states: States, now: float, paused: bool
) -> list[Cutoff]:
    """Those that are due, oldest first."""
    found, oldest = [], now - cache.ttl - cache.stale_while_revalidate
    for event, each in _candidates(cache.name, timed, rows, states, now):
        # A trigger is answered however late it is.
        over = now >= each.closes_at and not isinstance(each, Triggered)
        failing = now >= each.opens_at and any(
            s.notes.get(f"error:event:{event.name}") for s in states.values()
        )
        instants = [
            instant
            for instant in sorted({each.starts_at, each.ends_at})
            if (over or paused or failing)
            and oldest < instant <= now + LAST_CHANCE
            and not all(_is_covered(event, each, instant, state) for state in states.values())
        ]
        if instants:
            found.append(Cutoff(event, each, instants, paused or not over))
    return sorted(found, key=lambda cutoff: cutoff.instants[-1])


def _candidates(
    cache: str, timed: Occurrences, rows: RowOccurrences, states: States, now: float
) -> Iterator[tuple[EventSettings, Occurrence]]:
    for event in timed.events.values():
        if event.warm[cache].cutover:
            yield from ((event, each) for each in timed.recent(event, now, LAST_CHANCE))
            if asked := max((s.number(f"trigger:{event.name}") for s in states.values()), default=0.0):
                yield event, triggered(event, asked)
    yield from rows.cutovers(cache, now + LAST_CHANCE)


def _is_covered(event: EventSettings, each: Occurrence, instant: float, state: ShardState) -> bool:
    name, ended = event.name, state.number(f"cut:ended:{event.name}")
    if isinstance(each, Triggered):
        return instant <= ended or each.opens_at <= state.number(f"trigger:{name}:opened")
    opened = state.number(f"cut:opened:{name}") or state.number(f"opened:{name}")
    if event.cron:
        return instant <= ended or each.starts_at <= opened
    # An only occurrence may have been moved to an earlier time.
    return ended in (instant, each.ends_at) or each.starts_at == opened
