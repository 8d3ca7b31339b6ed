"""Reads PostgreSQL's change table."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from time import monotonic
from typing import Any, NamedTuple

from warmer.origins.feeds.consumers import Register
from warmer.origins.feeds.feed import BATCH, Feed, Page, Unusable
from warmer.origins.feeds.postgres import scripts, survey
from warmer.origins.feeds.postgres.register import BY_INDEX, COLUMNS, PostgresRegister, Receipt, literal
from warmer.origins.feeds.tables import INSTALL, Entry, Table
from warmer.origins.postgres import Postgres
from warmer.rows import Needs

BOUND = 1_000_000
_BATCH_BYTES = 4_000_000
_DISCARDED_AT_ONCE = 50_000
_FLOOR_LIFE = 10.0  # after a failover, the old server's transaction ids say nothing of the new one's
_MIGRATION_PATIENCE = 30.0

_STATE = """
SELECT (SELECT position FROM warmer_feed.consumers WHERE name = {consumer} AND NOT dropped),
  pg_snapshot_xmin(pg_current_snapshot())::text,
  (SELECT last_value FROM warmer_feed.ids), (SELECT last_value FROM warmer_feed.ceiling),
  (SELECT last_value + is_called::integer FROM warmer_feed.losses),
  concat_ws(' ', pg_relation_filenode('warmer_feed.changes'), pg_relation_filenode('warmer_feed.backlog'),
    'warmer_feed.losses'::regclass::oid)
"""
_ENTRIES = f"""
SELECT xid::text, id, source, updated, size, payload, rows >= {BATCH} OR bytes >= {_BATCH_BYTES} FROM (
  SELECT *, sum(weight) OVER w AS rows, sum(length) OVER w AS bytes FROM (
    (SELECT {COLUMNS} FROM warmer_feed.changes WHERE xid >= '{{floor}}' ORDER BY xid, id LIMIT {BATCH})
    UNION ALL
    (SELECT {COLUMNS} FROM warmer_feed.backlog WHERE consumer = {{consumer}} AND xid >= '{{floor}}'
      ORDER BY xid, id LIMIT {BATCH})
  ) entries, LATERAL (SELECT coalesce(size, 1) AS weight, coalesce(octet_length(payload), 0) AS length) l
  WINDOW w AS (ORDER BY xid, id ROWS UNBOUNDED PRECEDING)
) page WHERE rows - weight < {BATCH} AND bytes - length < {_BATCH_BYTES} ORDER BY page.xid, id
"""
# A transaction that has counted a loss holds this lock until it ends.
_LOSERS = """
SELECT virtualtransaction FROM pg_locks
WHERE relation = 'warmer_feed.losses'::regclass AND mode = 'RowExclusiveLock'
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) ORDER BY 1
"""
_DISCARD = f"""
{BY_INDEX}; SELECT nextval('warmer_feed.losses');
DELETE FROM warmer_feed.changes WHERE ctid = ANY (ARRAY(
  SELECT ctid FROM warmer_feed.changes ORDER BY xid, id LIMIT {_DISCARDED_AT_ONCE}))
