"""The consumers of a PostgreSQL feed, and the entries that are set aside for each."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from warmer.origins.feeds.consumers import Consumer, Seen

# A queue's statistics are always wrong, and only a plain index scan marks dead entries for the next to skip.
BY_INDEX = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off"
COLUMNS = "xid, id, source, updated, size, payload"


class Receipt(NamedTuple):
    first_xid: str
    last_xid: str
    ids: list[int]

    @property
    def condition(self) -> str:
        # The sum keeps the ids out of the index condition, where each would cost a scan of the range.
        ids = ",".join(map(str, self.ids))
        return (
            f"xid BETWEEN '{self.first_xid}' AND '{self.last_xid}' AND id + 0 = ANY ('{{{ids}}}'::bigint[])"
        )


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


class PostgresRegister:
    def __init__(self, cursor: Any, bound: int) -> None:
        self._cursor, self._bound = cursor, bound
        cursor.execute(f"{BY_INDEX}; SELECT pg_advisory_xact_lock(1918989669, 2)")

    def consumers(self) -> dict[str, Consumer]:
        rows = self._cursor.execute(
            "SELECT name, position, dropped, extract(epoch FROM now() - heard_at)::float8 "
            "FROM warmer_feed.consumers ORDER BY heard_at DESC"
        )
        return {row[0]: Consumer(*row) for row in rows}

    def covers(self, name: str) -> list[str]:
        return list(self._stored("covers", name))

    def seen(self, name: str) -> Seen:
        return Seen(*self._stored("seen", name))

    def enrol(self, name: str, covers: Collection[str], position: int, seen: Seen) -> None:
        self._cursor.execute(
            "INSERT INTO warmer_feed.consumers VALUES (%s, %s, %s, %s, false, now()) ON CONFLICT (name) "
            "DO UPDATE SET (covers, position, seen, dropped, heard_at) = "
            "(excluded.covers, excluded.position, excluded.seen, false, now())",
            [name, json.dumps(sorted(covers)), position, json.dumps(seen)],
        )

    def advance(self, name: str, position: int, seen: Seen | None) -> None:
        self._cursor.execute(
            "UPDATE warmer_feed.consumers SET position = %s, seen = coalesce(%s, seen), heard_at = now() "
            "WHERE name = %s",
            [position, seen and json.dumps(seen), name],
        )

    def share(self, donor: str, heir: str) -> None:
        self._cursor.execute(
            f"INSERT INTO warmer_feed.backlog SELECT %s, {COLUMNS} FROM warmer_feed.backlog "
            "WHERE consumer = %s ON CONFLICT DO NOTHING",
            [heir, donor],
        )

    def take(self, name: str, receipt: Receipt, others: list[str]) -> list[str]:
        # An entry keeps its id, so this also finds one that another consumer has set aside since the poll.
        polled = receipt.condition
        own = f"DELETE FROM warmer_feed.backlog WHERE consumer = {literal(name)} AND {polled}"
        shared = f"DELETE FROM warmer_feed.changes WHERE {polled}"
        if not others:
            self._cursor.execute(f"{own}; {shared}")
            return []
        each = f"unnest(ARRAY[{', '.join(map(literal, others))}]) other"
        self._cursor.execute(
            f"{own}; WITH taken AS ({shared} RETURNING {COLUMNS}) INSERT INTO warmer_feed.backlog "
            f"SELECT other, taken.* FROM {each}, taken ON CONFLICT DO NOTHING"
        )
        behind = self._cursor.execute(
            f"SELECT other FROM {each} WHERE {max(receipt.ids) - self._bound} > "
            "(SELECT id FROM warmer_feed.backlog WHERE consumer = other ORDER BY xid, id LIMIT 1)"
        )
        return [row[0] for row in behind]

    def drop(self, name: str) -> None:
        self._cursor.execute("UPDATE warmer_feed.consumers SET dropped = true WHERE name = %s", [name])
        self._cursor.execute("DELETE FROM warmer_feed.backlog WHERE consumer = %s", [name])

    def forget(self, name: str) -> None:
        self._cursor.execute("DELETE FROM warmer_feed.consumers WHERE name = %s", [name])

    def _stored(self, column: str, name: str) -> Any:
        self._cursor.execute(f"SELECT {column} FROM warmer_feed.consumers WHERE name = %s", [name])
        return json.loads(self._cursor.fetchone()[0])
