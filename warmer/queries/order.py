"""What a query says of its result as a whole: the order of its rows, and their number."""

import re

from sqlglot import exp

from warmer.queries.tree import Unreadable, read


def is_ordered(query: str, dialect: str) -> bool:
    try:
        tree = read(query, dialect)
    except Unreadable:
        return bool(re.search(r"\border\s+by\b", query, re.IGNORECASE))
    return bool(tree.args.get("order") or tree.unnest().args.get("order"))


def is_one_total(query: str, dialect: str) -> bool:
    """Whether it aggregates all of its rows into one."""
    try:
        tree = read(query, dialect)
    except Unreadable:
        return False
    if not isinstance(tree, exp.Select) or tree.args.get("group"):
        return False
    totals = (total for column in tree.expressions for total in column.find_all(exp.AggFunc))
    return any(total.find_ancestor(exp.Select, exp.Window) is tree for total in totals)


def row_limit(query: str, dialect: str) -> int | None:
    """The number in its own LIMIT, FETCH or TOP, if that is a plain one."""
    try:
        tree = read(query, dialect)
    except Unreadable:
        return None
    if not (limit := tree.args.get("limit") or tree.unnest().args.get("limit")):
        return None
    count = limit.args.get("count" if isinstance(limit, exp.Fetch) else "expression")
    return int(count.name) if isinstance(count, exp.Literal) and count.name.isdecimal() else None
