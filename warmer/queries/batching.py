"""Whether a query with `:keys` gives each key of a batch what it would give that key alone.

It does if `:keys` only filters rows, and no later step mixes the rows of two keys. The proof starts at the
SELECT that compares `:keys`, and follows the key's columns outwards through derived tables and CTEs to
the result. Whatever it does not recognise runs a key at a time, which is always right.
"""

import functools
from dataclasses import dataclass

from sqlglot import exp

from warmer.keys import KeySchema
from warmer.queries.columns import Field
from warmer.queries.tree import (
    Node,
    Unreadable,
    binds,
    clauses,
    filters,
    function_name,
    joins,
    keeps_only_matches,
    read,
    window_part,
)

_UNDERSTOOD = {
    *("with", "expressions", "hint", "operation_modifiers", "distinct", "from", "joins", "where"),
    *("group", "having", "windows", "order", "locks"),
}
# Those of SQLite and MySQL that a release of sqlglot may take for plain functions.
_AGGREGATES = {
    *("total", "median", "percentile", "percentile_cont", "percentile_disc", "string_agg", "std"),
    *("json_group_array", "json_group_object", "jsonb_group_array", "jsonb_group_object"),
    *("json_arrayagg", "json_objectagg", "bit_and", "bit_or", "bit_xor", "var_samp", "var_pop", "st_collect"),
}
# Casting keys to these loses nothing. The value says whether they then compare as text.
_KEY_CASTS = {"TEXT": True, "VARCHAR": True} | dict.fromkeys(
    ("INT", "BIGINT", "SMALLINT", "DECIMAL", "UUID", "DATE", "BOOLEAN"), False
)
_AS_FILTER = "write `WHERE column IN :keys`, with any other conditions joined by AND"


@dataclass(frozen=True)
class Batching:
    obstacle: str = ""  # why the query must run a key at a time
    remedy: str = ""  # how it could be batched
    fault: str = ""  # why it cannot be used at all
    as_text: bool = False  # the query casts its keys to text, so the column's own type does not compare them
    may_aggregate: bool = False  # it calls a function that could be a user's aggregate


class _Obstacle(Exception):
    """Its arguments are the reason and the remedy."""


@functools.lru_cache(maxsize=1024)
def batching(query: str, dialect: str, key: KeySchema) -> Batching:
    try:
        return _Proof(read(query, dialect), dialect, key).conclude()
    except Unreadable:
        return Batching("warmer cannot read the query", "write it in plainer SQL, or move it into a view")
    except _Obstacle as obstacle:
        return Batching(*obstacle.args)


