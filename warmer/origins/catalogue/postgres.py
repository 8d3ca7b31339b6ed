"""PostgreSQL's catalogue."""

import functools
import re
from collections.abc import Iterable
from typing import Any

from warmer.origins.database import Database
from warmer.queries.relations import Column, Functions, Relation

_KINDS: dict[str, Any] = {
    "r": "table",
    "p": "table",
    "v": "view",
    "m": "materialized view",
    "f": "foreign table",
}
# By type: its family, which is also a type that holds all of the family's values, and the key that it spells.
_TYPES = {
    **dict.fromkeys(("smallint", "integer", "bigint", "numeric"), ("numeric", "int")),
    **dict.fromkeys(("text", "character varying"), ("text", "str")),
    "uuid": ("uuid", "uuid"),
    "date": ("date", "date"),
    "boolean": ("boolean", "bool"),
}
_EXACT_TYPES = {"bpchar", "citext", "timestamp without time zone", "timestamp with time zone"}
# The few builtin and extensions' functions that take a query or a table's name.
_READERS = {
    *(
        f"{what}_to_xml{more}"
        for what in ("query", "table", "schema", "database")
        for more in ("", "_and_xmlschema")
    ),
    *("ts_stat", "ts_rewrite", "lo_get", "dblink", "connectby", "xpath_table"),
    *(f"crosstab{width}" for width in ("", 2, 3, 4)),
}
_UNSENDABLE = re.compile("[\0\ud800-\udfff]")
_WORD = re.compile(r"(?<!\w)(?=(\w[\w$]*))")  # also from after each $, which may end a dollar quote
_QUOTED = re.compile(r'(?="((?:[^"]|"")+)")')  # from each quote, since one may stand in a string or a comment
_SYMBOLS = re.compile(r"[-+*/<>=~!@#%^&|?`]+")

_RELATION = """
SELECT c.oid, format('%%I.%%I', n.nspname, c.relname), c.relkind, n.nspname,
  CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid, true) ELSE '' END,
  ARRAY(SELECT pg_get_expr(p.polqual, p.polrelid, true) FROM pg_policy p
        WHERE p.polrelid = c.oid AND c.relrowsecurity AND p.polcmd IN ('r', '*') AND p.polqual IS NOT NULL
        ORDER BY p.polname),
  c.relkind = 'r' AND c.relhassubclass
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname = %s::name AND c.relkind NOT IN ('i', 'I', 'c')
  AND CASE WHEN %s = '' THEN pg_table_is_visible(c.oid) ELSE n.nspname = %s::name END
"""
_FOREIGN_PARTS = """
WITH RECURSIVE parts (oid) AS (
  SELECT %s::oid UNION SELECT i.inhrelid FROM pg_inherits i JOIN parts ON i.inhparent = parts.oid)
SELECT 1 FROM parts JOIN pg_class c USING (oid) WHERE c.relkind = 'f'
"""
_COLUMNS = """
WITH RECURSIVE typed (attnum, type) AS (
  SELECT attnum, atttypid FROM pg_attribute WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped
  UNION ALL SELECT attnum, typbasetype FROM typed JOIN pg_type t ON t.oid = type WHERE t.typtype = 'd')
SELECT a.attname, CASE WHEN t.typname = 'citext' THEN 'citext' ELSE format_type(t.oid, -1) END,
  format('%%I.%%I', n.nspname, t.typname), t.typtype = 'e',
  CASE WHEN NOT o.collisdeterministic THEN o.oid::regcollation::text END, a.attgenerated::text
FROM typed JOIN pg_type t ON t.oid = typed.type AND t.typtype <> 'd'
JOIN pg_namespace n ON n.oid = t.typnamespace
JOIN pg_attribute a ON a.attrelid = %s AND a.attnum = typed.attnum
LEFT JOIN pg_collation o ON o.oid = a.attcollation ORDER BY a.attnum
"""
_UNIQUE = """
SELECT array_agg(a.attname::text) FROM pg_index i
JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY (i.indkey)
WHERE i.indrelid = %s AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
GROUP BY i.indexrelid HAVING bool_and(a.attnotnull)
"""
_SEARCHABLE = """
SELECT has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
  AND NOT row_security_active(c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = %s AND c.relname = %s::name
"""
# An aggregate is always marked immutable, so it is judged by the functions that it is made of.
_FUNCTIONS = """
WITH users AS (
  SELECT p.oid FROM pg_proc p WHERE p.oid >= 16384 AND p.provolatile <> 'i' AND NOT EXISTS (
    SELECT FROM pg_depend d WHERE d.classid = 'pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e')
), hiding AS (
  SELECT oid FROM users UNION SELECT aggfnoid FROM pg_aggregate JOIN users
  ON oid IN (aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggmfinalfn)
)
SELECT CASE WHEN n.nspname = ANY (current_schemas(true)) THEN 'hiding' ELSE 'hiding_elsewhere' END,
  lower(proname)
FROM hiding JOIN pg_proc p USING (oid) JOIN pg_namespace n ON n.oid = p.pronamespace
UNION SELECT 'operators', oprname FROM pg_operator JOIN users ON users.oid = oprcode
UNION SELECT 'volatile', lower(proname) FROM pg_proc
  WHERE provolatile = 'v' AND oid NOT IN (SELECT oid FROM users)
UNION SELECT 'aggregates', lower(proname) FROM pg_proc WHERE prokind = 'a'
"""
# An aggregate has no text, so its parts stand for it. Those of extensions and of triggers are left out.
_DEFINITIONS = """
SELECT CASE WHEN p.prokind <> 'a' THEN pg_get_functiondef(p.oid) ELSE (
  SELECT concat_ws(' ', p.oid::regprocedure, aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn,
    aggminvtransfn, aggmfinalfn, agginitval) FROM pg_aggregate WHERE aggfnoid = p.oid) END
FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
WHERE p.oid >= 16384 AND p.prorettype <> 'trigger'::regtype
  AND (lower(p.proname) = ANY (%s::text[])
      AND (pg_function_is_visible(p.oid) OR lower(n.nspname) = ANY (%s::text[]))
    OR p.oid IN (SELECT oprcode FROM pg_operator WHERE oid >= 16384 AND strpos(%s, oprname::text) > 0))
  AND NOT EXISTS (
    SELECT FROM pg_depend d WHERE d.classid = 'pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e')
"""
_NAMES = """
SELECT CASE WHEN pg_table_is_visible(c.oid) THEN '' ELSE n.nspname END, c.relname
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
ORDER BY 1, 2
"""


