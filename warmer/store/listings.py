"""The last result of each event's `from` query. It is a note of every cache that the event warms.

So a poll of an index brings it along, and beat needs neither the database nor another round trip.
"""

import functools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from uuid import UUID

from warmer.config import EventSettings
from warmer.config.settings import EventId
from warmer.errors import RedisUnavailable
from warmer.policy.event_rows import Row
from warmer.policy.listings import Listing
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.layout import Layout

PREFIX = "rows:"

_COPIES = 4  # on a cluster
_ID_TYPES: dict[str, Callable[[str], EventId]] = {
    "int": int,
    "str": str,
    "UUID": UUID,
    "bytes": bytes.fromhex,
}


def listing_note(event: str, query: str, salt: str) -> str:
    """Each query has its own, so that two versions of a schedule, or two apps, do not undo each other's."""
    return f"{PREFIX}{event}:{salt}:{query}"


def began_of(record: str) -> float:
    return float(record[: record.index(" ")])


def newest(records: Iterable[str | None]) -> Listing | None:
    """A shard that has failed over may have an older copy, or none."""
    record = max(filter(None, records), key=began_of, default=None)
    return _decoded(record) if record else None


class Listings:
    def __init__(self, link: Link, layout: Layout, event: EventSettings) -> None:
        self._link = link
        self._event = event.name
        shards = layout.shards[:: -(-len(layout.shards) // _COPIES)]
        self._places = [[(at, f"{layout.prefixes[at]}{cache}:meta") for at in shards] for cache in event.warm]

    def last(self, salt: str) -> Listing | None:
        """Of any of the event's queries."""
        calls = [scripts.command(at, "HGETALL", key) for places in self._places for at, key in places]
        prefix = listing_note(self._event, "", salt).encode()
        return newest(
            record.decode()
            for flat in self._link.run(calls)
            if not isinstance(flat, RedisUnavailable)
            for note, record in zip(flat[::2], flat[1::2], strict=True)
            if note.startswith(prefix)
        )

    def record(self, note: str, listing: Listing) -> None:
        """Unless a later result is there. Raises RedisUnavailable if some cache got no copy."""
        arguments = {"note": note, "began": listing.began, "record": _encoded(listing)}
        for places in self._places:
            replies = self._link.run([scripts.evaluate("listing", at, key, arguments) for at, key in places])
            if all(isinstance(reply, RedisUnavailable) for reply in replies):
                raise replies[0]


def _encoded(listing: Listing) -> str:
    rows = [
        (type(row.id).__name__, row.id.hex() if isinstance(row.id, bytes) else str(row.id), *row[1:])
        for row in listing.rows
    ]
    return f"{listing.began!r} {json.dumps(listing._asdict() | {'rows': rows}, separators=(',', ':'))}"


@functools.lru_cache(maxsize=64)
def _decoded(record: str) -> Listing:
    fields: Mapping[str, Any] = json.loads(record.partition(" ")[2])
    rows = tuple(Row(_ID_TYPES[kind](text), *rest) for kind, text, *rest in fields["rows"])
    return Listing(fields["began"], fields["ended"], rows, fields["coming"], tuple(fields["faults"]))
