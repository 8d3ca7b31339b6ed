"""What a feed knows of a followed table: what its triggers record, and whether it is still the same table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from warmer.rows import Gap, Need, Needs, Row, TableChange

INSTALL = "run `warmer follow install`"

Fingerprint = dict[str, Any]
"""As JSON keeps it. Beside the keys of `_REASONS`, and all optional:

`fault`; `columns`, each one's definition; `altered`, for each column, and `storage`, which change together
when values are rewritten; `contents`, which changes with rows that no trigger sees; `placement`, which
a rebuild changes, and `schema`, a count of changes to the schema.
"""

_REASONS = {
    "identity": "{} was recreated, rebuilt or renamed",
    "parts": "a partition or child of {} was attached, detached or dropped",
    "triggers": "the triggers of {} were disabled or replaced",
    "crash": "the unlogged table {} may have been emptied by a crash",
}


class Layout(NamedTuple):
    """The columns of a trigger's entries, by position, under their present names. None: it was dropped.

    An install only appends, so an older entry is a prefix.
    """

    recorded: Sequence[str | None]
    compared: Sequence[str | None]
    whole_row: bool  # an update of any other column is recorded too

    def fault(self, table: str, need: Need) -> str | None:
        lacking = (need.recorded - {*self.recorded}) or (
            frozenset() if self.whole_row else (need.watched or frozenset()) - {*self.compared}
        )
        if lacking:
            return f"the triggers of {table} do not cover {listed(lacking)}; {INSTALL}"
        if need.watched is None and not self.whole_row:
            return f"the triggers of {table} do not watch every column; {INSTALL}"
        return None


@dataclass
class Table:
    fault: str | None = None
    columns: frozenset[str] = frozenset()
    layouts: dict[str, Layout] = field(default_factory=dict)  # by the source that its entries name
    fingerprint: Fingerprint = field(default_factory=dict)


class Entry(NamedTuple):
    """One row of the change table."""

    source: str
    updated: str | None  # "t" or "f" for each compared column; None: rows came or went
    rows: Sequence[Sequence[Any]] | None  # None: any row may have changed


def listed(columns: Iterable[str]) -> str:
    names = sorted(columns)
    return f"the column{'s' * (len(names) > 1)} {', '.join(map(repr, names))}"


def missing_table(table: str) -> str:
    return f"the table {table} does not exist; correct the schedule, or run the migration"


def unsupported(table: str) -> str:
    return f"{table} is not a table whose writes triggers can see; set `follow: false` on caches that read it"


def missing_columns(table: str, need: Need, columns: Iterable[str]) -> str | None:
    if missing := (need.recorded | (need.watched or frozenset())).difference(columns):
        return f"{table} does not have {listed(missing)}; correct the schedule, or run the migration"
    return None


def difference(table: str, need: Need, old: Fingerprint | None, new: Fingerprint) -> Gap | TableChange | None:
    """What a follower that last saw `old` has to be told."""
    if old == new:
        return None
    if old is None:
        return Gap(f"{table} was not being followed", table)
    if new.get("fault") and new["fault"] != old.get("fault"):
        return Gap(new["fault"].rpartition("; ")[0], table)
    if old.get("fault") and not new.get("fault"):
        return Gap(f"until now, {old['fault'].rpartition('; ')[0]}", table)
    for part, reason in _REASONS.items():
        if old.get(part) != new.get(part):
            return Gap(reason.format(table), table)

    # VACUUM moves tables too, but it counts as one change, and a rebuild as several.
    if old.get("placement") != new.get("placement") and new.get("schema", 0) - old.get("schema", 0) != 1:
        return Gap(_REASONS["identity"].format(table), table)

    def differing(part: str) -> set[str]:
        before, after = old.get(part, {}), new.get(part, {})
        names = {*before, *after} if need.watched is None else need.recorded | need.watched
        return {name for name in names if before.get(name) != after.get(name)}

    rewritten = differing("altered") if old.get("storage") != new.get("storage") else set()
    if columns := differing("columns") | rewritten:
        return Gap(f"a migration changed {listed(columns)} of {table}", table)
    return TableChange(table, None) if old.get("contents") != new.get("contents") else None


def changes(entries: Iterable[Entry], tables: Mapping[str, Table], needs: Needs) -> list[TableChange]:
    """The entries under every needed name that they affect, one change for each table and set of columns."""
    grouped: dict[tuple[str, str | None], list[Entry]] = {}
    for entry in entries:
        grouped.setdefault((entry.source, entry.updated), []).append(entry)
    found = []
    for name, table in tables.items():
        need = needs[name]
        for (source, updated), group in grouped.items():
            if (layout := table.layouts.get(source)) is None:
                continue
            columns = None
            if updated is not None:
                same = {column for column, flag in zip(layout.compared, updated, strict=False) if flag == "f"}
                columns = (table.columns if need.watched is None else need.recorded | need.watched) - same
            if columns is None or columns:
                found.append(TableChange(name, _rows(group, layout, need), columns))
    return found


def _rows(entries: list[Entry], layout: Layout, need: Need) -> list[Row] | None:
    if not need.recorded <= {*layout.recorded}:
        return None
    places = [(column, layout.recorded.index(column)) for column in need.recorded]
    rows: list[Row] = []
    for entry in entries:
        if entry.rows is None:
            return None
        try:
            rows += [{column: row[at] for column, at in places} for row in entry.rows]
        except IndexError:  # recorded before the install that added the column
            return None
    return rows