"""
_decode = json.JSONDecoder(parse_float=Decimal).decode


class _Floor(NamedTuple):
    """No entry of an older transaction is left. It spares a poll the dead rows that a long backup keeps."""

    xid: int
    until: float


class PostgresFeed(Feed):
    """A place is the change table's files, the count of losses, and the losers that are still open."""

    def __init__(self, database: Postgres, bound: int | None) -> None:
        super().__init__(database, bound or BOUND)
        self._database = database
        self._floors: dict[str, _Floor] = {}

    def install_sql(self, needs: Needs) -> str:
        return scripts.install_script(needs, self._database.user, self.bound, _MIGRATION_PATIENCE)

    def install(self, needs: Needs) -> None:
        self._run(scripts.install_script(needs, self._database.user, self.bound, self._origin.timeout * 0.7))

    def remove_sql(self) -> str:
        return scripts.remove_script(_MIGRATION_PATIENCE)

    def remove(self) -> None:
        self._run(scripts.remove_script(self._origin.timeout * 0.7))

    def cautions(self, needs: Needs) -> list[str]:
        try:
            families = survey.families(self._database, needs).values()
        except Unusable:
            return []
        outdated = sorted({member.name for family in families for member in family if member.outdated})
        return [
            f"a column that the triggers of {name} name was renamed or dropped, so they are slower; {INSTALL}"
            for name in outdated
        ]

    def schema_version(self) -> object:
        return self._database.read(survey.SCHEMA_VERSION)[0][0]

    def _survey(self, needs: Needs) -> dict[str, Table]:
        families = survey.families(self._database, needs)
        return {name: survey.describe(name, need, families[name]) for name, need in needs.items()}

    @contextmanager
    def _register(self) -> Iterator[Register]:
        with self._database.committing() as cursor:
            yield PostgresRegister(cursor, self.bound)

    def _start(self, consumer: str, places: list[Any]) -> Any:
        self._floors.pop(consumer, None)
        *_, losses, files = self._database.read(_STATE.format(consumer="NULL"))[0][0]
        now = [files, losses, self._losers()]
        return next((place for place in places if place != now), now)

    def _read(self, consumer: str, place: Any) -> Page:
        floor = self._floors.pop(consumer, None)
        if floor is None or monotonic() > floor.until:
            floor = _Floor(0, monotonic() + _FLOOR_LIFE)
        queries = f"{BY_INDEX}; {_STATE}; {_ENTRIES}".format(consumer=literal(consumer), floor=floor.xid)
        (state,), rows = self._database.read(queries)
        position, oldest_open, last_id, ceiling, losses, files = state
        if int(oldest_open) < floor.xid:
            return Page(position, place)
        exhausted = not (rows and rows[-1][-1])
        if last_id > ceiling:
            self._make_room(exhausted)
            return Page(position, place)
        if (room := (rows[0][1] if rows else last_id) + self.bound) > ceiling + self.bound // 100:
            self._run(f"SELECT setval('warmer_feed.ceiling', {room})")
        lowest = min(int(oldest_open), int(rows[0][0])) if rows else int(oldest_open)
        self._floors[consumer] = floor._replace(xid=lowest)

        # A loss is counted before its transaction commits, so the end of each loser is a gap too.
        now = [files, losses, self._losers() if place[1:] != [losses, []] else []]
        loss = None
        if files != place[0]:
            loss = "the change table was truncated or recreated"
        elif now != place:
            loss = "the change table was full or locked, so some writes were not recorded"
        receipt = Receipt(rows[0][0], rows[-1][0], [row[1] for row in rows]) if rows else None
        return Page(position, now, _entries(rows), exhausted, loss, receipt)

    def _make_room(self, nearly_empty: bool) -> None:
        """A gap is coming for every consumer, so what the full table holds is no longer worth reading."""
        ceiling = f"SELECT setval('warmer_feed.ceiling', last_value + {self.bound}) FROM warmer_feed.ids"
        with self._database.committing() as cursor:
            if not nearly_empty:
                cursor.execute(_DISCARD)
                while cursor.nextset():
                    pass
            if nearly_empty or cursor.rowcount < _DISCARDED_AT_ONCE:
                cursor.execute(ceiling)

    def _losers(self) -> list[str]:
        return [row[0] for row in self._database.read(_LOSERS)[0]]

    def _run(self, script: str) -> None:
        with self._database.committing() as cursor:
            cursor.execute(script)


def _entries(rows: list[Any]) -> list[Entry]:
    entries = []
    for _, _, source, updated, size, payload, _ in rows:
        try:
            values = _decode(payload or "")
        except (ValueError, RecursionError):  # there is none, or it holds JSON that Python cannot read
            entries.append(Entry(source, updated, None))
            continue
        half = len(values) // 2
        sides = [values] if updated is None else [values[:half], values[half:]]
        if size is not None and values:
            sides = [row for columns in sides for row in zip(*columns, strict=True)]
        entries.append(Entry(source, updated, sides))
    return entries
