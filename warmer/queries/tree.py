"""A query as a sqlglot tree, and the parts of a SELECT."""

from collections.abc import Iterator
from typing import Any

import sqlglot
from sqlglot import exp

from warmer.config.statement import Bind, parse
from warmer.queries.relations import folded

Node = Any  # sqlglot gives most of a node's parts no type

_DIALECTS = {"postgresql": "postgres", "mariadb": "mysql", "mssql": "tsql"}


class Unreadable(Exception):
    """Nothing can be concluded about the query."""


def read(query: str, dialect: str) -> Node:
    """The tree of one query, with binds as placeholders, and names in the case in which they compare."""
    text = "".join(part if isinstance(part, str) else _placeholder(part) for part in parse(query, dialect))
    hides_sql = "/*!" in text or "/*M!" in text  # MySQL and MariaDB run these comments
    if hides_sql or not text.lstrip("( \t\r\n").upper().startswith(("SELECT", "WITH")):
        raise Unreadable
    try:
        (tree,) = sqlglot.parse(text, read=_DIALECTS.get(dialect, dialect))
    except Exception:  # its parser raises more than its own errors
        raise Unreadable from None
    if not isinstance(tree, exp.Query):
        raise Unreadable
    for name in tree.find_all(exp.Identifier):
        if not (name.quoted and dialect == "postgresql"):
            name.set("this", folded(name.this) if dialect in ("postgresql", "sqlite") else name.this.lower())
        name.set("quoted", False)
    for call in list(tree.find_all(exp.Min, exp.Max)) if dialect == "sqlite" else ():
        if call.expressions:  # max(a, b), which some releases of sqlglot take for the aggregate
            scalar = exp.Least if isinstance(call, exp.Min) else exp.Greatest
            call.replace(scalar(this=call.this, expressions=call.expressions))
    return tree


def write(tree: Node, dialect: str) -> str:
    """With every name quoted."""
    return str(tree.sql(_DIALECTS.get(dialect, dialect), identify=True))


def binds(tree: Node, name: str) -> list[Node]:
    return [node for node in tree.find_all(exp.Placeholder) if node.name == name]


def clauses(node: Node) -> dict[str, Any]:
    """Those that are present. Later releases of sqlglot spell `from` as `from_`."""
    return {name.rstrip("_"): value for name, value in node.args.items() if value}


def joins(select: Node) -> list[Node]:
    return list(select.args.get("joins") or ())


def conjuncts(condition: Node) -> Iterator[Node]:
    """The conditions that must all hold."""
    condition = condition.unnest()
    # Some releases of sqlglot take `a XOR b AND c` for `(a XOR b) AND c`.
    if isinstance(condition, exp.And) and exp.Xor not in map(type, condition.flatten(unnest=False)):
        for side in condition.flatten():
            yield from conjuncts(side)
    else:
        yield condition


def filters(select: Node) -> list[Node]:
    """The conditions that every row of a SELECT meets: its WHERE, and the ON of its inner joins."""
    found = [select.args["where"].this] if select.args.get("where") else []
    if keeps_only_matches(select):
        found += [join.args["on"] for join in joins(select) if join.args.get("on") and not join.side]
    return [part for condition in found for part in conjuncts(condition)]


def keeps_only_matches(select: Node) -> bool:
    """False if a RIGHT or FULL join may bring back the rows that an earlier condition dropped."""
    return all(join.side in ("", "LEFT") for join in joins(select))


def window_part(select: Node, window: Node, part: str) -> Any:
    """A window may take its PARTITION BY, its order and its frame from a named one."""
    named = {each.name: each for each in select.args.get("windows") or ()}
    while window and not window.args.get(part):
        window = named.pop(window.text("alias"), None)
    return window.args[part] if window else None


def function_name(node: Node) -> str:
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    return node.sql_name().lower() if isinstance(node, exp.Func) else ""


def _placeholder(bind: Bind) -> str:
    return f":{bind.name}" if bind.kind == "value" else f" {bind.kind.upper()} (:{bind.name})"