class _Proof:
    def __init__(self, tree: Node, dialect: str, key: KeySchema) -> None:
        self._tree, self._dialect, self._key = tree.unnest(), dialect, key
        self._root = tree
        self._as_text = self._may_aggregate = False

    def conclude(self) -> Batching:
        uses = binds(self._root, "keys")
        if not uses:
            raise Unreadable
        if len(uses) > 1:
            raise _Obstacle("it uses :keys more than once", "compare :keys once, and join the rest to that")
        self._check_whole()
        select, compared = self._comparison(uses[0])
        for _ in self._root.find_all(exp.Select):  # bounded, since CTEs may name each other
            kinds = zip(compared, self._key.types, strict=True)
            fields = [Field(select, node, kind == "str") for node, kind in kinds]
            self._check_rows_stay_apart(select, fields)
            if select is self._tree:
                return self._result(select, fields)
            select, compared = self._step_out(select, fields)
        raise Unreadable

    def _check_whole(self) -> None:
        for node in self._root.walk():
            is_rownum = isinstance(node, exp.Column) and node.name == "rownum" and self._dialect == "oracle"
            if is_rownum or isinstance(node, exp.Parameter) or function_name(node) == "rownum":
                raise _Obstacle("a variable or ROWNUM may carry over between rows", "use a window function")
        node = self._root
        while node is not self._tree:
            _require_plain_parentheses(node)
            node = node.this

    def _comparison(self, keys: Node) -> tuple[Node, list[Node]]:
        """The SELECT that `:keys` filters, and what it compares with each field."""
        select, node = keys.find_ancestor(exp.Select), keys
        if isinstance(node.parent, exp.Cast):
            node = node.parent
            element = node.to.expressions[0].sql() if node.to.expressions else ""
            if element not in _KEY_CASTS:
                raise _Obstacle("its cast of :keys may change them", _AS_FILTER)
            self._as_text = _KEY_CASTS[element]
        while isinstance(node.parent, exp.Paren):
            node = node.parent
        test, left = node.parent, None
        if isinstance(test, exp.Unnest) and _is_inner_source(test) and len(test.expressions) == 1:
            if not test.args.get("offset"):  # WITH ORDINALITY gives a key's place in its batch
                left = exp.column((*test.alias_column_names, test.alias)[0], test.alias)
        elif isinstance(test, exp.In) and node.arg_key == "expressions" and len(test.expressions) == 1:
            left = _left_of_filter(select, test)
        elif isinstance(test, exp.Any) and isinstance(test.parent, exp.EQ):
            left = _left_of_filter(select, test.parent)
        compared = left.expressions if isinstance(left, exp.Tuple) else [left]
        if left is None or len(compared) != len(self._key.names):
            raise _Obstacle(":keys is not a condition that every row must meet", _AS_FILTER)
        return select, compared

    def _check_rows_stay_apart(self, select: Node, fields: list[Field]) -> None:
        present = clauses(select)
        if "limit" in present or "offset" in present:
            remedy = "number each key's rows with row_number() OVER (PARTITION BY the key), and filter those"
            raise _Obstacle("its LIMIT, OFFSET, FETCH or TOP would count the rows of all keys", remedy)
        if not present.keys() <= _UNDERSTOOD:
            raise Unreadable
        on = present["distinct"].args.get("on") if "distinct" in present else None
        if on and not self._covers(self._resolved(select, on.expressions or [on], True), fields):
            raise _Obstacle("its DISTINCT ON spans keys", "add the key to DISTINCT ON")
        self._check_groups(select, fields)
        for window in select.find_all(exp.Window):
            used = window.arg_key != "windows" and window.parent_select is select
            if used and not self._covers(window_part(select, window, "partition_by") or [], fields):
                raise _Obstacle("a window spans keys", "add the key's column to its PARTITION BY")

    def _check_groups(self, select: Node, fields: list[Field]) -> None:
        group = select.args.get("group")
        if not group:
            if select.args.get("having") or any(_aggregates_over(select, node) for node in select.walk()):
                raise _Obstacle("an aggregate spans keys", "GROUP BY the key's column")
            # PostgreSQL refuses a bare column beside an aggregate, and SQLite has no stored functions.
            if self._dialect in ("mysql", "mariadb"):
                self._may_aggregate |= any(item.find(exp.Anonymous) for item in select.expressions)
            return
        totals = group.find(exp.Rollup, exp.Cube, exp.GroupingSets)
        if totals or clauses(group).keys() != {"expressions"}:
            raise _Obstacle("its ROLLUP, CUBE or GROUPING SETS spans keys", "use a plain GROUP BY")
        # PostgreSQL lets a grouped SELECT give the key only if each group has one value of it.
        if self._dialect == "postgresql" and all(
            field.is_column and any(field.outputs()) for field in fields
        ):
            return
        if not self._covers(self._resolved(select, group.expressions, False), fields):
            raise _Obstacle("its GROUP BY may span keys", "GROUP BY the key's column itself, not an alias")

    @staticmethod
    def _covers(nodes: list[Node], fields: list[Field]) -> bool:
        return all(any(map(field.holds, nodes)) for field in fields)

    @staticmethod
    def _resolved(select: Node, nodes: list[Node], aliases_win: bool) -> list[Node]:
        """Replaces positions and aliases. An alias that a table's column could hide is left out."""
        items, resolved = select.expressions, []
        aliases = {item.alias: item.this for item in items if isinstance(item, exp.Alias)}
        for node in (node.unnest() for node in nodes):
            if isinstance(node, exp.Literal) and node.is_int:
                before = items[: int(node.name)]
                if before and not any(item.is_star for item in before):
                    resolved.append(before[-1].unalias())
            elif isinstance(node, exp.Column) and not node.table and node.name in aliases:
                meant = aliases[node.name]
                if aliases_win or (isinstance(meant, exp.Column) and meant.name == node.name):
                    resolved.append(meant)
            else:
                resolved.append(node)
        return resolved

    def _step_out(self, select: Node, fields: list[Field]) -> tuple[Node, list[Node]]:
        """The SELECT that reads this one as a table, and the key's columns there."""
        source = holder = select.parent
        if isinstance(holder, exp.CTE) and "recursive" not in clauses(holder.parent):
            readers = [table for table in self._root.find_all(exp.Table) if table.name == holder.alias]
            names = [cte.alias for cte in self._root.find_all(exp.CTE)]
            source = readers[0] if len(readers) == 1 == names.count(holder.alias) else None
        elif isinstance(holder, exp.Subquery):
            _require_plain_parentheses(holder)
        else:
            source = None
        names = [self._name_outside(select, field) for field in fields]
        if (
            source is None
            or not (_is_inner_source(source) and all(names))
            or clauses(source).keys() - {"this", "alias"}
            or holder.alias_column_names
            or source.alias_column_names
            or source in select.find_all(exp.Table)  # the table that the CTE is named after
        ):
            reason = ":keys is inside a subquery, CTE or set operation whose rows cannot be traced to keys"
            raise _Obstacle(reason, "compare :keys in the outermost SELECT")
        return source.parent.parent, [exp.column(name, source.alias_or_name or None) for name in names]

    def _name_outside(self, select: Node, field: Field) -> str:
        for place, name in field.outputs():
            # SQLite lets a subquery repeat a name, and the first then wins.
            stars = [item for item in select.expressions[:place] if item.is_star]
            stars += [item for item in select.expressions[place : place + 1] if isinstance(item, exp.Star)]
            if not (self._dialect == "sqlite" and stars and joins(select)):
                return name
        return ""

    def _result(self, select: Node, fields: list[Field]) -> Batching:
        items = select.expressions
        selected = [item.alias_or_name for item in items]
        plainly_named = all(isinstance(item, exp.Alias | exp.Column) and not item.is_star for item in items)
        for name, field in zip(self._key.names, fields, strict=True):
            if name.lower() in (output.lower() for _, output in field.outputs()):
                continue
            if plainly_named and name.lower() not in map(str.lower, selected):
                must = f"so the query must select {', '.join(self._key.names)}"
                return Batching(fault=f"rows are matched to keys by name, {must}")
            reason = f"it does not select as `{name}` what it compares with :keys"
            raise _Obstacle(reason, f"select that very expression AS {name}")
        return Batching(as_text=self._as_text, may_aggregate=self._may_aggregate)


