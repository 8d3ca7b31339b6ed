"""Arguments whose content says all about them: records, and the kinds of mapping and collection.

Each is taken apart into its items and all of its attributes, not only the fields that it compares by.
It is put together again without its constructor, which may change what it is given.
"""

import dataclasses
import functools
from collections import OrderedDict, UserList, defaultdict, deque
from collections.abc import Mapping
from copy import copy, deepcopy
from typing import Any, NamedTuple

from msgspec import Struct, structs

from warmer.keys.classes import NotLoaded

_CONTAINERS: tuple[Any, ...] = (OrderedDict, defaultdict, dict, list, tuple, deque, set, frozenset)
_BUILT_IN_ATTRIBUTE: dict[type, str] = {defaultdict: "default_factory", deque: "maxlen"}


class Content(NamedTuple):
    """`items` is a list, a set, or a list of a mapping's pairs. A record has None."""

    items: Any
    attributes: dict[str, Any]


def _container(cls: type) -> Any:
    return next((base for base in _CONTAINERS if issubclass(cls, base)), None)


def _fields(cls: Any) -> list[str] | None:
    """None unless the class is a record."""
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls) if field.init]
    if hasattr(cls, "__attrs_attrs__"):
        return [field.name for field in cls.__attrs_attrs__ if field.init]
    names = getattr(cls, "__struct_fields__", getattr(cls, "__pydantic_fields__", None))
    return None if names is None else list(names)


def _is_supported(cls: type) -> bool:
    if hasattr(cls, "_sa_class_manager"):  # an ORM instance, though it may be a dataclass or a model too
        return False
    return _fields(cls) is not None or issubclass(cls, (*_CONTAINERS, Mapping, UserList))


def _attributes(value: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(value)
    own, slots = state if type(state) is tuple else (state, {})
    return {
        name: part
        for name, part in {**(own or {}), **slots}.items()
        if name not in ("__dict__", "__orig_class__")
        # Or an argument's key would change once the function had used it.
        and not isinstance(getattr(type(value), name, None), functools.cached_property)
    }


def take_apart(value: Any) -> Content | None:
    """None if the value is of no such kind."""
    cls = type(value)
    if not _is_supported(cls):
        return None
    base, attributes = _container(cls), _attributes(value)
    if base is None:
        # A mapping that holds no collection has its items elsewhere, as a proxy does.
        whole = _fields(cls) is not None or any(isinstance(part, _CONTAINERS) for part in attributes.values())
        return Content(None, attributes) if whole else None
    if name := _BUILT_IN_ATTRIBUTE.get(base):
        attributes[name] = getattr(value, name)
    # The base's own methods: a QueryDict's would show only the last of each name's values.
    items = base.items(value) if issubclass(base, dict) else base.__iter__(value)
    return Content(set(items) if base in (set, frozenset) else list(items), attributes)


def put_together(cls: Any, content: Content, original: Any = None) -> Any:
    """Raises TypeError for a class that keeps part of its state in C."""
    base, attributes = _container(cls), dict(content.attributes)
    assign: Any = object.__setattr__
    if issubclass(cls, Struct):
        assign = structs.force_setattr
        fields = {name: attributes[name] for name in cls.__struct_fields__}
        value = cls(**deepcopy(fields)) if original is None else copy(original)  # msgspec has no other way
    elif base is None:
        value = object.__new__(cls)
    elif base in (tuple, frozenset):
        value = base.__new__(cls, content.items)
    else:
        value = base.__new__(cls)
        if issubclass(base, dict):
            for name, part in content.items:
                base.__setitem__(value, name, part)
        else:
            base.__init__(value, content.items, *([attributes.pop("maxlen")] if base is deque else []))
    for name, part in attributes.items():
        if hasattr(value, "__dict__") and not hasattr(type(getattr(cls, name, None)), "__objclass__"):
            vars(value)[name] = part  # past any property of that name; slots have __objclass__
        else:
            assign(value, name, part)
    return value


def rebuild(cls: Any, content: Content) -> Any:
    """`put_together` for the content that another process found, whose class may have differed."""
    try:
        fits = _is_supported(cls) and content.attributes.keys() >= set(_fields(cls) or ())
        if fits and (not hasattr(cls, "_field_defaults") or len(cls._fields) == len(content.items)):
            return put_together(cls, content)
    except Exception as error:
        raise NotLoaded(cls.__qualname__) from error
    raise NotLoaded(cls.__qualname__)
