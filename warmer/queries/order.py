"""Whether a query promises the order of its rows."""

import re

from warmer.queries.tree import Unreadable, read


def is_ordered(query: str, dialect: str) -> bool:
    try:
        tree = read(query, dialect)
    except Unreadable:
        return bool(re.search(r"\border\s+by\b", query, re.IGNORECASE))
    return bool(tree.args.get("order") or tree.unnest().args.get("order"))
