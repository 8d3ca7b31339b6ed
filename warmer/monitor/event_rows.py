"""Where an event `from` a table stands: its query, and then each of its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from warmer.config import EventSettings
from warmer.monitor.caches import CacheWatch
from warmer.monitor.events import event_status
from warmer.monitor.snapshot import EventStatus
from warmer.policy.event_rows import row_event

_TIME_TO_OPEN = 5.0
_OVER_SHOWN = 600.0
_URGENCY = "not ready", "warming", "no keys", "ready", "running", "scheduled"


def table_statuses(name: str, watches: Sequence[CacheWatch], now: float) -> list[EventStatus]:
    if not (event := watches[0].table(name)):
        return []
    status = EventStatus(name, "from table", list(event.warm))
    status.paused = all(watch.paused_until(now) for watch in watches)
    listings = filter(None, (watch.listing(name) for watch in watches))
    if not (listing := max(listings, key=lambda each: each.began, default=None)):
        return [status]
    status.rows, status.row_faults = listing.coming, list(listing.faults)
    statuses = [status]
    for row in listing.rows:
        own = _row_status(row_event(event, row), watches, row.seen_at, now)
        if own.missed_at or now < row.closes_at + _OVER_SHOWN:
            statuses.append(replace(own, row_of=name))
    return statuses


def without_rows(events: Sequence[EventStatus]) -> Iterator[EventStatus]:
    """One for each event of the schedule. A table's is that of the row which most needs watching."""
    for event in events:
        rows = [row for row in events if row.row_of == event.name and row.phase in _URGENCY]
        rows.sort(key=lambda row: _URGENCY.index(row.phase))
        if not event.row_of:
            yield replace(rows[0], name=event.name) if rows else event


def _row_status(
    event: EventSettings, watches: Sequence[CacheWatch], seen_at: float, now: float
) -> EventStatus:
    status = event_status(event, watches, seen_at, now)
    if status.phase == "not ready" and now < seen_at + _TIME_TO_OPEN:
        status.phase = "warming"
    return status
