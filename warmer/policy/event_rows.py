"""The rows of an event's `from` query. Each stands as an `at` event of its own, named like `sales[7]`."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import quote
from uuid import UUID

from warmer.config import EventSettings, parse_time
from warmer.config.settings import EventId
from warmer.config.words import Invalid
from warmer.errors import WarmerError
from warmer.policy import calendar
from warmer.policy.results import digest_of

_DAY = 86400.0
_LONGEST_ID = 200
_EPOCH_SECONDS = 1e8, 1e11  # 1973 to 5138; below are Julian days and 20271111, above are milliseconds
_COLUMNS = "id", "starts_at", "ends_at"


class Row(NamedTuple):
    id: EventId
    starts_at: float
    ends_at: float
    details: str = ""  # a digest of its other columns
    seen_at: float = 0.0  # since when the workers have known it as it is

    @property
    def closes_at(self) -> float:
        return calendar.Occurrence("", 0.0, self.starts_at, self.ends_at).closes_at


class _BadRow(Exception):
    """Says what is wrong, and what to do."""


def row_name(event: str, event_id: EventId) -> str:
    """Safe to print and to put in a Redis key, and different for different ids."""
    text = event_id.hex() if isinstance(event_id, bytes) else str(event_id)
    spelt = (c if c.isprintable() and c not in "%[]" else quote(c, errors="surrogatepass") for c in text)
    return f"{event}[{''.join(spelt)}]"


def parent_of(name: str) -> str:
    """The name in the schedule, of a row's event or of any other."""
    return name.partition("[")[0]


def row_event(event: EventSettings, row: Row) -> EventSettings:
    return replace(
        event,
        name=row_name(event.name, row.id),
        warm={cache: replace(keys, event_id=row.id) for cache, keys in event.warm.items()},
        at=datetime.fromtimestamp(row.starts_at, event.timezone),
        hold=row.ends_at - row.starts_at,
        table=None,
    )


def read_rows(
    event: EventSettings, columns: Sequence[str], result: Iterable[Sequence[Any]], now: float
) -> tuple[list[Row], list[str]]:
    """The rows that are not over, by their start, and a fault for each that cannot be used."""
    if not columns:
        return [], []
    check_columns(columns)
    names = [column.lower() for column in columns]
    places = [names.index(name) if name in names else None for name in _COLUMNS]
    rows, faults = [], []
    for cells in result:
        raw_id, start, end = (None if at is None else cells[at] for at in places)
        if _is_over(start, end, event, now):
            continue
        name = f"a row of {event.name}"
        try:
            name = row_name(event.name, event_id := _id(raw_id))
            starts_at, ends_at = _span(start, end, event)
        except _BadRow as error:
            faults.append(f"{name}: {error}")
        else:
            details = digest_of([[cell for at, cell in enumerate(cells) if at not in places]])[:8]
            rows.append((name, Row(event_id, starts_at, ends_at, details)))
    counts = Counter(name for name, _ in rows)
    faults += [
        f"{name}: {count} rows have this id (give each its own)"
        for name, count in counts.items()
        if count > 1
    ]
    rows.sort(key=lambda each: (each[1].starts_at, each[0]))
    return [row for name, row in rows if counts[name] == 1], sorted(faults)


def check_columns(columns: Sequence[str]) -> None:
    names = [column.lower() for column in columns]
    if any(names.count(name) != 1 for name in _COLUMNS[:2]) or names.count("ends_at") > 1:
        raise WarmerError(
            f"the query selects {', '.join(columns)}; it needs one id, one starts_at and at most one "
            "ends_at, so name them with AS"
        )


def _is_over(start: Any, end: Any, event: EventSettings, now: float) -> bool:
    """Whatever else is wrong with it: nobody should have to mend the sales of past years."""
    try:
        starts_at, ends_at = _span(start, end, event)
    except _BadRow:
        last = [_roughly(start) + event.hold] if end is None else [_roughly(end), _roughly(start, -math.inf)]
        return now > max(last) + _DAY
    return now >= Row(0, starts_at, ends_at).closes_at


def _roughly(value: Any, otherwise: float = math.inf) -> float:
    """Within a day. No time is ambiguous in UTC."""
    try:
        return _instant("", value, UTC)
    except _BadRow:
        return otherwise


def _span(start: Any, end: Any, event: EventSettings) -> tuple[float, float]:
    if start is None:
        raise _BadRow("starts_at is NULL (set it, or leave the row out with WHERE)")
    starts_at = _instant("starts_at", start, event.timezone)
    ends_at = round(starts_at + event.hold, 6) if end is None else _instant("ends_at", end, event.timezone)
    if ends_at < starts_at:
        raise _BadRow("ends_at is before starts_at")
    return starts_at, ends_at


def _id(value: Any) -> EventId:
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        value = int(value)
    if value is None:
        raise _BadRow("its id is NULL")
    if isinstance(value, bool) or not isinstance(value, int | str | UUID | bytes):
        raise _BadRow(f"its id is a {type(value).__name__} (select an integer, a text or a UUID)")
    if isinstance(value, str | bytes) and len(value) > _LONGEST_ID:
        raise _BadRow(f"its id is longer than {_LONGEST_ID} characters")
    return value


def _instant(column: str, value: Any, zone: tzinfo) -> float:
    """To the microsecond, as a loader's `as_of` is."""
    shown = ascii(str(value)[:40])
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,20}(\.[0-9]+)?", value):
        value = float(value)
    if isinstance(value, int | float | Decimal):
        if not _EPOCH_SECONDS[0] <= float(value) < _EPOCH_SECONDS[1]:
            raise _BadRow(f"{column} {shown} is not in seconds since 1970 (convert it in the query)")
        return datetime.fromtimestamp(float(value), zone).timestamp()
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time())
    if isinstance(value, str) and value.lower().lstrip("+-") == "infinity":
        raise _BadRow(
            f"{column} is {shown} (select a real time; an ends_at of NULL means the event's `hold`)"
        )
    try:
        return parse_time(value if isinstance(value, datetime) else str(value), zone).timestamp()
    except Invalid as error:
        raise _BadRow(f"{column} {shown} {error.problem} ({error.remedy})") from None