def _left_of_filter(select: Node, test: Node) -> Node:
    is_filter = select is not None and any(test is part for part in filters(select))
    return test.this.unnest() if is_filter else None


def _require_plain_parentheses(subquery: Node) -> None:
    if clauses(subquery).keys() - {"this", "alias"}:
        raise _Obstacle("a clause after its parentheses may span keys", "move that clause inside them")


def _is_inner_source(source: Node) -> bool:
    """Whether each row of the SELECT that reads this table has one of its rows."""
    clause = source.parent
    joined = isinstance(clause, exp.Join) and source.arg_key == "this" and not clause.side
    return (
        (joined or isinstance(clause, exp.From))
        and isinstance(clause.parent, exp.Select)
        and keeps_only_matches(clause.parent)
    )


def _aggregates_over(select: Node, node: Node) -> bool:
    """Whether this is an aggregate that makes one row of all the SELECT's."""
    if not (isinstance(node, exp.AggFunc | exp.JSONArrayAgg) or function_name(node) in _AGGREGATES):
        return False
    call = node
    while isinstance(call.parent, exp.Filter | exp.IgnoreNulls | exp.RespectNulls | exp.WithinGroup):
        call = call.parent
    if isinstance(call.parent, exp.Window) and call.arg_key == "this":
        return False
    if (owner := node.parent_select) is select:
        return True
    # In a subquery, an aggregate of none but outer columns belongs to the outer SELECT.
    sources = owner.find_all(exp.Table, exp.Subquery, exp.Unnest, exp.Lateral)
    own = {"", *(each.alias_or_name for each in sources)} if "from" in clauses(owner) else set()
    columns = list(node.find_all(exp.Column))
    return bool(columns) and not any(column.table in own for column in columns)
