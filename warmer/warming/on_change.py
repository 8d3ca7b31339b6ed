"""Events that are triggered when the result of a query changes.

The trigger is dated after the query has ended, so no load that began before the change counts as new:

    lease ... loader reads v1 ... import, query, trigger ... commit of v1, older than the trigger ... reload
"""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from warmer.config import EventSettings, PolledQuery
from warmer.loading.runtime import HEARTBEAT
from warmer.policy import apps, revisions
from warmer.policy.results import digest_of
from warmer.store.store import Store
from warmer.store.triggers import Sighting, trigger_if_changed

log = logging.getLogger("warmer")


class ChangePoll:
    slack = HEARTBEAT

    def __init__(self, store: Store, event: EventSettings, query: PolledQuery) -> None:
        self.event, self.query = event.name, query
        self._store = store
        self._settings = event
        # Another query, or another database, gives results that cannot be compared with this one's.
        self._source = revisions.digest(query.sql.strip(), apps.place_of(query.origin.url or ""))
        self.name = f"{event.name}:{revisions.digest(self._source, sorted(event.warm))}"

    def take(self, columns: list[str], rows: list[Sequence[Any]], began: float, ended: float) -> None:
        seen = Sighting(self._source, digest_of(rows), began, self.query.every)
        if trigger_if_changed(self._store.link, self._store.layout, self._settings, seen, ended):
            extra = {"event": "event_triggered", "name_of_event": self.event}
            log.info("Event %s: its query has a new result", self.event, extra=extra)


def change_polls(store: Store, events: Iterable[EventSettings]) -> list[ChangePoll]:
    return [ChangePoll(store, event, event.on_change) for event in events if event.on_change]
