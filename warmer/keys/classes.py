"""Names for classes, and the way back. Only what is loaded is found: a name never causes an import."""

import enum
import hashlib
import secrets
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from warmer import hints

_SCRIPTS = ("__main__", "__mp_main__")
_CONSTANTS = (types.NoneType, bool, int, float, str, bytes)
_ANNOTATIONS = ("__annotations__", "__annotate_func__")  # the second from Python 3.14
_DESCRIBED_BY_REPR = ("__pydantic_fields__", "model_config", "_field_defaults")

_labels: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()


class NotLoaded(LookupError):
    """This process lacks a class, or has another version of it."""


def qualified_name(thing: Any) -> str:
    """Of a class or a function. A script's are named as a worker that imports the script names them."""
    module = thing.__module__
    return f"{_script_name(module) if module in _SCRIPTS else module}.{thing.__qualname__}"


def _script_name(module: str) -> str:
    main = sys.modules[module]
    spec = getattr(main, "__spec__", None)
    return spec.name if spec else Path(getattr(main, "__file__", "main")).stem


def loaded(name: str) -> Any:
    """What a qualified name stands for, or None. Reads dicts alone, since an attribute may import lazily."""
    path = name.split(".")
    for cut in range(len(path) - 1, 0, -1):
        module = ".".join(path[:cut])
        found: Any = sys.modules.get(module)
        if found is None and module == _script_name("__main__"):
            found = sys.modules["__main__"]
        for step in path[cut:]:
            if issubclass(type(found), types.ModuleType):
                found = object.__getattribute__(found, "__dict__").get(step)
            else:
                found = vars(found).get(step) if issubclass(type(found), type) else None
        if found is not None:
            return found
    return None


def descendants(base: type) -> Iterator[type]:
    seen, queue = {id(base)}, [base]
    while queue:
        children: list[type] = type.__subclasses__(queue.pop())
        for child in children:
            if id(child) not in seen:
                seen.add(id(child))
                queue.append(child)
                yield child


def label(cls: type) -> str:
    """A name that no other class has.

    The classes from one factory share a qualified name, so each also gets a digest of its definition.
    Where even that does not tell a class from others, a random label keeps it to this process.
    """
    if known := _labels.get(cls):
        return known
    name = proposed = qualified_name(cls)
    if loaded(name) is not cls:
        try:
            proposed = f"{name}#{hashlib.sha256(ascii(_definition(cls)).encode()).hexdigest()[:16]}"
        except (ValueError, RecursionError):
            proposed = ""
    if not proposed or _classes.setdefault(proposed, cls) is not cls:
        proposed = f"{name}~{secrets.token_hex(8)}"
        _classes[proposed] = cls
    return _labels.setdefault(cls, proposed)


def labelled(text: str, base: type = object) -> Any:
    """The inverse of `label`, for a subclass of `base`."""
    if text not in _classes:
        name, digested, _ = text.partition("#")
        for candidate in descendants(base) if digested else [loaded(name)]:
            with suppress(AttributeError):  # some extension types have no module
                if issubclass(type(candidate), type) and qualified_name(candidate) == name:
                    label(candidate)
    cls = _classes.get(text)
    if cls is None or base not in cls.__mro__:
        raise NotLoaded(text)
    return cls


def _definition(cls: type) -> list[Any]:
    """What a factory may have put into a class. Raises ValueError if some of it cannot be described."""
    described: list[Any] = [label(base) for base in cls.__bases__]
    if issubclass(cls, enum.Enum):
        return [*described, *((member.name, _constant(member.value)) for member in cls)]
    for name, value in vars(cls).items():
        value = getattr(value, "fget", value)
        while hasattr(value, "__wrapped__"):
            value = value.__wrapped__
        if name in _ANNOTATIONS and value is not None:
            described.append(("__annotations__", repr(hints.annotations(cls))))
        elif type(value) is types.FunctionType:
            if not name.startswith("__") or value.__qualname__.startswith(cls.__qualname__):
                described.append((name, _constant(value)))
        elif name in _DESCRIBED_BY_REPR:
            described.append((name, repr(value)))
        elif not name.startswith(("__", "_abc_")) and not hasattr(type(value), "__get__"):
            described.append((name, _constant(value)))
    return described


def _constant(value: Any) -> Any:
    if type(value) in _CONSTANTS:
        return value
    if type(value) is tuple:
        return [_constant(part) for part in value]
    if isinstance(value, type):
        return ("class", label(value))
    if isinstance(value, enum.Enum):
        return (label(type(value)), value.name)
    if type(value) is not types.FunctionType:
        raise ValueError
    code = value.__code__
    if code.co_filename == "<string>":  # generated from the fields
        return None
    cells = zip(code.co_freevars, value.__closure__ or (), strict=True)
    enclosed = tuple(cell.cell_contents for name, cell in cells if name != "__class__")
    keywords = tuple((value.__kwdefaults__ or {}).items())
    return (code.co_qualname, code.co_firstlineno, _constant((value.__defaults__, keywords, enclosed)))
