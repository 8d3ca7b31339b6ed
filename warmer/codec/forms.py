"""Forms: how a value of a declared type becomes plain data, and how plain data becomes that type."""

import enum
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import msgspec

from warmer.codec.extensions import LEAVES
from warmer.codec.limits import Misfit
from warmer.keys import standins

_OPTION, _VALUE = "$type", "$value"
_NULL_MEMBER = {_VALUE: None}


class Form:
    """The form of `Any`, and the base of the others.

    `dump` turns instances into plain data and leaves the rest alone; `load` does the checking.
    `plain` says that the annotation holds nothing but types that need no declaration.
    A plain form has nothing to dump, but if it `converts`, `convert` makes its collections of others,
    such as a list of a queryset. That never changes plain data.
    """

    cls: type | None = None
    shape = "any"
    plain = True
    is_leaf = False
    converts = False
    takes_items = False

    def is_for(self, value: Any) -> bool:
        return self.cls is type(value)

    def convert(self, value: Any) -> Any:
        return value

    def dump(self, value: Any) -> Any:
        return value

    def load(self, data: Any) -> Any:
        return data

    def mismatch(self, data: Any) -> Misfit:
        expected = self.cls.__qualname__ if self.cls else "one of the declared options"
        return Misfit(
            f"this {type(data).__qualname__} does not fit {expected} (change the value or the declared type)"
        )


class Leaf(Form):
    """Converts what databases give for a type that they lack, such as text for a datetime."""

    cls: type
    is_leaf = True

    def __init__(self, cls: type) -> None:
        self.cls, self.shape = cls, cls.__name__

    def load(self, data: Any) -> Any:
        if type(data) is self.cls:
            return data
        if (self.cls is datetime or self.cls is time) and type(data) is str and ":" in data:
            with suppress(ValueError):  # msgspec wants seconds, which SQLite and many APIs leave out
                return self.cls.fromisoformat(data)
        if self.cls not in (bytes, type(None)):  # msgspec would read text as base64, or "null" as None
            with suppress(msgspec.ValidationError):
                source = str(data) if type(data) is Decimal and self.cls in (int, float) else data
                return msgspec.convert(source, self.cls, strict=False)
        if (plain := standins.plain(data)) is not data:
            return self.load(plain)
        raise self.mismatch(data)


class Kept(Form):
    """A library's type that is stored as it is. Nothing is made into it: a str must not become safe."""

    cls: type

    def __init__(self, cls: type) -> None:
        self.cls, self.shape = cls, cls.__name__

    def load(self, data: Any) -> Any:
        if isinstance(data, self.cls) or type(data) in (*LEAVES, *self.cls.__mro__):
            return data
        raise self.mismatch(data)


class Instance(Form):
    """An ORM's model. Instances of its subclasses and proxies come back as what they are."""

    cls: type
    plain = False

    def __init__(self, cls: type, layout: str) -> None:
        self.cls, self.shape = cls, f"{cls.__qualname__}<{layout}>"

    def is_for(self, value: Any) -> bool:
        return isinstance(value, self.cls)

    def load(self, data: Any) -> Any:
        if isinstance(data, self.cls):
            return data
        raise self.mismatch(data)


def _describe(constant: Any) -> str:
    if isinstance(constant, enum.Enum):
        return _describe(constant.value)
    return repr(constant) if isinstance(constant, str | int | float | bytes | None) else "..."


class Member(Form):
    """An enum, stored as its value. A value of None is wrapped, or it would come back as no member."""

    cls: type[enum.Enum]
    plain = False

    def __init__(self, cls: type[enum.Enum]) -> None:
        self.cls = cls
        self.shape = f"{cls.__qualname__}<{','.join(f'{item.name}={_describe(item)}' for item in cls)}>"

    def dump(self, value: Any) -> Any:
        if type(value) is not self.cls:
            return value
        return _NULL_MEMBER if value.value is None else value.value

    def load(self, data: Any) -> Any:
        try:
            return self.cls(None if data == _NULL_MEMBER else data)
        except (ValueError, TypeError):
            raise self.mismatch(data) from None


class Constant(Form):
    """A `Literal`."""

    def __init__(self, options: Sequence[Any]) -> None:
        self.options = options
        self.plain = not any(isinstance(option, enum.Enum) for option in options)
        self.shape = f"literal[{','.join(map(_describe, options))}]"

    def dump(self, value: Any) -> Any:
        return value.value if isinstance(value, enum.Enum) and value in self.options else value

    def load(self, data: Any) -> Any:
        for option in self.options:
            if self.dump(option) == data:
                return option
        raise self.mismatch(data)


class Choice(Form):
    """A union. Data is read as the first option that fits; the option is stored only if that would err."""

    def __init__(self, options: Sequence[Form], optional: bool) -> None:
        self.options, self.optional = options, optional
        self.plain = all(option.plain for option in options)
        self.shape = "|".join([option.shape for option in options] + ["None"] * optional)
        self.converts = any(option.converts for option in options)
        self.takes_items = any(option.takes_items for option in options)

    def _likeliest_first(self, value: Any) -> list[Form]:
        return sorted(self.options, key=lambda option: not option.is_for(value))

    def convert(self, value: Any) -> Any:
        for option in self._likeliest_first(value):
            value = option.convert(value)
        return value

    def _read(self, data: Any) -> tuple[Form, Any]:
        for option in self._likeliest_first(data):
            with suppress(Misfit):
                return option, option.load(data)
        raise self.mismatch(data)

    def dump(self, value: Any) -> Any:
        if value is None:
            return value
        if self.plain:
            return self.convert(value)
        if len(self.options) == 1:
            return self.options[0].dump(value)
        for option in self._likeliest_first(value):
            with suppress(Misfit):
                data = option.dump(value)
                option.load(data)
                if self._read(data)[0] is option:
                    return data
                return {_OPTION: self.options.index(option), _VALUE: data}
        raise self.mismatch(value)

    def load(self, data: Any) -> Any:
        if data is None and self.optional:
            return None
        if len(self.options) == 1:
            return self.options[0].load(data)
        if isinstance(data, Mapping) and data.keys() == {_OPTION, _VALUE}:
            return self.options[data[_OPTION]].load(data[_VALUE])
        return self._read(data)[1]


class Backlink(Form):
    """Stands for a type inside its own definition."""

    target: Form

    def __init__(self, name: str, cls: type | None) -> None:
        self.shape, self.cls = f"^{name}", cls
        self.plain = cls is None

    def dump(self, value: Any) -> Any:
        return self.target.dump(value)

    def load(self, data: Any) -> Any:
        return self.target.load(data)
