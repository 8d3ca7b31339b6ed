"""Whether the order in which a database happens to read rows can show in a SELECT's result.

It may change with no write, or with one to a column that the query does not use. In doubt, it can show.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from sqlglot import exp

from warmer.queries.cells import Cell
from warmer.queries.tree import Node, function_name, window_part

if TYPE_CHECKING:
    from warmer.queries.selects import Select

_ANY_ORDER = {"count", "min", "max", "logical_and", "logical_or", "bool_and", "bool_or", "every"}
_SUMS = {"sum", "avg", "total"}  # but those of floats are rounded at each step
_FLOATS = ("real", "double", "float")
_RANKS = {"rank", "dense_rank", "percent_rank", "cume_dist"}


class Ties:
    def __init__(self, select: "Select", is_sqlite: bool) -> None:
        self._select, self._scope, self._is_sqlite = select, select.scope, is_sqlite
        self._is_grouped = "group" in select.clauses or bool(select.scope.aggregates)

    def are_broken_by(self, cells: Iterable[Cell]) -> bool:
        """Whether two rows of the result that agree in these cells are the same."""
        select, fixed = self._select, self._fixed(cells)
        keys = [[cell for _, cell in select.items], select.distinct_on, select.group]
        for value, cell in select.expressions:
            if isinstance(value, exp.Window) and function_name(value.this) == "row_number":
                keys.append([cell, *select.partition(value)])
        if any(key is not None and fixed.issuperset(key) for key in keys):
            return True
        return "group" not in select.clauses if self._is_grouped else self._one_row(fixed)

    def are_ordered(self) -> bool:
        return self.are_broken_by(self._select.order)

    def never_show(self) -> bool:
        select = self._select
        picks = {"limit", "offset"} & select.clauses.keys() and not isinstance(select.node.parent, exp.Exists)
        if picks and not self.are_ordered():
            return False
        if select.distinct_on is not None and not self._one_row(self._fixed(select.order)):
            return False
        group = self._fixed(select.group or ())
        picks_any_row = self._is_sqlite and self._is_grouped
        if picks_any_row and any(cell.source and cell not in group for _, cell in select.items):
            return False
        windows = [window for window in self._scope.windows if window.arg_key != "windows"]
        return all(map(self._aggregate_is_sure, self._scope.aggregates)) and all(
            map(self._window_is_sure, windows)
        )

    def _aggregate_is_sure(self, call: Node) -> bool:
        if self._ignores_order(call):
            return True
        order = next(
            (each for each in call.find_all(exp.Order) if each.parent_select is call.parent_select), None
        )
        if order is None:
            return False
        fixed = self._fixed([*self._select.cells(order.expressions), *(self._select.group or ())])
        arguments = [self._scope.cells.get(id(column)) for column in call.find_all(exp.Column)]
        return self._one_row(fixed) or fixed.issuperset(arguments)

    def _window_is_sure(self, window: Node) -> bool:
        select, call = self._select, window.this.this if isinstance(window.this, exp.Filter) else window.this
        framed = window_part(select.node, window, "spec")
        if function_name(call) in _RANKS or (self._ignores_order(call) and not framed):
            return True
        order = window_part(select.node, window, "order")
        fixed = self._fixed([*select.partition(window), *select.cells(order.expressions if order else [])])
        return fixed.issuperset(select.group or [Cell()]) if self._is_grouped else self._one_row(fixed)

    def _ignores_order(self, call: Node) -> bool:
        cells = [self._scope.cells.get(id(column), Cell()) for column in call.find_all(exp.Column)]
        exact = not any(cell.column.type.startswith(_FLOATS) for cell in cells)
        return function_name(call) in _ANY_ORDER or (function_name(call) in _SUMS and exact)

    def _one_row(self, fixed: set[Cell]) -> bool:
        return all(source.unique(fixed) for source in self._scope.sources)

    def _fixed(self, cells: Iterable[Cell]) -> set[Cell]:
        """These cells, and those that can have only one value beside theirs."""
        outer = [
            source for scope in self._scope.chain() if scope is not self._scope for source in scope.sources
        ]
        fixed, count = set(cells), -1
        while count != len(fixed):
            count = len(fixed)
            for cell, other in self._select.equal:
                if other in fixed or other.bind or other.source in outer:
                    fixed.add(cell)
            for source in self._scope.sources:
                if source.unique(fixed):
                    fixed.update(cell for _, cell in source.cells)
        return fixed
