"""Writes SQLite's triggers, and reads back what they record."""

import hashlib
import re
from collections.abc import Collection, Sequence
from typing import Any

from warmer.origins.feeds.sqlite.schema import NAME, Definition, quote, unquote
from warmer.origins.feeds.tables import INSTALL, Entry, Layout
from warmer.rows import Need

ROLES = ("insert", "update", "delete", "before_insert", "before_update")
RESTORED = "+"  # as an entry's `updated`: its table had been without triggers
_LONGEST_VALUE = 1000
_INTO = "INSERT INTO warmer_changes (stamp, source, updated, payload)"
_VALUE = re.compile(r"'(?:[^']|'')*'|[^,]+")
# Renaming a column rewrites the triggers, so their text is what knows the present names.
_RECORDED = re.compile(rf"quote\(OLD\.({NAME})\)|{NAME}")
_COMPARED = re.compile(rf"CASE WHEN OLD\.({NAME}) IS NOT|{NAME}")


def change_table(bound: int) -> list[str]:
    """By an entry's random stamp, a consumer knows that the last one it read is still the same."""
    step = max(1, min(1000, bound // 10))
    return [
        "CREATE TABLE IF NOT EXISTS warmer_changes "
        "(id INTEGER PRIMARY KEY, stamp INTEGER, source TEXT, updated TEXT, payload TEXT)",
        f"{_INTO} SELECT random(), '', NULL, NULL WHERE NOT EXISTS (SELECT 1 FROM warmer_changes)",
        f"CREATE TRIGGER IF NOT EXISTS warmer_trim AFTER INSERT ON warmer_changes WHEN NEW.id % {step} = 0 "
        f"BEGIN\n  DELETE FROM warmer_changes WHERE id <= NEW.id - {bound};\nEND",
    ]


def layout(table: Definition) -> Layout | None:
    if "update" not in table.triggers:
        return None
    text = table.triggers["update"]
    recorded, compared = ([unquote(n) for n in found.findall(text) if n] for found in (_RECORDED, _COMPARED))
    return Layout(recorded, compared, "FOR EACH ROW BEGIN" in re.sub(NAME, "", text))


def fault(table: Definition, need: Need) -> str | None:
    if table.triggers.keys() != {*ROLES} or not (present := layout(table)):
        return f"the triggers of {table.name} are missing; {INSTALL}"
    if any(key.condition not in table.triggers["before_insert"] for key in table.keys):
        return f"{table.name} has a new unique index, by which REPLACE could delete rows unseen; {INSTALL}"
    return present.fault(table.name, need)


def new_source(table: str, taken: Collection[str]) -> str:
    """A renamed table takes its triggers along, and leaves its name to another."""
    sources = (hashlib.sha256(f"{table}{n}".encode()).hexdigest()[:10] for n in range(len(taken) + 1))
    return next(source for source in sources if source not in taken)


def create(table: Definition, source: str, need: Need) -> dict[str, str]:
    """By role, the triggers that cover `need` and whatever the present ones do."""
    old = layout(table) or Layout([], [], False)
    # SQLite refuses to drop a column that a trigger names, so "every column" names none.
    watched = need.watched or ()
    recorded = _extended(old.recorded, need.recorded)
    compared = _extended(old.compared, {*need.recorded, *watched})
    tests = [
        f"OLD.{name} IS NOT NEW.{name} COLLATE BINARY OR typeof(OLD.{name}) <> typeof(NEW.{name})"
        for name in compared
    ]
    updated = _joined([f"CASE WHEN {test} THEN 't' ELSE 'f' END" for test in tests], " || ") or "''"
    when = "" if old.whole_row or need.watched is None else f"WHEN {_joined(tests, ' OR ') or '0'} "
    on = f"ON {quote(table.name)} FOR EACH ROW"

    def entry(flags: str, *sides: str) -> str:
        values = [_value(side + name) for side in sides for name in recorded]
        payload = _joined(values, " || ',' || ") or "''"
        return f"{_INTO} SELECT random(), '{source}', {flags}, {payload}"

    # REPLACE fires no trigger for the rows that it deletes, so those that collide are recorded beforehand.
    colliding = [f"{entry('NULL', '')} FROM {quote(table.name)} WHERE {key.condition}" for key in table.keys]
    itself = " AND ".join(f"{name} IS OLD.{name}" for name in table.identity) or "0"
    key_columns = ", ".join(sorted({quote(name) for key in table.keys for name in key.columns or ()}))
    of = f"OF {key_columns} " if key_columns and all(key.columns for key in table.keys) else ""
    parts = {
        "insert": (f"AFTER INSERT {on} ", [entry("NULL", "NEW.")]),
        "update": (f"AFTER UPDATE {on} {when}", [entry(updated, "OLD.", "NEW.")]),
        "delete": (f"AFTER DELETE {on} ", [entry("NULL", "OLD.")]),
        "before_insert": (f"BEFORE INSERT {on} ", colliding),
        "before_update": (f"BEFORE UPDATE {of}{on} ", [f"{each} AND NOT ({itself})" for each in colliding]),
    }
    return {
        role: f"CREATE TRIGGER warmer_{source}_{role} {head}BEGIN\n"
        + "".join(f"  {statement};\n" for statement in body or ["SELECT 1"])
        + "END"
        for role, (head, body) in parts.items()
    }


def replace(source: str, triggers: dict[str, str]) -> list[str]:
    names = [f"warmer_{source}_{role}" for role in triggers]
    present = f"SELECT count(*) FROM sqlite_master WHERE name IN ({', '.join(map(repr, names))})"
    return [
        f"{_INTO} SELECT random(), '{source}', '{RESTORED}', NULL WHERE ({present}) < {len(names)}",
        *(f"DROP TRIGGER IF EXISTS {name}" for name in names),
        *triggers.values(),
    ]


def decode(source: str, updated: str | None, payload: bytes | None) -> Entry:
    if payload is None:
        return Entry(source, updated, None)
    try:
        values = [_parse(text) for text in _VALUE.findall(payload.decode())]
    except ValueError:  # text that is not UTF-8
        return Entry(source, updated, None)
    half = len(values) // 2
    return Entry(source, updated, [values] if updated is None else [values[:half], values[half:]])


def _extended(slots: Sequence[str | None], wanted: Collection[str]) -> list[str]:
    return [quote(name) for name in [*slots, *sorted({*wanted} - {*slots})] if name is not None]


def _joined(parts: list[str], operator: str) -> str:
    """In groups, because SQLite limits the depth of an expression."""
    if len(parts) <= 50:
        return operator.join(parts)
    return operator.join(f"({operator.join(parts[at : at + 50])})" for at in range(0, len(parts), 50))


def _value(column: str) -> str:
    """As a literal. If it is long, or quote() would cut it at a NUL, then null, and so is the payload."""
    return (
        f"CASE WHEN typeof({column}) NOT IN ('text', 'blob') OR length({column}) <= {_LONGEST_VALUE} "
        f"AND (typeof({column}) = 'blob' OR NOT instr({column}, char(0))) THEN quote({column}) END"
    )


def _parse(text: str) -> Any:
    if text[0] == "'":
        return text[1:-1].replace("''", "'")
    if text[0] == "X":
        return bytes.fromhex(text[2:-1])
    if text == "NULL":
        return None
    return int(text) if text.lstrip("-").isdigit() else float(text)
