"""The rows of events `from` a table, as `at` events that a forecast can take."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from warmer.config import EventSettings, PolledQuery, Schedule
from warmer.errors import Fault
from warmer.loading import Runtime
from warmer.loading.permits import permitted_by
from warmer.origins import Origins, describe
from warmer.policy.budget import Priority
from warmer.policy.event_rows import Row, read_rows, row_event, row_name
from warmer.policy.listings import MOST_OPEN, abridged
from warmer.store.listings import Listings


@dataclass(frozen=True)
class TableFacts:
    events: tuple[EventSettings, ...] | None  # None: its rows are not known
    notes: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()


def with_rows(schedule: Schedule, tables: Mapping[str, TableFacts]) -> Schedule:
    """With an event for each row, in the place of the event whose table has them."""
    events: dict[str, EventSettings] = {}
    for name, event in schedule.events.items():
        rows = tables[name].events if name in tables else None
        events |= {each.name: each for each in ((event,) if rows is None else rows)}
    return replace(schedule, events=events)


def table_facts(
    schedule: Schedule,
    event: EventSettings,
    period: tuple[float, float],
    runtime: Runtime | None,
    origins: Origins | None,
) -> TableFacts:
    """Runs the query if it may, since the workers list only the nearest rows. Otherwise it takes those."""
    assert event.table
    (since, until), why = period, "its query was not run"
    if origins:
        try:
            with _budget(runtime, event.table):
                rows, faults = read_rows(event, *origins.poll(event.table, since), since)
            return _within(event, rows, since, until, (), abridged(event, faults))
        except Exception as error:
            why = f"its query fails: {describe(error, schedule)}"
    if runtime:
        store = runtime.store
        if listing := Listings(store.link, store.layout, event).last(store.app(schedule).salt):
            note = f"The rows of {event.name} are the nearest that the workers last found, because {why}."
            return _within(event, list(listing.rows), since, until, (note,), listing.faults)
    return TableFacts(None, (f"The rows of {event.name} are not known, because {why}.",))


def _budget(runtime: Runtime | None, query: PolledQuery) -> contextlib.AbstractContextManager[object]:
    if runtime is None:
        return contextlib.nullcontext()
    queue = runtime.executor.queue(query.origin, runtime.store.app(runtime.schedule))
    return permitted_by(queue, query.origin, Priority.EVENT)


def _within(
    event: EventSettings,
    rows: list[Row],
    since: float,
    until: float,
    notes: tuple[str, ...],
    faults: Sequence[str],
) -> TableFacts:
    """The rows that have work in the period, and the next one if none starts in it."""
    rows = [row for row in rows if row.ends_at >= since]
    chosen = [row for row in rows if row.starts_at - event.lead < until]
    if not any(row.starts_at >= since for row in chosen):
        chosen = rows[: len(chosen) + 1]
    if not rows:
        notes += (f"No row of {event.name} is running or to come.",)
    if running := [row_name(event.name, row.id) for row in chosen[:MOST_OPEN] if row.starts_at < since]:
        notes += (f"Running already: {', '.join(running)}.",)
    if left_out := len(chosen[MOST_OPEN:]):  # each costs a key query
        notes += (
            f"The plan takes the first {MOST_OPEN} rows of {event.name}, and leaves out {left_out:,} more. "
            "Plan for those with --from.",
        )
    refusals = tuple(Fault(event.place, f"cannot run {fault}") for fault in faults)
    return TableFacts(tuple(row_event(event, row) for row in chosen[:MOST_OPEN]), notes, refusals)
