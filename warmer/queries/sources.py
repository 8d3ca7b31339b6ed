"""The items of a FROM: tables with their policies, views, CTEs, subqueries and functions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sqlglot import exp

from warmer.queries.cells import Cell, Cte, Scope, Source
from warmer.queries.relations import Catalogue, Relation, folded
from warmer.queries.tree import Node, Unreadable, function_name
from warmer.queries.words import Words

if TYPE_CHECKING:
    from warmer.queries.tracing import Tracer

_MOST_MENTIONS = 1000  # CTEs and views that each read the last one twice double at every step
_SQLITE_FUNCTIONS = {"json_each", "json_tree", "jsonb_each", "jsonb_tree"}


class Sources:
    def __init__(self, tracer: "Tracer", catalogue: Catalogue) -> None:
        self._tracer, self._found, self._catalogue = tracer, tracer.found, catalogue
        self._inside: list[str] = []
        self._mentions = 0

    def read(self, node: Node, outer: Scope, beside: Scope) -> Source:
        """One item of a FROM. LATERAL and functions see the items `beside` it."""
        self._mentions += 1
        if self._mentions > _MOST_MENTIONS:
            raise Unreadable
        inner = node.this if isinstance(node, exp.Lateral) else node
        if isinstance(inner, exp.Subquery | exp.Values):
            source = self._tracer.query(inner, outer if inner is node else beside)
        elif isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            source = self._named(node, outer)
        else:
            source = self._function(inner, beside)
        source.name = node.alias or source.name
        return _renamed(source, node.alias_column_names or inner.alias_column_names)

    def _relation(self, relation: Relation, name: str) -> Source:
        if relation.kind == "view":
            with self._within(relation.name):
                source = self._tracer.statement(view_query(relation, self._catalogue.dialect))
            source.name = name
            return _renamed(source, [self._spelt(column.name) for column in relation.columns])
        cells = [(self._spelt(column.name), Cell(column)) for column in relation.columns]
        if relation.kind not in ("table", "materialized view"):
            self._found.hidden.append(f"the {relation.kind} {relation.name}")
            return Source(complete=False, name=name)
        source = Source(cells, name=name, relation=relation)
        keys = [{cell for _, cell in cells if cell.column.name in key} for key in relation.unique]
        source.unique = lambda fixed: any(key <= fixed for key in keys)
        self._found.tables.append(source)
        if relation.name not in self._inside:  # PostgreSQL refuses a policy that applies to itself
            with self._within(relation.name):
                for policy in relation.policies:
                    self._tracer.statement(f"SELECT 1 WHERE {policy}", Scope(sources=[source], columns=cells))
        return source

    def _named(self, node: Node, outer: Scope) -> Source:
        cte = next((each.ctes[node.name] for each in outer.chain() if node.name in each.ctes), None)
        if cte and not node.db:
            source = self._cte(cte, outer)
        elif relation := self._catalogue.relation(node.name, node.db):
            source = self._relation(relation, node.name)
        else:
            self._found.unknown_tables.append(".".join(filter(None, (node.db, node.name))))
            source = Source(complete=False)
        source.name = node.name
        return source

    def _cte(self, cte: Cte, reader: Scope) -> Source:
        if cte.reading:
            cte.recursive = True
            return Source(complete=False)
        # SQLite looks for outer columns where a CTE is read, and PostgreSQL where it is defined.
        visible = {name: each for scope in [*cte.scope.chain()][::-1] for name, each in scope.ctes.items()}
        cte.reading, before = True, len(self._found.tables)
        result = self._tracer.query(
            cte.node.this, Scope(_without_ctes(reader), visible) if self._tracer.is_sqlite else cte.scope
        )
        cte.reading = False
        if cte.recursive:  # a row that the reader drops may lead to one that it keeps
            for table in self._found.tables[before:]:
                table.obstacle = "it is read by a recursive CTE"
            cells = [(name, Cell()) for name, _ in result.use().cells]
            result = Source(cells, result.complete)
        return _renamed(result, cte.node.alias_column_names)

    def _function(self, node: Node, beside: Scope) -> Source:
        calls = [each.this for each in node.args.get("rows_from") or ()]
        calls = calls or [node.this if isinstance(node, exp.Table) else node]
        for call in calls:
            for part in call.iter_expressions():
                if part.arg_key not in ("alias", "joins"):
                    self._tracer.visit(part, beside)
        name = function_name(calls[0])
        if self._tracer.is_sqlite and name not in _SQLITE_FUNCTIONS:
            self._found.hidden.append(f"the table function {name}()")
        if isinstance(node, exp.Unnest) and len(node.expressions) == 1 and not node.args.get("offset"):
            for key in self._tracer.equalities.keys(node.expressions[0])[:1]:
                return Source([(node.alias or name, key.passed_on())], name=name, unique=lambda _: True)
        return Source(complete=False, name=name)

    def _spelt(self, name: str) -> str:
        return folded(name) if self._tracer.is_sqlite else name

    @contextmanager
    def _within(self, name: str) -> Iterator[None]:
        if self._inside.count(name) > 1:  # views that read each other
            raise Unreadable
        self._inside.append(name)
        yield
        self._inside.pop()


def view_query(view: Relation, dialect: str) -> str:
    text = Words(view.definition, dialect).after("as") if dialect == "sqlite" else view.definition
    return f"SELECT * FROM ({text.rstrip('; ')}) v" if text.lstrip().upper().startswith("VALUES") else text


def _without_ctes(scope: Scope) -> Scope:
    outer = _without_ctes(scope.outer) if scope.outer else None
    return Scope(outer, {}, scope.sources, scope.columns, scope.aliases, aggregates=scope.aggregates)


def _renamed(source: Source, names: list[str]) -> Source:
    if names and not source.complete:
        source.use().cells = []
    for at, name in enumerate(names[: len(source.cells)]):
        source.cells = [*source.cells[:at], (name, source.cells[at][1]), *source.cells[at + 1 :]]
    return source
