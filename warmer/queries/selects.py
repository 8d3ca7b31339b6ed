"""One SELECT: the rows that its conditions drop, and the bounds that may pass from its result to them."""

import functools
from typing import TYPE_CHECKING

from sqlglot import exp

from warmer.queries.cells import Cell, Named, Scope, Source, matching
from warmer.queries.equalities import Pair, alike, bare, restrict
from warmer.queries.ties import Ties
from warmer.queries.tree import Node, Unreadable, clauses, joins, window_part

if TYPE_CHECKING:
    from warmer.queries.tracing import Tracer

_CLAUSES = {"with", "expressions", "from", "joins", "where", "locks"}
_LATER_CLAUSES = ("group", "having", "windows", "distinct", "order", "limit", "offset")


class Select:
    def __init__(self, tracer: "Tracer", node: Node, outer: Scope) -> None:
        self._tracer, self.node, self._outer = tracer, node, outer
        self.clauses = clauses(node)
        if self.clauses.keys() - _CLAUSES - {*_LATER_CLAUSES}:
            raise Unreadable
        self.scope = Scope(outer)
        self.items: Named = []
        self.equal: list[Pair] = []  # each first cell is this SELECT's own
        self.expressions: list[tuple[Node, Cell]] = []  # the items that are more than a column
        self._complete = True
        self._conditions: list[tuple[Node, Scope, list[Source]]] = []

    def result(self) -> Source:
        tracer, before = self._tracer, len(self._tracer.found.tables)
        if "from" in self.clauses:
            self.scope = self._joined(self.clauses["from"].this, joins(self.node), self.scope)
        scope = self.scope
        aliases = dict(reversed([each for item in self.node.expressions for each in self._item(item)]))
        if tracer.is_sqlite:  # there every clause sees the aliases, and an ON sees all of the tables
            scope.aliases = aliases
        for condition, visible, filtered in self._conditions:
            self._filter(condition, scope if tracer.is_sqlite else visible, filtered)
        where = self.clauses.get("where")
        demanded = self._filter(where.this, scope, scope.sources) if where else []
        scope.aliases = aliases
        self._visit_later_clauses()

        outputs = {cell.passed_on(): cell for _, cell in self.items}
        result = Source([(name, out) for (name, _), out in zip(self.items, outputs, strict=True)])
        result.complete, inside = self._complete, tracer.found.tables[before:]
        for out, cell in outputs.items():
            if obstacle := self._obstacle(cell):
                tracer.found.barriers.append((out, obstacle, inside))
            elif cell.source in scope.sources:
                cell.bounds.append(out)
        if not (scope.aggregates or {"group", "having"} & self.clauses.keys()):
            result.requires = demanded

        ties = Ties(self, tracer.is_sqlite)
        unique = functools.cache(ties.are_broken_by)  # each level of nesting asks the next several times
        result.unique = lambda fixed: unique(frozenset(outputs[out] for out in outputs if out in fixed))
        result.ordered = ties.are_ordered()
        tracer.found.steady &= ties.never_show()
        return result

    def terms(self, nodes: list[Node], aliases_win: bool = False) -> list[Cell]:
        """The cells of a GROUP BY, an ORDER BY or the like, where numbers and aliases name the items."""
        return [self._term(bare(n.this if isinstance(n, exp.Ordered) else n), aliases_win) for n in nodes]

    @property
    def group(self) -> list[Cell] | None:
        """None unless it has a GROUP BY that puts each row in one group."""
        group = self.clauses.get("group")
        if not group or clauses(group).keys() != {"expressions"}:
            return None
        return None if group.find(exp.Rollup, exp.Cube, exp.GroupingSets) else self.terms(group.expressions)

    @property
    def distinct_on(self) -> list[Cell] | None:
        on = self.clauses["distinct"].args.get("on") if "distinct" in self.clauses else None
        return self.terms(on.expressions if isinstance(on, exp.Tuple) else [on], True) if on else None

    @property
    def order(self) -> list[Cell]:
        return self.terms(self.clauses["order"].expressions, True) if "order" in self.clauses else []

    def partition(self, window: Node) -> list[Cell]:
        return self.cells(window_part(self.node, window, "partition_by") or [])

    def cells(self, nodes: list[Node]) -> list[Cell]:
        parts = [node.this if isinstance(node, exp.Ordered) else node for node in nodes]
        return [self._tracer.equalities.term(part, self.scope) or Cell() for part in parts]

    def _obstacle(self, cell: Cell) -> str:
        """Why dropping rows by this cell could change the rows that have other values in it."""
        if {"limit", "offset"} & self.clauses.keys():
            return "a LIMIT or OFFSET counts the rows of all keys"
        if any(
            cell not in self.partition(window) for window in self.scope.windows if window.arg_key != "windows"
        ):
            return "a window may span keys"
        if (on := self.distinct_on) is not None and cell not in on:
            return "a DISTINCT ON may span keys"
        if "group" in self.clauses or "having" in self.clauses or self.scope.aggregates:
            # PostgreSQL lets a SELECT give a column only if each group has one value of it.
            group = self.group
            if group is None or (self._tracer.is_sqlite and cell not in group):
                return "an aggregate may span keys"
        return ""

    def _joined(self, first: Node, others: list[Node], beside: Scope) -> Scope:
        done, left = Scope(self._outer), self._from_item(first, beside)
        for join in joins(first) + others:  # a nested join hangs on its first table
            if not (self._tracer.is_sqlite or clauses(join).keys() - {"this"}):  # a comma binds last
                done, left = done.beside(left), Scope(self._outer)
            left = self._join(join, left, self._joined(join.this, [], beside.beside(done).beside(left)))
        return done.beside(left)

    def _from_item(self, node: Node, beside: Scope) -> Scope:
        if isinstance(node, exp.Subquery) and _is_parenthesized_join(node):
            if node.alias:
                raise Unreadable
            return self._joined(node.this, [], beside)
        source = self._tracer.sources.read(node, self._outer, beside)
        return Scope(self._outer, sources=[source], columns=source.cells)

    def _join(self, join: Node, left: Scope, right: Scope) -> Scope:
        if join.kind not in ("", "INNER", "OUTER", "CROSS") or join.method not in ("", "NATURAL"):
            raise Unreadable
        both = left.beside(right)
        # An outer join keeps the rows of one side, or both, whether they meet its condition or not.
        filtered = {"": both.sources, "LEFT": right.sources, "RIGHT": left.sources, "FULL": []}[join.side]
        if on := join.args.get("on"):
            self._conditions.append((on, both, filtered))
        names = [name.name for name in join.args.get("using") or ()]
        if join.method:
            if any(source.open for source in both.sources):
                raise Unreadable
            names = [name for name in dict(left.columns) if matching(right.columns, name)]
        merged = {name: self._merge(name, join.side, left, right, filtered) for name in names}
        rest = [(name, cell) for name, cell in right.columns if name not in merged]
        if self._tracer.is_sqlite:
            both.columns = [(name, merged.get(name, cell)) for name, cell in left.columns] + rest
        else:
            both.columns = [*merged.items(), *(each for each in left.columns if each[0] not in merged), *rest]
        return both

    def _merge(self, name: str, side: str, left: Scope, right: Scope, filtered: list[Source]) -> Cell:
        """The column that USING makes of two."""
        lefts, rights = matching(left.columns, name), matching(right.columns, name)
        either = Cell(inputs=lefts + rights).use()
        if len(lefts) != 1 or len(rights) != 1:
            if not any(source.open for source in left.sources + right.sources) and not (lefts and rights):
                self._tracer.found.unknown_columns.append(name)
            return either
        (one,), (other,) = lefts, rights
        self.equal += restrict([(one, other), (other, one)], filtered)
        if side == "FULL" or not (alike(one, other) or one.bind or other.bind):
            return either
        return other if side == "RIGHT" or (one.bind and not side) else one

    def _filter(self, condition: Node, scope: Scope, filtered: list[Source]) -> list[Pair]:
        self._tracer.visit(condition, scope)
        demanded = self._tracer.equalities.demanded(condition, scope)
        self.equal += restrict(demanded, filtered)
        return demanded

    def _item(self, item: Node) -> Named:
        """Adds to the result. A plain column is used only once a reader of the result is. Gives its alias."""
        scope, value = self.scope, bare(item.unalias())
        if isinstance(value, exp.Star | exp.Column) and value.is_star:
            self._star(value.text("table"))
            return []
        cell = scope.find(value.name, value.table, value.db) if isinstance(value, exp.Column) else None
        if cell is None or cell.source is None:
            self._tracer.visit(value, scope)
            cell = self._tracer.equalities.term(value, scope) or Cell()
            self.expressions.append((value, cell))
            self._complete &= not (isinstance(value, exp.Dot) and value.is_star)
        name = (
            item.alias if isinstance(item, exp.Alias) else value.name if isinstance(value, exp.Column) else ""
        )
        self.items.append((name, cell))
        return [(name, cell)] if isinstance(item, exp.Alias) else []

    def _star(self, table: str) -> None:
        sources = self.scope.sources
        if table:
            sources = next(filter(None, (each.named(table) for each in self.scope.chain())), [])
        # After a RIGHT or FULL join with USING, SQLite gives `a.*` the merged columns.
        merges = any(
            j.side in ("RIGHT", "FULL") and not j.args.get("on") for j in self.node.find_all(exp.Join)
        )
        if table and (len(sources) != 1 or (merges and self._tracer.is_sqlite)):
            raise Unreadable
        columns = sources[0].cells if table else self.scope.columns
        for source in sources:
            source.starred = True
        self._complete &= all(source.complete for source in sources)
        self.items += columns

    def _visit_later_clauses(self) -> None:
        unknown = self._tracer.found.unknown_columns
        before = len(unknown)
        for name in _LATER_CLAUSES:
            parts = self.clauses.get(name) or []
            for part in parts if isinstance(parts, list) else [parts]:
                self._tracer.visit(part, self.scope)
        if matching(self.items, ""):  # as in `SELECT count(*) ... ORDER BY count`
            unknown[before:] = [name for name in unknown[before:] if "." in name]
        compared = [*self.order, *(self.distinct_on or ())]
        by_unknown_place = not self._complete or ("group" in self.clauses and self.group is None)
        if by_unknown_place or ("distinct" in self.clauses and self.distinct_on is None):
            compared += [cell for _, cell in self.items]
        for cell in compared + (self.group or []):
            cell.use()

    def _term(self, node: Node, aliases_win: bool) -> Cell:
        if isinstance(node, exp.Collate):
            return Cell(inputs=[self._term(bare(node.this), aliases_win)])
        if isinstance(node, exp.Literal) and node.is_int:
            known = self._complete and 0 < int(node.name) <= len(self.items)
            return self.items[int(node.name) - 1][1] if known else Cell()
        if aliases_win and isinstance(node, exp.Column) and not node.table:
            if len(found := set(matching(self.items, node.name))) == 1:
                return found.pop()
            if found or matching(self.items, ""):  # it may be a name that the database made up
                return Cell(inputs=list(found))
        same = (cell for value, cell in self.expressions if value == node)
        return self._tracer.equalities.term(node, self.scope) or next(same, Cell())


def _is_parenthesized_join(node: Node) -> bool:
    inner = node.this
    if isinstance(inner, exp.Subquery):
        return bool(joins(inner) or inner.alias) or _is_parenthesized_join(inner)
    return not isinstance(inner, exp.Select | exp.SetOperation) and not (
        isinstance(inner, exp.Values) and not joins(inner)
    )
