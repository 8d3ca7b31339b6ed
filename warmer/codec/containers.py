"""Forms of collections, tuples and mappings."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any

from warmer.codec import objects
from warmer.codec.conversions import has_entries, has_items
from warmer.codec.forms import Form
from warmer.codec.limits import Misfit, entry_step
from warmer.codec.orm import orm_of

_COLLECTIONS = (list, tuple, set, frozenset)


def _each(converters: Iterable[Callable[[Any], Any]], items: Iterable[Any]) -> list[Any]:
    done = []
    try:
        for convert, item in zip(converters, items, strict=False):
            done.append(convert(item))
    except Misfit as misfit:
        raise misfit.under(f"[{len(done)}]") from None
    return done


def _suits(form: Form, items: Iterable[Any]) -> bool:
    """Under `list[Card] | list[Product]`, products must not be read into cards."""
    first = next(iter(items), None)
    return orm_of(type(first)) is None or form.is_for(first)


class Items(Form):
    """A collection of one type. With no `cls` (a `Sequence`, say), it keeps the class that it has."""

    converts = takes_items = True

    def __init__(self, cls: type | None, item: Form) -> None:
        self.cls, self.item, self.plain = cls, item, item.plain
        self.shape = f"{cls.__name__ if cls else 'collection'}[{item.shape},...]"

    def is_for(self, value: Any) -> bool:
        return super().is_for(value) and _suits(self.item, value)

    def _is_deque(self, value: Any) -> bool:
        return type(value) is deque and self.cls in (None, deque)

    def convert(self, value: Any) -> Any:
        if type(value) not in _COLLECTIONS and not self._is_deque(value) and has_items(value):
            value = (self.cls or list)(value)
        if self.item.converts and type(value) in (list, tuple):
            return type(value)(map(self.item.convert, value))
        return value

    def dump(self, value: Any) -> Any:
        if self.plain:
            return self.convert(value)
        if type(value) not in _COLLECTIONS and not has_items(value):
            return value
        items = _each(repeat(self.item.dump), value)
        if type(value) not in _COLLECTIONS:
            return deque(items, value.maxlen) if self._is_deque(value) else items
        try:
            return type(value)(items)
        except TypeError:  # a set cannot hold the dicts that its records become
            if self.cls is None:
                raise Misfit("a set of records must be declared as a set or a frozenset") from None
            return sorted(items, key=repr)

    def load(self, data: Any) -> Any:
        if type(data) in _COLLECTIONS:
            return (self.cls or type(data))(_each(repeat(self.item.load), data))
        if self.cls is None and self.plain and type(data) in (str, bytes):
            return data
        if not has_items(data):
            raise self.mismatch(data)
        items = _each(repeat(self.item.load), data)
        return deque(items, data.maxlen) if self._is_deque(data) else (self.cls or list)(items)


class FixedTuple(Form):
    cls = tuple

    def __init__(self, items: Sequence[Form]) -> None:
        self.items, self.plain = items, all(item.plain for item in items)
        self.shape = f"tuple[{','.join(item.shape for item in items)}]"
        self.converts = any(item.converts for item in items)

    def _fits(self, value: Any) -> bool:
        return (type(value) in (list, tuple) or objects.is_row(value)) and len(value) == len(self.items)

    def convert(self, value: Any) -> Any:
        if type(value) in (list, tuple) and self._fits(value):
            return type(value)(_each([item.convert for item in self.items], value))
        return value

    def dump(self, value: Any) -> Any:
        return tuple(_each([item.dump for item in self.items], value)) if self._fits(value) else value

    def load(self, data: Any) -> Any:
        if not self._fits(data):
            raise self.mismatch(data)
        return tuple(_each([item.load for item in self.items], data))


def _each_entry(
    convert_key: Callable[[Any], Any], convert: Callable[[Any], Any], entries: Iterable[Any]
) -> list[tuple[Any, Any]]:
    done: list[tuple[Any, Any]] = []
    for key, item in entries:
        try:
            done.append((convert_key(key), convert(item)))
        except Misfit as misfit:
            raise misfit.under(entry_step(key, len(done))) from None
    return done


def _like(mapping: Any, entries: dict[Any, Any]) -> Any:
    """The entries in the mapping's class if that is one that is kept, or else in a dict."""
    if type(mapping) is dict or not objects.is_kept_dict(mapping):
        return entries
    result = mapping.copy()
    result.clear()
    result.update(entries)
    return result


class MappingForm(Form):
    """A dict, or a subclass such as Counter. One whose keys are records is stored as a list of pairs."""

    cls: type
    converts = True

    def __init__(self, key: Form, item: Form, cls: type = dict) -> None:
        self.cls, self.key, self.item, self.plain = cls, key, item, key.plain and item.plain
        self.shape = f"{cls.__name__}[{key.shape},{item.shape}]"

    def is_for(self, value: Any) -> bool:
        return super().is_for(value) and _suits(self.item, value.values())

    def _fits(self, value: Any) -> bool:
        """Other mappings may become a dict only if that is what was declared."""
        return type(value) is dict or objects.is_kept_dict(value) or (self.cls is dict and has_entries(value))

    def convert(self, value: Any) -> Any:
        if (type(value) is dict and not self.item.converts) or not self._fits(value):
            return value
        return _like(value, {key: self.item.convert(item) for key, item in value.items()})

    def dump(self, value: Any) -> Any:
        if self.plain:
            return self.convert(value)
        if not self._fits(value):
            return value
        pairs = _each_entry(self.key.dump, self.item.dump, value.items())
        try:
            return _like(value, dict(pairs))
        except TypeError:
            if self.cls is defaultdict:
                raise Misfit("a defaultdict cannot have records as keys (declare a dict)") from None
            return pairs

    def load(self, data: Any) -> Any:
        if self._fits(data):
            pairs = data.items()
        elif self.key.plain or type(data) is not list or any(type(pair) is not tuple for pair in data):
            raise self.mismatch(data)
        else:
            pairs, data = data, self.cls()
        entries = dict(_each_entry(self.key.load, self.item.load, pairs))
        if len(entries) != len(pairs):
            raise Misfit("two of its keys are equal once they are of the declared type")
        return _like(data, entries)