class PostgresCatalogue:
    dialect = "postgresql"

    def __init__(self, database: Database, primary: Database) -> None:
        self._database, self._primary = database, primary
        self._relations = functools.cache(self._relation)
        self._names: list[tuple[str, str]] = []
        names: dict[str, set[str]] = {"hiding": set(_READERS)}
        for role, name in _rows(database, _FUNCTIONS):
            names.setdefault(role, set()).add(name)
        self.functions = Functions(**{role: frozenset(each) for role, each in names.items()})

    def names(self) -> list[tuple[str, str]]:
        self._names = self._names or _rows(self._database, _NAMES)
        return self._names

    def relation(self, name: str, schema: str = "") -> Relation | None:
        return self._relations(name, schema)

    def definitions(self, texts: Iterable[str]) -> list[str]:
        """Any word may be a call: a body is only text to the server, and `p.total` can mean `total(p)`."""
        sql, found = _UNSENDABLE.sub("", "\n".join(texts)), list[str]()
        while True:
            text = "\n".join([sql, *found]).lower()
            words = list({*_WORD.findall(text), *(name.replace('""', '"') for name in _QUOTED.findall(text))})
            rows = _rows(self._database, _DEFINITIONS, words, words, " ".join({*_SYMBOLS.findall(text)}))
            if not (new := {row[0] for row in rows if row[0]}.difference(found)):
                return sorted(found)
            found += new

    def _relation(self, name: str, schema: str) -> Relation | None:
        if _UNSENDABLE.search(name + schema) or not (
            found := _rows(self._database, _RELATION, name, schema, schema)
        ):
            return None
        oid, full_name, kind, schema, definition, policies, has_children = found[0]
        if schema in ("pg_catalog", "information_schema") or kind not in _KINDS:
            return Relation(full_name, "system table")
        if (has_children or kind == "p") and _rows(self._database, _FOREIGN_PARTS, oid):
            return Relation(full_name, "foreign table")
        columns = tuple(_column(*row) for row in _rows(self._database, _COLUMNS, oid, oid))
        # The children of a table may repeat its keys.
        unique = (
            () if has_children else tuple(frozenset(row[0]) for row in _rows(self._database, _UNIQUE, oid))
        )
        searchable = _rows(self._primary, _SEARCHABLE, schema, name) == [(True,)]
        return Relation(
            full_name, _KINDS[kind], schema, columns, unique, definition, tuple(policies), searchable
        )


def _column(
    name: str, kind: str, full_type: str, is_enum: bool, collation: str | None, generated: str
) -> Column:
    family, key = _TYPES.get(kind, (None, None))
    if is_enum or kind in _EXACT_TYPES:
        family, key = full_type, "str" if is_enum else None
    if family and collation:
        kind, family, key = f"{kind} collate {collation}", f"{family} COLLATE {collation}", None
    if generated == "v":  # a trigger cannot read a virtual column
        family = key = None
    return Column(name, kind, family, frozenset([key] if key else ()), bool(generated))


def _rows(database: Database, query: str, *values: Any) -> list[Any]:
    with database.cursor() as cursor:
        return database.fetch(cursor, (query, list(values)))[1]
