"""Which rows of which tables a key's value depends on.

A cell is bounded by another if the rows in which it has none of the other's values make no difference to
the result. Equalities give bounds, and bounds are transitive. So each mention of a table has one of three
routes. Its columns are bounded by all of the key's fields, and a changed row names its key. Or they are
bounded by the columns of a mention that has a route already, and a reverse query walks there. Or it has
none, and a change may touch any key.

A reverse query runs later than its change, when rows on its way may have moved. That loses no key, because
the rest of a route is itself the route of the next table. Of all the rows that changed since a key was
loaded, take the one that is nearest to the key: the way from there is intact, so it marks the key. For the
same reason a route never leans on a table that gives only part of the key, and applies no filter.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from warmer.errors import WarmerError
from warmer.keys import KeySchema
from warmer.queries.cells import Cell, Source
from warmer.queries.equalities import alike
from warmer.queries.relations import Catalogue, Column, Relation, folded, quoted
from warmer.queries.sources import view_query
from warmer.queries.tracing import Findings, Tracer
from warmer.queries.words import Words


@dataclass(frozen=True)
class Step:
    """To the rows of a table whose columns equal those of the rows before."""

    table: Relation
    on: tuple[tuple[Column, Column], ...]  # a column of the table before, and one of this


@dataclass(frozen=True)
class Route:
    steps: tuple[Step, ...]  # none: the changed row has the key
    fields: tuple[Column, ...]  # of the last table, in the key's order

    @property
    def start(self) -> tuple[Column, ...]:
        """The columns of a changed row from which it starts."""
        return tuple(before for before, _ in self.steps[0].on) if self.steps else self.fields


@dataclass(frozen=True)
class Mention:
    """One place in which a query reads a table."""

    table: Relation
    watched: frozenset[str] | None  # the columns that it uses there; None: all
    route: Route | None
    obstacle: str = ""  # why it has no route


@dataclass(frozen=True)
class Reading:
    mentions: tuple[Mention, ...]
    readable: bool = True  # otherwise the mentions are of every table that its words could name
    hidden: tuple[str, ...] = ()  # such as "the function price_of()"
    unknown_tables: tuple[str, ...] = ()
    unknown_columns: tuple[str, ...] = ()
    steady: bool = False  # only a write to what it watches can change its result


def reading(query: str, key: KeySchema, catalogue: Catalogue, many: bool = False) -> Reading:
    """What a query reads for one key. Raises only the catalogue's errors."""
    tracer = Tracer(catalogue, key)
    try:
        result = tracer.statement(query).use()
    except WarmerError:
        raise
    except Exception:  # Unreadable, or a tree of a shape that no release of sqlglot had before
        return _guessed(query, catalogue)
    found = tracer.found
    doubts = [
        tuple(dict.fromkeys(each)) for each in (found.hidden, found.unknown_tables, found.unknown_columns)
    ]
    if found.unknown_columns:
        unknown = "the query names an unknown column"
        mentions = [Mention(table.relation, None, None, unknown) for table in found.tables if table.relation]
    else:
        mentions = _mentions(found, key)
    steady = found.steady and not any(doubts) and (result.ordered or not many)
    return Reading(tuple(dict.fromkeys(mentions)), True, doubts[0], doubts[1], doubts[2], steady)


def reading_all(relation: Relation, catalogue: Catalogue) -> Reading:
    """What is read with the whole of a table or view."""
    name = relation.name if catalogue.dialect == "postgresql" else quoted(relation.name)
    return reading(f"SELECT * FROM {name}", KeySchema({}), catalogue)


