"""What `prefetch_related` leaves on an instance: for each relation, a queryset that holds its rows.

A query cannot be stored. The relation's own takes its place, and where a `Prefetch` had filtered or
ordered that one, it is held to the same rows in the same order. So a further `filter()` stays right.
"""

import sys
from typing import Any

from warmer.codec.limits import Misfit

_CACHE = "_prefetched_objects_cache"


def take_apart(instance: Any) -> dict[str, list[Any]]:
    cache = vars(instance).get(_CACHE)
    if not cache:
        return {}
    bare = object.__new__(type(instance))
    vars(bare).update(vars(instance), **{_CACHE: {}})
    found = {}
    for name, queryset in cache.items():
        query, usual = queryset.query, _queryset(bare, name).query
        filtered = query.where != usual.where
        ordered = _ordering(query) != _ordering(usual) or (filtered and bool(query.order_by))
        found[name] = [list(queryset), filtered, ordered]
    return found


def restore(instance: Any, prefetched: dict[str, list[Any]]) -> None:
    cache = vars(instance)[_CACHE] = {}
    models = sys.modules["django.db.models"]
    for name, (rows, filtered, ordered) in prefetched.items():
        queryset = _queryset(instance, name)
        if filtered:  # from scratch, for the Prefetch may have had rows that the default manager hides
            everything = type(queryset)(queryset.model, using=queryset._db, hints=queryset._hints)
            queryset = everything.filter(pk__in=[row.pk for row in rows])
        if ordered and rows:
            places = [models.When(pk=row.pk, then=place) for place, row in enumerate(rows)]
            queryset = queryset.order_by(models.Case(*places, default=len(rows)))
        queryset._result_cache, queryset._prefetch_done = rows, True
        cache[name] = queryset


def _ordering(query: Any) -> tuple[Any, ...]:
    return query.order_by, query.standard_ordering, query.extra_order_by


def _queryset(instance: Any, name: str) -> Any:
    """A relation is cached under its accessor's name; a reverse many-to-many, under its query name."""
    relations = [field for field in instance._meta.get_fields() if field.one_to_many or field.many_to_many]
    for field in relations:
        accessor = field.get_accessor_name() if hasattr(field, "get_accessor_name") else field.name
        if name == (field.name if field.many_to_many else accessor):
            return getattr(instance, accessor).get_queryset()
    model = type(instance).__qualname__
    raise Misfit(f"{model} has no relation {name!r} (prefetch it with a to_attr, or return plain data)")
