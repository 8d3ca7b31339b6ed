"""Walks a query, through its views and policies, to each mention of a table.

Every mention gets cells of its own, so that the two sides of a self-join, or two readers of one CTE, are
bounded separately. A construct that the walk does not know still has its columns and subqueries visited,
but bounds nothing.
"""

from dataclasses import dataclass, field, replace

from sqlglot import exp

from warmer.keys import KeySchema
from warmer.queries.cells import Cell, Cte, Scope, Source
from warmer.queries.equalities import Equalities, alike
from warmer.queries.relations import Catalogue
from warmer.queries.selects import Select
from warmer.queries.sources import Sources
from warmer.queries.tree import Node, Unreadable, clauses, function_name, read
from warmer.queries.words import Words

_QUERIES = (exp.Select, exp.SetOperation, exp.Subquery)
# Every table has these, and every query those, though no catalogue lists them.
_SYSTEM_COLUMNS = {"rowid", "oid", "_rowid_", "ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"}
_KEYWORDS = {"user", "current_role", "session_user", "current_schema", "current_catalog"}
_KEYWORDS |= {"localtime", "localtimestamp"}


@dataclass
class Findings:
    tables: list[Source] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)  # what may read tables that cannot be seen
    unknown_tables: list[str] = field(default_factory=list)
    unknown_columns: list[str] = field(default_factory=list)
    loose_words: set[str] = field(default_factory=set)  # not taken for names by the parser, perhaps wrongly
    # Cells of a SELECT's result whose bounds may not pass into it, with the reason, and its tables.
    barriers: list[tuple[Cell, str, list[Source]]] = field(default_factory=list)
    steady: bool = True


class Tracer:
    def __init__(self, catalogue: Catalogue, key: KeySchema) -> None:
        self._catalogue = catalogue
        self.is_sqlite = catalogue.dialect == "sqlite"
        self.equalities = Equalities(key, catalogue.dialect)
        self.found = Findings()
        self.sources = Sources(self, catalogue)

    def statement(self, text: str, outer: Scope | None = None) -> Source:
        dialect, functions = self._catalogue.dialect, self._catalogue.functions
        tree, words = read(text, dialect), Words(text, dialect)
        if words.count("table") or words.count("select") > len(list(tree.find_all(exp.Select))):
            raise Unreadable  # the parser has taken a subquery for something else
        self.found.hidden += words.hidden(functions)
        self.found.steady &= not words.varies(functions)
        names = {name.name for name in tree.find_all(exp.Identifier)}
        self.found.loose_words |= {name for _, name in words.names()} - names
        return self.query(tree, Scope(outer))

    def query(self, node: Node, outer: Scope) -> Source:
        """The result of a query that may name the columns and CTEs of `outer`."""
        outer = self._with_ctes(node, outer)
        if isinstance(node, exp.Select):
            return Select(self, node, outer).result()
        if isinstance(node, exp.SetOperation):
            return self._combined(node, [self.query(side, outer) for side in (node.left, node.right)], outer)
        if isinstance(node, exp.Subquery):
            result = self.query(node.this, outer)
            plain = clauses(node).keys() <= {"this", "alias", "joins", "with"}
            return result if plain else self._combined(node, [result], outer)
        if not isinstance(node, exp.Values):
            raise Unreadable
        self.visit(node, outer)
        return Source(complete=False)

    def visit(self, node: Node, scope: Scope) -> list[Cell]:
        """Notes what an expression reads. Gives the cells that it names."""
        if isinstance(node, _QUERIES):
            result = scope.results[id(node)] = self.query(node, scope)
            if not isinstance(node.parent, exp.Exists):
                result.use()
                takes_all = node.arg_key == "query" or isinstance(node.parent, exp.Any | exp.All)
                if isinstance(node.parent, exp.Array) or (self.is_sqlite and not takes_all):
                    self.found.steady &= result.ordered
            return []
        if isinstance(node, exp.Column):
            cell = scope.cells[id(node)] = self._column(node, scope).use()
            return [cell]
        if isinstance(node, exp.Table):
            raise Unreadable
        if isinstance(node, exp.Identifier) and (named := scope.find(node.name)):
            named.use()  # as when `f(data -> 'a')` is taken for a lambda
        parts = [node.this] if isinstance(node, exp.Collate) else node.iter_expressions()
        cells = [cell for part in parts for cell in self.visit(part, scope)]
        if isinstance(node, exp.Window):
            scope.windows.append(node)
        elif self._is_aggregate(node):  # it belongs to the innermost SELECT whose columns it names
            owners = (each for each in scope.chain() if any(cell.source in each.sources for cell in cells))
            next(owners, scope).aggregates.append(node)
        return cells

    def _combined(self, node: Node, sides: list[Source], outer: Scope) -> Source:
        """A set operation compares whole rows, so a bound on its result holds for each side."""
        sides = [side.use() for side in sides]
        result = Source([(name, Cell()) for name, _ in sides[0].cells], sides[0].complete)
        scope = Scope(outer, sources=[result, Source(complete=False)], columns=result.cells)
        extras = {name: part for name, part in clauses(node).items() if name in ("order", "limit", "offset")}
        for part in extras.values():
            self.visit(part, scope)
        aligned = all(side.complete and len(side.cells) == len(result.cells) for side in sides)
        cut = bool(extras.keys() - {"order"})
        for at, (_, cell) in enumerate(result.cells if aligned else ()):
            cell.inputs = [side.cells[at][1] for side in sides]
            if alike(*cell.inputs) and not cut:
                first = cell.inputs[0].column
                mixed = any(each.column.type != first.type for each in cell.inputs)
                cell.column = replace(first, type="mixed") if mixed else first
                for each in cell.inputs:
                    each.bounds.append(cell)
        self.found.steady &= not cut
        return result

    def _column(self, node: Node, scope: Scope) -> Cell:
        if not node.is_star and (cell := scope.find(node.name, node.table, node.db)):
            # Beside a function's columns, which are unknown, the name may still be a table's.
            if cell.source or node.table:
                return cell
        else:
            cell = None
        is_system = node.name in _SYSTEM_COLUMNS
        table = node.table if node.is_star or is_system else "" if node.table else node.name
        rows = [source for each in scope.chain() for source in each.named(table)] if table else []
        if is_system and not cell:
            rows = rows or [source for each in scope.chain() for source in each.sources]
            self.found.steady = False
        if not (cell or rows or node.name in _KEYWORDS):
            self.found.unknown_columns.append(".".join(filter(None, (node.table, node.name))))
        for source in rows:
            source.use()
        return cell or Cell()

    def _is_aggregate(self, node: Node) -> bool:
        listed = function_name(node) in self._catalogue.functions.aggregates
        if not (listed or isinstance(node, exp.AggFunc | exp.JSONArrayAgg)):
            return False
        while isinstance(node.parent, exp.Filter | exp.IgnoreNulls | exp.RespectNulls | exp.WithinGroup):
            node = node.parent
        return not (isinstance(node.parent, exp.Window) and node.arg_key == "this")

    def _with_ctes(self, node: Node, outer: Scope) -> Scope:
        if not (clause := clauses(node).get("with")):
            return outer
        all_see_all = self.is_sqlite or clause.args.get("recursive")
        scope = Scope(outer)
        for cte in clause.expressions:
            scope.ctes[cte.alias] = Cte(cte, scope if all_see_all else Scope(outer, dict(scope.ctes)))
        return scope
