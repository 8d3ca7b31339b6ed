"""Why a type is not stored, and what to do instead."""

from collections.abc import Iterator
from typing import Any

from warmer.codec.conversions import is_queryset, needs_declaring
from warmer.codec.extensions import COLLECTIONS, WRITERS
from warmer.codec.limits import Misfit, NotPlain
from warmer.keys.standins import is_a


def refuse_value(value: Any) -> NotPlain:
    cls = type(value)
    if is_queryset(value) or issubclass(cls, Iterator):
        remedy = "wrap it in list()"
    elif needs_declaring(cls) or hasattr(cls, "__attrs_attrs__"):
        remedy = "declare it in the cache's type or the function's return annotation"
    elif is_a(value, "numpy", "ndarray"):
        remedy = "convert it with tolist(), or give the cache a codec"
    elif bases := [
        base for base in (dict, list, *COLLECTIONS, float, bytes, *WRITERS) if base in cls.__mro__
    ]:
        remedy = f"convert it to a plain {bases[0].__name__}, or give the cache a codec"
    else:
        remedy = "convert it to plain data, or give the cache a codec"
    return NotPlain(f"type {cls.__qualname__} would not come back as it went in ({remedy})")


def refuse_annotation(name: str, cls: Any = None) -> Misfit:
    bases = {base.__name__ for base in getattr(cls, "__mro__", ())}
    if bases & {"QuerySet", "Iterator"}:
        remedy = "annotate a list of its items instead, or give the cache a codec"
    else:
        remedy = "return and annotate plain data, or give the cache a codec"
    return Misfit(f"type {name} cannot be stored ({remedy})")
