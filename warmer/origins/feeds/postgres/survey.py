"""Reads from PostgreSQL's catalogue whether each needed table is being recorded, and its fingerprint."""

import hashlib
import json
from typing import Any, NamedTuple

from warmer.origins.feeds.feed import Unusable
from warmer.origins.feeds.postgres import scripts
from warmer.origins.feeds.postgres.register import literal
from warmer.origins.feeds.tables import INSTALL, Layout, Table, missing_columns, missing_table, unsupported
from warmer.origins.postgres import Postgres
from warmer.rows import Need, Needs

_INSERT, _DELETE, _UPDATE, _TRUNCATE = 4, 8, 16, 32  # bits of pg_trigger.tgtype
_FOR_ROW = 1
_RIGHTS = {
    "changes": "SELECT DELETE",
    **dict.fromkeys(("backlog", "consumers"), "SELECT INSERT UPDATE DELETE"),
    **dict.fromkeys(("ids", "ceiling", "losses"), "SELECT UPDATE"),
}
_OBJECTS = f"""
SELECT current_setting('server_version_num')::integer / 10000, pg_is_in_recovery(), current_user::text,
  count(DISTINCT relname),
  bool_and(has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, need))
FROM json_each_text('{json.dumps(_RIGHTS)}')
JOIN pg_class ON relname = key::name AND relnamespace = to_regnamespace('warmer_feed'),
  unnest(string_to_array(value, ' ')) need
"""
_FAMILIES = scripts.read("survey")
# Temporary tables, TRUNCATE and a refresh must not count, so pg_class is judged by what it says.
SCHEMA_VERSION = """
WITH relations AS (
  SELECT * FROM pg_class
  WHERE oid >= 16384 AND relpersistence <> 't' AND relkind IN ('r', 'p', 'v', 'm', 'f'))
SELECT
  (SELECT sum(hashtext(concat_ws(' ', oid, relname, relnamespace, relowner, relrowsecurity,
    relforcerowsecurity, reloptions))) FROM relations),
  (SELECT sum(hashtext(xmin::text)) FROM pg_attribute
    WHERE attrelid >= 16384 AND attnum > 0 AND attrelid IN (SELECT oid FROM relations)),
  (SELECT sum(hashtext(xmin::text)) FROM pg_rewrite
    WHERE ev_class >= 16384 AND ev_class IN (SELECT oid FROM relations)),
  (SELECT sum(hashtext(xmin::text)) FROM pg_proc WHERE oid >= 16384),
  (SELECT sum(hashtext(xmin::text)) FROM pg_policy),
  (SELECT sum(hashtext(xmin::text)) FROM pg_inherits),
  (SELECT sum(hashtext(nspname)) FROM pg_namespace WHERE nspname !~ '^pg_')
"""


class Relation(NamedTuple):
    name: str
    oid: int
    link: str  # to its parent
    kind: str
    file: int
    version: str
    own_triggers: bool  # a partition has copies of its parent's instead
    needs_row_triggers: bool  # writes can reach it without firing its statement triggers
    last_crash: str | None
    columns: list[Any] | None  # name, number, definition, version
    triggers: list[Any] | None  # source, type, enabled, version, and the layout on its own update trigger

    @property
    def recorder(self) -> tuple[str, dict[str, Any]] | None:
        """The source of its own triggers, and their layout as it was installed."""
        own = [(source, json.loads(line[3:])) for source, *_, line in self.triggers or () if line]
        return own[0] if own else None

    @property
    def outdated(self) -> bool:
        """A column that its triggers name has gone."""
        named = self.recorder[1]["compared"] if self.recorder else ()
        return not {*named} - {None} <= {column[0] for column in self.columns or ()}


