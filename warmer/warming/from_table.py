"""Events `from` a table: the poll that records their rows. `row_occurrences` acts on the record."""

import logging
from collections.abc import Sequence
from typing import Any

from warmer.config import EventSettings, PolledQuery, Schedule
from warmer.policy import apps, revisions
from warmer.policy.event_rows import read_rows
from warmer.policy.listings import make_listing, next_look
from warmer.store.listings import Listings, listing_note
from warmer.store.store import Store

log = logging.getLogger("warmer")


class TablePoll:
    slack = 0.25

    def __init__(self, store: Store, schedule: Schedule, event: EventSettings, query: PolledQuery) -> None:
        self.event, self.query = event.name, query
        self._settings = event
        self._app = store.app(schedule)
        self._listings = Listings(store.link, store.layout, event)
        self._digest = revisions.table_digest(event, query)
        place = apps.place_of(query.origin.url or "")
        self.name = f"{event.name}:{revisions.digest(self._digest, place, sorted(event.warm))}"

    def take(self, columns: list[str], rows: list[Sequence[Any]], began: float, ended: float) -> float | None:
        event, salt = self._settings, self._app.salt
        last = self._listings.last(salt)
        listing = make_listing(
            event, *read_rows(event, columns, rows, ended), last.rows if last else (), began, ended
        )
        self._listings.record(listing_note(event.name, self._digest, salt), listing)
        for fault in listing.faults:
            if not last or fault not in last.faults:
                extra = {"event": "event_row_refused", "name_of_event": event.name}
                log.warning("Cannot run %s", fault, extra=extra)
        look = next_look(listing.rows, began)
        # However close the rows' times are, the looks leave most of the budget to the loads.
        return look and max(look, began + max(1.0, 4 / self.query.origin.rate))


def table_polls(store: Store, schedule: Schedule) -> list[TablePoll]:
    return [
        TablePoll(store, schedule, event, event.table) for event in schedule.events.values() if event.table
    ]
