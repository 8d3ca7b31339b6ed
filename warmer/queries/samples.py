"""Queries that find real keys of a cache's query, in the columns that it compares with its key."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from warmer.queries.tree import Node, Unreadable, binds, read, write

SAMPLED_ROWS = 1000


def key_samples(query: str, dialect: str, fields: Sequence[str]) -> Iterator[str]:
    """One for each table that may have those columns. So some may be wrong, and fail when they are run."""
    try:
        tree = read(query, dialect)
    except Unreadable:
        return
    columns = _compared(tree, "keys") or [each for name in fields for each in _compared(tree, name)]
    if len(columns) != len(fields) or not all(isinstance(each, exp.Column) for each in columns):
        return
    for table in (columns[0].parent_select or tree).find_all(exp.Table):
        if {column.table for column in columns} <= {"", table.alias_or_name}:
            sample = exp.select(*[exp.column(column.name, "t") for column in columns])
            source = exp.table_(table.name, table.db or None, alias="t")
            yield write(sample.from_(source).limit(SAMPLED_ROWS), dialect)


def _compared(tree: Node, name: str) -> list[Node]:
    """The other side of the first `=` or `IN` of a bind."""
    for bind in binds(tree, name):
        if isinstance(test := bind.parent, exp.EQ | exp.In):
            side = (test.expression if test.this is bind else test.this) or bind
            return list(side.expressions) if isinstance(side, exp.Tuple) else [side.unnest()]
    return []
