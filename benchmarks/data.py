"""The values that every contender caches, and the origin that they all load from."""

from collections import Counter
from collections.abc import Callable
from typing import Any

Value = dict[str, Any]
Loader = Callable[[int], Value]

TTL = 3600
HOT_KEYS = list(range(1000, 1100))

loads: Counter[str] = Counter()
"""Calls of each loader, which must stand still while hits are measured."""


def cache_settings(load: Loader, **settings: Any) -> dict[str, Any]:
    return {"key": {"id": "int"}, "python": f"{load.__module__}:{load.__name__}", "ttl": TTL, **settings}


def row(id: int) -> Value:
    return {
        "id": id,
        "name": f"Product {id}",
        "price": id % 500 + 0.99,
        "stock": id % 97,
        "category": f"category-{id % 20}",
        "featured": id % 2,
    }


def flat(id: int) -> Value:
    loads["flat"] += 1
    return row(id)


def nested_1kb(id: int) -> Value:
    loads["nested_1kb"] += 1
    return _with_variants(id, 8)


def nested_100kb(id: int) -> Value:
    loads["nested_100kb"] += 1
    return _with_variants(id, 988)


def _with_variants(id: int, count: int) -> Value:
    return row(id) | {
        "variants": [row(id + n) | {"tags": [f"size-{n}", f"colour-{n % 7}"]} for n in range(count)]
    }
