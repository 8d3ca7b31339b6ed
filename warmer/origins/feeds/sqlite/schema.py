"""What SQLite's schema says of a table, its unique keys and its triggers."""

import re
from typing import Any, NamedTuple

NAME = r'"(?:[^"]|"")*"'
_TOKEN = re.compile(rf"""{NAME}|'(?:[^']|'')*'|`(?:[^`]|``)*`|\[[^]]*]|--[^\n]*|/\*.*?\*/|\w+|.""", re.DOTALL)
_TRIGGER = re.compile(r"warmer_([0-9a-f]{10})_(\w+)")


class Key(NamedTuple):
    """Something unique, by which REPLACE may find a row to displace."""

    condition: str  # holds of the rows that collide with NEW
    columns: tuple[str, ...] | None  # whose update can cause a collision; None: any


class Definition(NamedTuple):
    name: str
    kind: str  # "table", "view" or "virtual"
    placement: list[int]  # which a rebuild changes, and VACUUM too
    columns: dict[str, str]  # with their types
    identity: list[str]  # the quoted columns that tell rows apart
    keys: list[Key]
    source: str | None  # which its triggers name in their entries
    triggers: dict[str, str]  # their SQL, by role


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def unquote(name: str) -> str:
    return name[1:-1].replace('""', '"')


def installed(cursor: Any) -> dict[str, str]:
    """The source of each of warmer's triggers on the app's tables, by the trigger's name."""
    names = cursor.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall()
    return {name: found[1] for (name,) in names if (found := _TRIGGER.fullmatch(name))}


def define(cursor: Any, table: str) -> Definition | None:
    objects = cursor.execute(
        "SELECT type, name, rowid, rootpage, sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE",
        [table],
    ).fetchall()
    own = [row for row in objects if row[0] in ("table", "view")]
    if not own:
        return None
    kind, name, row, page, _ = own[0]
    if not page:
        return Definition(name, "view" if kind == "view" else "virtual", [], {}, [], [], None, {})
    described = cursor.execute("SELECT name, type, hidden FROM pragma_table_xinfo(?)", [name]).fetchall()
    columns = {column: declared for column, declared, _ in described}
    generated = {column for column, _, hidden in described if hidden}
    texts = {each: sql for _, each, _, _, sql in objects}
    identity, keys = _keys(cursor, name, list(columns), generated, texts)
    source, triggers = None, {}
    for each_kind, each, _, _, sql in objects:
        if each_kind == "trigger" and (found := _TRIGGER.fullmatch(each)):
            source, triggers[found[2]] = found[1], sql
    return Definition(name, kind, [row, page], columns, identity, keys, source, triggers)


def _keys(
    cursor: Any, table: str, columns: list[str], generated: set[str], texts: dict[str, str]
) -> tuple[list[str], list[Key]]:
    keys, identity = [], []
    indexes = cursor.execute(
        'SELECT name, origin, partial FROM pragma_index_list(?) WHERE "unique" ORDER BY name', [table]
    ).fetchall()
    for index, origin, partial in indexes:
        parts = cursor.execute("SELECT cid, name, coll, key FROM pragma_index_xinfo(?)", [index]).fetchall()
        terms, where = _terms(texts[index]) if texts.get(index) else ([], "")
        names = [name for _, name, _, is_key in parts if is_key]
        used = [each for each in columns if each in names or _mentions(" ".join([*terms, where]), each)]
        new = ", ".join(f"NEW.{quote(each)} AS {quote(each)}" for each in used) or "1"
        # An expression may fail on a row that a partial index leaves out.
        new = f"(SELECT {new}) AS {quote(table)}" + f" WHERE {where}" * partial
        tests = [f"({where})"] * partial
        for at, (_, name, collation, _) in enumerate(parts[: len(names)]):
            if name is not None:
                tests.append(f"{quote(name)} = NEW.{quote(name)} COLLATE {quote(collation)}")
            else:
                term = terms[at]
                tests.append(f"({term}) = (SELECT {term} FROM {new}) COLLATE {quote(collation)}")
        keys.append(Key(" AND ".join(tests), tuple(used) if generated.isdisjoint(used) else None))
        if origin == "pk" and all(number != -1 for number, *_ in parts):  # WITHOUT ROWID
            identity = [quote(name) for name in names]
    if not identity:
        taken = {column.lower() for column in columns}
        aliases = [alias for alias in ("_rowid_", "rowid", "oid") if alias not in taken]
        primary = cursor.execute("SELECT name FROM pragma_table_info(?) WHERE pk", [table]).fetchall()
        identity = aliases[:1] or [quote(name) for (name,) in primary]
        if identity:
            condition = " AND ".join(f"{name} = NEW.{name}" for name in identity)
            keys.insert(0, Key(condition, (*aliases, *(name for (name,) in primary))))
    return identity, keys


def _mentions(expression: str, column: str) -> bool:
    spellings = {column, quote(column), f"[{column}]", "`" + column.replace("`", "``") + "`"}
    return not {each.lower() for each in spellings}.isdisjoint(_TOKEN.findall(expression.lower()))


def _terms(create_index: str) -> tuple[list[str], str]:
    """The indexed expressions, and the condition of a partial index."""
    tokens = [" " if token[:2] in ("--", "/*") else token for token in _TOKEN.findall(create_index)]
    terms, depth = [""], 0
    rest = iter(tokens[tokens.index("(") + 1 :])
    for token in rest:
        depth += (token == "(") - (token == ")")
        if depth < 0:
            break
        if token == "," and not depth:
            terms.append("")
        else:
            terms[-1] += token
    where = "".join(rest).strip()[len("WHERE") :].strip()
    return [re.sub(r"(?i)\b(ASC|DESC)$", "", term.strip()).strip() for term in terms], where
