"""The equalities that a condition demands, and which of them bound a cell."""

from collections.abc import Iterable, Iterator, Sequence

from sqlglot import exp

from warmer.keys import KeySchema
from warmer.queries.cells import Cell, Scope, Source
from warmer.queries.relations import Column
from warmer.queries.tree import Node, conjuncts

Pair = tuple[Cell, Cell]
"""The first must equal the second."""

_INTEGERS = {"SMALLINT", "INT", "BIGINT", "DECIMAL"}
# PostgreSQL's casts that change no value, by a key field's type, and by a column's.
_KEY_CASTS = {
    "int": _INTEGERS,
    "str": {"TEXT", "VARCHAR"},
    "uuid": {"UUID"},
    "date": {"DATE"},
    "bool": {"BOOLEAN"},
}
_COLUMN_CASTS = dict.fromkeys(("smallint", "integer", "bigint"), _INTEGERS) | dict.fromkeys(
    ("text", "character varying"), _KEY_CASTS["str"]
)


class Equalities:
    def __init__(self, key: KeySchema, dialect: str) -> None:
        self._fields = dict(zip(key.names, key.types, strict=True))
        self._casts = dialect == "postgresql"  # SQLite's give an affinity, which changes a comparison

    def term(self, node: Node, scope: Scope) -> Cell | None:
        """The cell whose value an expression has, if it is no more than that."""
        node = bare(node)
        if isinstance(node, exp.Placeholder):
            return self._bind(node.name) if node.name in self._fields else None
        if type(node) is exp.Cast and (cell := self.term(node.this, scope)):
            harmless = _KEY_CASTS[cell.bind[1]] if cell.bind else _COLUMN_CASTS.get(cell.column.type, ())
            return cell if self._casts and node.to.sql() in harmless else None
        if (result := scope.results.get(id(node))) and len(result.cells) == 1:
            return result.cells[0][1].passed_on()  # a copy, since no bound may reach a subquery's one row
        return scope.cells.get(id(node))

    def keys(self, node: Node) -> list[Cell]:
        """The key's fields, if this is `:keys`."""
        node = bare(node)
        if type(node) is exp.Cast and node.to.is_type("array") and len(self._fields) == 1:
            (kind,) = self._fields.values()
            return self.keys(node.this) if node.to.expressions[0].sql() in _KEY_CASTS[kind] else []
        if isinstance(node, exp.Placeholder) and node.name == "keys" and "keys" not in self._fields:
            return [self._bind(name) for name in self._fields]
        return []

    def demanded(self, condition: Node, scope: Scope) -> list[Pair]:
        return [pair for part in conjuncts(condition) for pair in self._pairs(part, scope)]

    def _bind(self, name: str) -> Cell:
        return Cell(bind=(name, self._fields[name]))

    def _pairs(self, test: Node, scope: Scope) -> Iterator[Pair]:
        if isinstance(test, exp.Exists) and (result := scope.results.get(id(test.this))):
            yield from result.requires
        elif isinstance(test, exp.EQ) and isinstance(test.expression, exp.Any):
            yield from self._among(test.this, test.expression.this, scope, listed=False)
        elif isinstance(test, exp.EQ):
            yield from _both_ways(self._terms(test.this, scope), self._terms(test.expression, scope))
        elif isinstance(test, exp.In) and not test.args.get("negate"):
            if query := test.args.get("query"):
                yield from self._among(test.this, query, scope, listed=False)
            elif len(test.expressions) == 1:
                yield from self._among(test.this, test.expressions[0], scope, listed=True)

    def _among(self, left: Node, right: Node, scope: Scope, listed: bool) -> Iterator[Pair]:
        cells = self._terms(left, scope)
        if keys := self.keys(right):
            yield from _both_ways(cells, keys)
        elif listed:
            yield from _both_ways(cells, self._terms(right, scope))
        elif (result := scope.results.get(id(right))) and result.complete:
            pairs = list(_both_ways(cells, [cell for _, cell in result.cells]))
            restrict(pairs, [result])  # its other rows can only turn false into NULL, and both fail
            yield from pairs

    def _terms(self, node: Node, scope: Scope) -> list[Cell | None]:
        node = bare(node)
        return [self.term(part, scope) for part in (node.expressions if type(node) is exp.Tuple else [node])]


def restrict(pairs: Iterable[Pair], sources: Sequence[Source]) -> list[Pair]:
    """Bounds the cells of these sources, whose rows count only if they meet the equalities. Gives those."""
    applied = []
    for cell, other in pairs:
        if cell.source not in sources:
            continue
        if other.bind[1] in cell.column.keys if other.bind else alike(cell, other):
            cell.bounds.append(other)
            applied.append((cell, other))
        elif cell.column.name and (other.bind or other.column.name):
            what = f"the {other.bind[1]} field `{other.bind[0]}`" if other.bind else _typed(other.column)
            blame(cell, f"{_typed(cell.column)} may equal {what} in more than one spelling")
    return applied


def alike(*cells: Cell) -> bool:
    families = {cell.column.family for cell in cells}
    return len(families) == 1 and None not in families


def blame(cell: Cell, obstacle: str) -> None:
    if cell.source and cell.source.relation:
        cell.source.obstacle = cell.source.obstacle or obstacle
    for each in cell.inputs:
        blame(each, obstacle)


def bare(node: Node) -> Node:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def _typed(column: Column) -> str:
    return f"{column.name} ({column.type or 'no type'})"


def _both_ways(left: Sequence[Cell | None], right: Sequence[Cell | None]) -> Iterator[Pair]:
    if len(left) == len(right):
        for one, other in zip(left, right, strict=True):
            if one and other:
                yield from ((one, other), (other, one))