def _mentions(found: Findings, key: KeySchema) -> list[Mention]:
    bounds = {table: {cell: _bounds(cell) for _, cell in table.cells} for table in found.tables}
    fields = {table: _fields(of) for table, of in bounds.items()}
    routes = {
        table: Route((), tuple(given[name].column for name in key.names))
        for table, given in fields.items()
        if len(given) == len(key.names)
    }
    step = functools.partial(_one_step, bounds, fields, routes)
    # A join on a part of the key alone, such as the tenant, finds many more keys than one on an id.
    while further := (step(narrow=True) or step(narrow=False)):
        routes |= further
    for cell, obstacle, inside in found.barriers:
        if any(other.bind or other.source in routes for other in _bounds(cell, but=cell.inputs)):
            for table in inside:
                table.obstacle = table.obstacle or obstacle
    return [
        Mention(
            table.relation,
            _watched(table, found.loose_words),
            routes.get(table),
            "" if table in routes else _obstacle(table, bounds[table], fields[table], routes),
        )
        for table in found.tables
        if table.relation
    ]


def _bounds(cell: Cell, but: Sequence[Cell] = ()) -> list[Cell]:
    found, seen = [cell], {cell, *but}
    for each in found:
        fresh = [other for other in dict.fromkeys(each.bounds) if other not in seen]
        seen.update(fresh)
        found += fresh
    return found[1:]


def _fields(bounds: dict[Cell, list[Cell]]) -> dict[str, Cell]:
    return {
        other.bind[0]: cell
        for cell, others in reversed(bounds.items())
        for other in others
        if other.bind and other.bind[1] in cell.column.keys
    }


def _one_step(
    bounds: dict[Source, dict[Cell, list[Cell]]],
    fields: dict[Source, dict[str, Cell]],
    routes: dict[Source, Route],
    narrow: bool,
) -> dict[Source, Route]:
    """Routes for the tables that are next to one that has a route."""
    found: dict[Source, Route] = {}
    for table in [table for table in bounds if table not in routes]:
        for parent, route in routes.items():
            on = {
                cell: other
                for cell, others in bounds[table].items()
                for other in others
                if other.source is parent
            }
            enough = on.keys() - set(fields[table].values() if narrow else ())
            if enough and parent.relation and parent.relation.searchable:
                shared = [
                    (cell, fields[parent][name])
                    for name, cell in fields[table].items()
                    if name in fields[parent]
                ]
                on = {cell: other for cell, other in shared if alike(cell, other)} | on
                step = Step(parent.relation, tuple((cell.column, other.column) for cell, other in on.items()))
                found[table] = replace(route, steps=(step, *route.steps))
                break
    return found


def _obstacle(
    table: Source, bounds: dict[Cell, list[Cell]], fields: dict[str, Cell], routes: dict[Source, Route]
) -> str:
    for other in (other for others in bounds.values() for other in others):
        if other.source in routes and other.source.relation:
            return f"a reverse query may not read all rows of {other.source.relation.name}"
    if fields:
        return f"it gives only {', '.join(sorted(fields))} of the key"
    return (
        table.obstacle
        or "no chain of equalities, joined by AND, leads from it to the key "
        "(an outer join's ON binds only its optional side)"
    )


def _watched(table: Source, loose_words: set[str]) -> frozenset[str] | None:
    cells = [cell for _, cell in table.cells]
    used = [
        cell.column
        for cell in cells
        if cell.used or {cell.column.name, folded(cell.column.name)} & loose_words
    ]
    everything = table.whole_rows or (table.starred and len(used) == len(cells))
    if everything or any(column.generated for column in used):
        return None
    return frozenset(column.name for column in used)


def _guessed(query: str, catalogue: Catalogue) -> Reading:
    known = {name.lower() for _, name in catalogue.names()}
    found: dict[str, Relation] = {}
    texts = [query]
    for text in texts:
        for schema, name in Words(text, catalogue.dialect).names():
            relation = catalogue.relation(name, schema) if name.lower() in known else None
            if relation and relation.name not in found:
                found[relation.name] = relation
                texts += [view_query(relation, catalogue.dialect), *relation.policies]
    tables = [each for each in found.values() if each.kind in ("table", "materialized view")]
    mentions = [Mention(table, None, None, "warmer cannot read the query") for table in tables]
    return Reading(tuple(mentions), readable=False)
