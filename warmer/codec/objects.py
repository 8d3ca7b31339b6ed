"""Types beyond the plain ones that are kept without being declared: their parts, and the way back.

The names and parts are a stored format: add, never change. A process that has not loaded a type's
library cannot read it, and takes the entry for a miss.
"""

import enum
import functools
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, Final, NamedTuple

from warmer.codec.limits import Misfit, NotPlain
from warmer.keys import standins
from warmer.keys.classes import NotLoaded, label, labelled

_FACTORIES: Final[dict[str | None, Any]] = {None: None} | {
    cls.__name__: cls
    for cls in (bool, int, float, str, bytes, Decimal, list, tuple, set, dict, Counter, OrderedDict, deque)
}
_DJANGO_ROWS = "django.db.models.utils"
_SQLALCHEMY_ROWS = "sqlalchemy.engine.row"


class _Kind(NamedTuple):
    module: str
    parts: Callable[[Any], list[Any]]
    build: Callable[..., Any]
    """Takes the class, then the parts."""


def _call(cls: Any, *parts: Any) -> Any:
    return cls(*parts)


def _entries(mapping: Any) -> list[Any]:
    return [dict(mapping.items())]


def _text(text: str) -> list[Any]:
    return [str.__str__(text)]


def _has_known_factory(mapping: defaultdict[Any, Any]) -> bool:
    return mapping.default_factory in _FACTORIES.values()


def _defaultdict_parts(mapping: defaultdict[Any, Any]) -> list[Any]:
    if not _has_known_factory(mapping):
        raise NotPlain("a defaultdict's factory must be a type such as list or int (convert it with dict())")
    return [getattr(mapping.default_factory, "__name__", None), dict(mapping)]


def _row_parts(row: Any) -> list[Any]:
    """`_fields` would leave out the columns that have no name."""
    names = [name and str.__str__(name) for name in row._parent.keys]
    return [names, list(row._data)]


@functools.lru_cache(maxsize=256)
def _row_maker(*names: str | None) -> Any:
    return sys.modules["sqlalchemy.engine.result"].result_tuple(names)


def _without_serializer(cls: Any, data: Any) -> Any:
    return cls(data, serializer=None)


_KINDS: Final = {
    "Counter": _Kind("collections", _entries, _call),
    "OrderedDict": _Kind("collections", _entries, _call),
    "defaultdict": _Kind("collections", _defaultdict_parts, lambda cls, f, data: cls(_FACTORIES[f], data)),
    "deque": _Kind("collections", lambda items: [list(items), items.maxlen], _call),
    "SafeString": _Kind("django.utils.safestring", _text, _call),
    "Markup": _Kind("markupsafe", _text, _call),
    "ReturnDict": _Kind("rest_framework.utils.serializer_helpers", _entries, _without_serializer),
    "ReturnList": _Kind("rest_framework.utils.serializer_helpers", lambda v: [list(v)], _without_serializer),
    "ErrorDetail": _Kind("rest_framework.exceptions", lambda error: [*_text(error), error.code], _call),
    "Hyperlink": _Kind("rest_framework.relations", lambda link: [*_text(link), link.name], _call),
    "Row": _Kind(_SQLALCHEMY_ROWS, _row_parts, lambda _, names, row: _row_maker(*names)(row)),
    "RowMapping": _Kind(_SQLALCHEMY_ROWS, _row_parts, lambda _, names, row: _row_maker(*names)(row)._mapping),
    "str_": _Kind("numpy", _text, _call),
    "bytes_": _Kind("numpy", lambda data: [bytes.__bytes__(data)], _call),
}
_TEXTS = ("SafeString", "Markup", "str_", "bytes_")
# Of the types that only a pydantic model's fields can have.
_SCALARS: Final = {
    "fractions": ["Fraction"],
    "ipaddress": ["IPv4Address", "IPv6Address"],
    "pathlib": ["PurePath"],
    "pydantic": ["AnyUrl", "HttpUrl"],
}


def _loaded(module: str, name: str) -> Any:
    if module not in sys.modules:
        raise NotLoaded(module)
    return getattr(sys.modules[module], name)


def is_kept(cls: type) -> bool:
    """Whether this very class is one of those above."""
    kind = _KINDS.get(cls.__name__)
    return kind is not None and getattr(sys.modules.get(kind.module), cls.__name__, None) is cls


def is_kept_dict(value: Any) -> bool:
    cls = type(value)
    return _has_known_factory(value) if cls is defaultdict else issubclass(cls, dict) and is_kept(cls)


def is_immutable(value: Any) -> bool:
    if (type(value).__name__ in _TEXTS and is_kept(type(value))) or standins.is_numpy_scalar(value):
        return True
    package = type(value).__module__.partition(".")[0]  # not a subclass of the user's
    return any(standins.is_a(value, package, name) for name in _SCALARS.get(package, ()))


def _is_django_row(value: Any) -> bool:
    return type(value).__module__ == _DJANGO_ROWS and issubclass(type(value), tuple)


def is_row(value: Any) -> bool:
    """Whether it is SQLAlchemy's, or from Django's `values_list(named=True)`."""
    return standins.is_a(value, _SQLALCHEMY_ROWS, "Row") or _is_django_row(value)


def is_from_database(value: Any) -> bool:
    return is_row(value) or standins.is_a(value, _SQLALCHEMY_ROWS, "RowMapping")


def take_apart(value: Any, any_enum: bool) -> list[Any] | None:
    """The name of the value's kind, then its parts. None if it is of no such kind."""
    cls = type(value)
    if is_kept(cls):
        return [cls.__name__, *_KINDS[cls.__name__].parts(value)]
    if standins.is_numpy_scalar(value):
        return ["numpy", value.dtype.str, value.tobytes()]
    if _is_django_row(value):
        return ["values_list", list(value._fields), list(value)]
    if issubclass(cls, enum.Enum) and (any_enum or standins.is_a(value, "django.db.models.enums", "Choices")):
        return ["enum", label(cls), value.value if issubclass(cls, enum.Flag) else value.name]
    return None


def put_together(parts: Sequence[Any]) -> Any:
    try:
        match parts:
            case ["numpy", dtype, body]:
                return standins.numpy_scalar(dtype, body)
            case ["values_list", names, row]:
                return _loaded(_DJANGO_ROWS, "create_namedtuple_class")(*names)(*row)
            case ["enum", name, member]:
                cls = labelled(name, enum.Enum)
                return cls(member) if issubclass(cls, enum.Flag) else cls[member]
        kind = _KINDS[parts[0]]
        return kind.build(_loaded(kind.module, parts[0]), *parts[1:])
    except NotLoaded as missing:
        raise Misfit(f"it needs {missing}, which this process has not loaded") from None
