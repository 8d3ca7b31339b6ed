"""The columns that a query compares with `:as_of`."""

import functools
from collections.abc import Iterator

from sqlglot import exp

from warmer.queries.tree import Node, Unreadable, binds, read


@functools.lru_cache(maxsize=1024)
def compared_with_as_of(query: str, dialect: str) -> tuple[tuple[str, str], ...]:
    """Tables and columns. A column that names no table is given for each table of its SELECT."""
    try:
        tree = read(query, dialect)
    except Unreadable:
        return ()
    tests = [bind.parent for bind in binds(tree, "as_of") if isinstance(bind.parent, exp.Predicate)]
    columns = [column for test in tests for side in test.iter_expressions() for column in _columns(side)]
    return tuple(
        (table.name, column.name)
        for column in columns
        for table in tree.find_all(exp.Table)
        if table.parent_select is column.parent_select and column.table in ("", table.alias_or_name)
    )


def _columns(node: Node) -> Iterator[Node]:
    if isinstance(node, exp.Column):
        yield node
    elif isinstance(node, exp.Coalesce | exp.Paren):
        for part in node.iter_expressions():
            yield from _columns(part)
