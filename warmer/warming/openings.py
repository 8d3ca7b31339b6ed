"""What opening an occurrence writes in an index: its source, its queues and its notes."""

from typing import Any

from warmer.config import CacheSettings, EventSettings
from warmer.policy.calendar import Occurrence
from warmer.store.index import URGENT, stage_queue
from warmer.store.index_state import KeySource
from warmer.warming.occurrences import Triggered, source_name


def source_of(
    cache: CacheSettings, event: EventSettings, occurrence: Occurrence, terms: str, now: float
) -> KeySource:
    name, ends_at = source_name(occurrence), occurrence.ends_at
    if not event.warm[cache.name].cutover:
        return KeySource(name, ends_at, (), event.lead, terms)
    # Instants that have passed count too: after a late start, values from before them are outdated.
    cuts = tuple(sorted({occurrence.starts_at, ends_at}))
    # Kept a little past the end, so that a load that spans the last cutover still finds it.
    linger = cache.origin.timeout + 1
    return KeySource(name, max(ends_at, now) + linger, cuts, event.lead, terms)


def queues_of(source: KeySource, since: float, now: float) -> list[tuple[Any, ...]]:
    """Where an occurrence's keys go, for values that are loaded after `since`."""
    stages = [(stage_queue(cut), max(since, cut - source.lead), cut) for cut in source.cuts if cut > now]
    return [(URGENT, since), *stages]


def notes_of(occurrence: Occurrence, count: int) -> dict[str, object]:
    event, source = occurrence.event, source_name(occurrence)
    notes: dict[str, object] = {f"count:{source}": count or "", f"withdrawn:{source}": ""}
    notes[f"size:{event}"] = f"{occurrence.starts_at:.3f} {count}"  # this outlasts the source
    if isinstance(occurrence, Triggered):
        asked = repr(occurrence.opens_at)
        return notes | {f"triggered:{event}": asked, f"trigger:{event}:opened": asked}
    return notes | dict.fromkeys((f"opened:{event}", f"cut:opened:{event}"), repr(occurrence.starts_at))
