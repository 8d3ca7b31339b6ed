"""Values of other libraries that stand for plain ones: Django's lazy strings, and numpy's scalars."""

import re
import sys
from typing import Any

from warmer.keys.classes import NotLoaded

_DTYPE = re.compile(r"[<>|][biufcmM][0-9]{1,2}(\[\w+\])?")


def is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance` for a class that may not be loaded, and without waking a lazy proxy."""
    cls = getattr(sys.modules.get(module), name, None)
    return cls is not None and issubclass(type(value), cls)


def resolved(value: Any) -> Any:
    """What a lazy string says in the active language. Anything else is returned as it is."""
    while is_a(value, "django.utils.functional", "Promise"):
        # Django offers no public way to evaluate one, and str() would turn a lazy number into text.
        value = value._proxy____cast() if hasattr(value, "_proxy____cast") else str(value)
    return value


def plain(value: Any) -> Any:
    """The plain value that this one stands for, or else itself."""
    if is_numpy_scalar(value) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return value.item()
    return resolved(value)


def is_numpy_scalar(value: Any) -> bool:
    """Whether it is a number, a bool or a time."""
    return is_a(value, "numpy", "generic") and value.dtype.kind in "biufcmM"


def numpy_scalar(dtype: str, body: bytes) -> Any:
    if not _DTYPE.fullmatch(dtype):
        raise ValueError("not the type of a scalar")
    if "numpy" not in sys.modules:
        raise NotLoaded("numpy")
    (scalar,) = sys.modules["numpy"].frombuffer(body, dtype)
    return scalar