def families(database: Postgres, needs: Needs) -> dict[str, list[Relation]]:
    (version, replica, role, objects, allowed), *_ = database.read(_OBJECTS)[0]
    if version < scripts.OLDEST_SERVER:
        raise Unusable(f"following needs PostgreSQL {scripts.OLDEST_SERVER} or later; upgrade the server")
    if replica:
        raise Unusable("the database is a replica; give the primary as the `url` of `follow`")
    if objects < len(_RIGHTS):
        raise Unusable(f"the change table is missing; {INSTALL}")
    if not allowed:
        raise Unusable(
            f"the role {role!r} lacks rights in the schema warmer_feed; "
            "have the tables' owner run the SQL from `warmer follow install --print`, which grants them"
        )
    found: dict[str, list[Relation]] = {name: [] for name in needs}
    names = literal(json.dumps(list(needs), ensure_ascii=False))
    for name, *row in database.read(_FAMILIES.replace("{names}", names))[0]:
        found[name].append(Relation(*row))
    return found


def describe(name: str, need: Need, family: list[Relation]) -> Table:
    if not family:
        return Table(missing_table(name))
    root = family[0]
    columns = root.columns or []
    table = Table(columns=frozenset(column[0] for column in columns))
    faults = [missing_columns(name, need, table.columns)]
    versions, unguarded = [], []
    for member in family:
        if member.kind == "m":
            unguarded.append(member.version)  # which every refresh changes, even a concurrent one
            continue
        if member.kind not in "rp":
            faults.append(unsupported(member.name))
        if not (recorder := (member if member.own_triggers else root).recorder):
            faults.append(f"the triggers of {member.name} are missing; {INSTALL}")
            continue
        source, installed = recorder
        triggers = {kind & ~_FOR_ROW: rest for each, kind, *rest in member.triggers or () if each == source}
        # A partition that was created later has no TRUNCATE trigger, but a TRUNCATE gives it a new file.
        needed = [_INSERT, _DELETE, _UPDATE, _TRUNCATE][: 3 + member.own_triggers]
        if not member.own_triggers:
            enabled, version, _ = triggers.get(_TRUNCATE, (None, None, None))
            unguarded.append(version if enabled == "A" else str(member.file))
        versions += [triggers[kind][1] for kind in needed if kind in triggers]
        if any(kind not in triggers for kind in needed):
            faults.append(f"the triggers of {member.name} are missing; {INSTALL}")
        elif modes := {triggers[kind][0] for kind in needed} - {"A"}:
            state = "no longer ENABLE ALWAYS" if modes == {"O"} else "disabled"
            faults.append(f"the triggers of {member.name} are {state}; {INSTALL}")
        elif member.needs_row_triggers and not installed["each_row"]:
            faults.append(f"{member.name} has gained a parent, a child or a subscription; {INSTALL}")
        if member.own_triggers:
            table.layouts[source] = _layout(installed, member)
            faults.append(table.layouts[source].fault(member.name, need))
    table.fault = next(filter(None, faults), None)
    table.fingerprint = {
        "identity": root.oid,
        "parts": _digest([(member.oid, member.link) for member in family]),
        "triggers": _digest(versions),
        "crash": next(filter(None, (member.last_crash for member in family)), None),
        "columns": {column: definition for column, _, definition, _ in columns},
        "altered": {column: version for column, _, _, version in columns},
        "storage": _digest([member.file for member in family]),
        "contents": _digest(unguarded),
    }
    return table


def _layout(installed: dict[str, Any], relation: Relation) -> Layout:
    """Finds columns as `warmer_feed.columns` does."""
    by_number = {number: name for name, number, *_ in relation.columns or ()}
    names = set(by_number.values())

    def present(slots: list[str | None]) -> list[str | None]:
        return [slot if slot in names else by_number.get(installed["numbers"].get(slot)) for slot in slots]

    return Layout(present(installed["recorded"]), present(installed["compared"]), installed["whole_row"])


def _digest(values: list[Any]) -> str:
    return hashlib.blake2b(repr(values).encode(), digest_size=8).hexdigest()
