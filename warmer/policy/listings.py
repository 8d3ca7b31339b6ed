"""What the workers record of an event's table: the rows around now, and when to look at it next."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from warmer.config import EventSettings
from warmer.policy.event_rows import Row, row_name

MOST_OPEN = 100
"""Rows of one event in their lead or hold. Each adds a lookup to every load of a cache it cuts over."""

LAST_LOOK = 5.0
"""The table is read this long before each start and end, which leaves time to withdraw and stage again."""

_LOOK_AFTER = 0.2
_NEAR = 3600.0  # rows this near to now are listed, and so go on while the query fails
_FAR_ROWS = 20  # beyond those, on each side of now
_PAST = 86400.0
_CLOCK_ERROR = 1.0
_MOST_FAULTS = 10


class Listing(NamedTuple):
    """One result. `rows` are in order of their starts, apart from those that are over, which come first."""

    began: float
    ended: float
    rows: tuple[Row, ...]
    coming: int  # rows that are not over, listed or not
    faults: tuple[str, ...]


def make_listing(
    event: EventSettings,
    rows: Sequence[Row],
    faults: Sequence[str],
    earlier: Iterable[Row],
    began: float,
    ended: float,
) -> Listing:
    """`rows` and `faults` are those of `read_rows`; `earlier` are the rows of the last listing."""
    assert event.table
    before = {row.id: row for row in earlier}
    next_opens_by = ended + event.table.every + event.lead
    listed = [
        old if (old := before.get(row.id)) and old[:4] == row[:4] else row._replace(seen_at=ended)
        for row in _nearest(rows, lambda row: row.starts_at < next_opens_by + _NEAR)
    ]
    # A query may leave out what has ended, and that is not a withdrawal.
    ids = {row.id for row in rows}
    over = [
        row
        for row in sorted(before.values(), key=lambda row: -row.closes_at)
        if row.id not in ids and ended - _PAST < row.closes_at <= ended + _CLOCK_ERROR
    ]
    over = _nearest(over, lambda row: row.closes_at > ended - _NEAR)[::-1]
    shown = abridged(event, faults)
    if refused := [row for row in rows[MOST_OPEN:] if row.starts_at <= next_opens_by]:
        more = f" and {len(refused) - 1:,} later rows" if refused[1:] else ""
        shown.append(
            f"{row_name(event.name, refused[0].id)}{more}: only {MOST_OPEN} rows can be in their lead or "
            "hold at once (select one row for sales that share their times, or shorten `lead`)"
        )
    return Listing(began, ended, (*over, *listed), len(rows), tuple(shown))


def abridged(event: EventSettings, faults: Sequence[str]) -> list[str]:
    more = len(faults) - _MOST_FAULTS
    return [
        *faults[:_MOST_FAULTS],
        *[f"{more:,} more rows of {event.name}, which have faults too"] * (more > 0),
    ]


def next_look(rows: Iterable[Row], after: float) -> float | None:
    """Just before each start and end, and just after it for what changed in between."""
    instants = (instant for row in rows for instant in (row.starts_at, row.ends_at))
    looks = (look for instant in instants for look in (instant - LAST_LOOK, instant + _LOOK_AFTER))
    return min((look for look in looks if look > after), default=None)


def _nearest(rows: Sequence[Row], is_near: Callable[[Row], bool]) -> list[Row]:
    return [row for place, row in enumerate(rows[:MOST_OPEN]) if place < _FAR_ROWS or is_near(row)]
