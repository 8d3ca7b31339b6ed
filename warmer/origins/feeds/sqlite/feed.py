"""Reads SQLite's change table. Only `install` and `remove` write to the app's file."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from warmer.origins.feeds.consumers import Register
from warmer.origins.feeds.feed import BATCH, Feed, Page, Unusable
from warmer.origins.feeds.sqlite import schema, triggers
from warmer.origins.feeds.sqlite.register import RegisterFile, inode
from warmer.origins.feeds.tables import INSTALL, Table, missing_columns, missing_table, unsupported
from warmer.origins.sqlite import Sqlite
from warmer.origins.usercode import misconfigured
from warmer.rows import Need, Needs

BOUND = 500_000
_OLDEST_LIBRARY = (3, 26)
_ENTRIES = f"SELECT id, stamp, source, updated, payload FROM warmer_changes WHERE id >= ? LIMIT {BATCH + 1}"
_CAUTIONS = (
    "SQLite refuses to drop a column that a trigger names, and a migration that rebuilds a table drops its "
    "triggers: run `warmer follow remove` before such a migration, and `warmer follow install` after it",
    "writes to followed tables fail if warmer_changes is dropped: use `warmer follow remove`",
)
_NOT_WAL = (
    "this file is not in WAL mode, so a write can fail with `database is locked` while a worker reads the "
    "changes: give every writer a busy timeout, or run `PRAGMA journal_mode = WAL` once"
)


class SqliteFeed(Feed):
    """A place is the file's inode, and the id and stamp of the last entry read."""

    def __init__(self, database: Sqlite, bound: int | None) -> None:
        super().__init__(database, bound or BOUND)
        self._database = database
        self._file = RegisterFile(database.path, database.origin)

    def install_sql(self, needs: Needs) -> str:
        with self._snapshot() as cursor:
            return _script("install", self._installation(cursor, needs, every_table=True))

    def install(self, needs: Needs) -> None:
        with self._database.committing() as cursor:
            for statement in self._installation(cursor, needs, every_table=False):
                cursor.execute(statement)

    def remove_sql(self) -> str:
        with self._snapshot() as cursor:
            return _script("remove", _removal(cursor))

    def remove(self) -> None:
        with self._database.committing() as cursor:
            for statement in _removal(cursor):
                cursor.execute(statement)
        self._file.delete()

    def cautions(self, needs: Needs) -> list[str]:
        if not needs:
            return []
        with self._database.cursor() as cursor:
            mode = cursor.execute("PRAGMA journal_mode").fetchall()[0][0]
        return [*_CAUTIONS] if mode == "wal" else [*_CAUTIONS, _NOT_WAL]

    def schema_version(self) -> object:
        with self._database.cursor() as cursor:
            # Not the pragma, because a file that is copied over this one may have the same number.
            return hash(tuple(cursor.execute("SELECT sql FROM sqlite_master ORDER BY name")))

    def close(self) -> None:
        self._file.close()
        super().close()

    def _survey(self, needs: Needs) -> dict[str, Table]:
        if sqlite3.sqlite_version_info < _OLDEST_LIBRARY:
            raise Unusable("following needs SQLite 3.26 or later; upgrade it")
        with self._snapshot() as cursor:
            ours = "SELECT 1 FROM sqlite_master WHERE name IN ('warmer_changes', 'warmer_trim')"
            complete = len(cursor.execute(ours).fetchall()) == 2
            version = cursor.execute("PRAGMA schema_version").fetchall()[0][0]
            found = {name: schema.define(cursor, name) for name in needs}
        if not complete:
            raise Unusable(f"the change table is missing; {INSTALL}")
        return {name: _describe(name, need, found[name], version) for name, need in needs.items()}

    def _register(self) -> AbstractContextManager[Register]:
        return self._file.transaction()

    def _start(self, consumer: str, places: list[Any]) -> Any:
        if places:  # a place that is lost comes first, so that its gap is passed on
            return min(places, key=lambda place: (self._after(place).loss is None, place[1]))
        return self._end()

    def _read(self, consumer: str, place: Any) -> Page:
        return self._after(place)._replace(position=self._file.position(consumer))

    def _after(self, place: Any) -> Page:
        file, last, stamp = place
        with self._database.cursor() as cursor:
            cursor.connection.text_factory = bytes  # an app can store text that is not UTF-8
            try:
                rows = cursor.execute(_ENTRIES, [last]).fetchall()
            finally:
                cursor.connection.text_factory = str
        exhausted, loss = len(rows) <= BATCH, None
        if inode(self._database.path) != file:
            loss = "the database file was replaced"
        elif rows and rows[0][0] > max(last, 1):
            loss = "the change table was full, so its oldest entries were dropped"
        elif last and (not rows or rows[0][1] != stamp):
            loss = "the change table was emptied, recreated or restored"
        if loss:
            return Page(None, self._end(), exhausted=True, loss=loss)
        entries = [
            triggers.decode(source.decode(), updated if updated is None else updated.decode(), payload)
            for at, _, source, updated, payload in rows
            if at > last
        ]
        restored = {entry.source for entry in entries if entry.updated == triggers.RESTORED}
        entries = [entry for entry in entries if entry.updated != triggers.RESTORED]
        return Page(None, [file, *rows[-1][:2]] if rows else place, entries, exhausted, restored=restored)

    def _end(self) -> list[Any]:
        file = inode(self._database.path)
        with self._database.cursor() as cursor:
            last = cursor.execute("SELECT id, stamp FROM warmer_changes ORDER BY id DESC LIMIT 1").fetchall()
        return [file, *(last[0] if last else (0, None))]

    @contextmanager
    def _snapshot(self) -> Iterator[Any]:
        with self._database.cursor() as cursor:
            cursor.execute("BEGIN")
            yield cursor

    def _installation(self, cursor: Any, needs: Needs, every_table: bool) -> list[str]:
        statements = triggers.change_table(self.bound)
        taken = set(schema.installed(cursor).values())
        for name, need in sorted(needs.items()):
            table = schema.define(cursor, name)
            if (fault := _unfit(name, need, table)) or table is None:
                raise misconfigured(f"origin {self._origin.name!r}: {fault}")
            source = table.source or triggers.new_source(name, taken)
            taken.add(source)
            wanted = triggers.create(table, source, need)
            if every_table or wanted != table.triggers:
                statements += triggers.replace(source, wanted)
        return statements


def _unfit(name: str, need: Need, table: schema.Definition | None) -> str | None:
    if table is None:
        return missing_table(name)
    if table.kind != "table" or name.lower().startswith("sqlite_"):
        return unsupported(name)
    return missing_columns(name, need, table.columns)


def _describe(name: str, need: Need, table: schema.Definition | None, version: int) -> Table:
    fault = _unfit(name, need, table)
    if table is None:
        return Table(fault)
    layout = triggers.layout(table)
    return Table(
        fault or triggers.fault(table, need),
        frozenset(table.columns),
        {table.source: layout} if table.source and layout else {},
        {"identity": table.source, "columns": table.columns, "placement": table.placement, "schema": version},
    )


def _removal(cursor: Any) -> list[str]:
    drops = [f"DROP TRIGGER IF EXISTS {name}" for name in sorted(schema.installed(cursor))]
    return [*drops, "DROP TABLE IF EXISTS warmer_changes"]


def _script(command: str, statements: list[str]) -> str:
    # A savepoint is atomic both by itself and inside a migration's transaction.
    lines = ["SAVEPOINT warmer", *statements, "RELEASE warmer"]
    return f"-- Written by `warmer follow {command} --print`.\n" + "".join(f"{line};\n" for line in lines)
