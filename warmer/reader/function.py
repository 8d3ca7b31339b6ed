"""Turns a call of a cached function into a read: which cache, which keys, and how to load them."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from warmer.errors import InvalidKey
from warmer.keys import Key, SignatureKeys
from warmer.policy.grace import Grace, grace_of
from warmer.reader.cache_reader import CacheReader
from warmer.reader.definition import Definition
from warmer.reader.handle import Handle, qualified, tenant
from warmer.reader.item import Aliases
from warmer.reader.read import Caller, Read
from warmer.reader.signature import ANYTHING, OMITTED

if TYPE_CHECKING:
    from warmer.reader.readers import BaseReader

_MOST_SPELLINGS = 32


class Request(NamedTuple):
    """One call. With `batch`, `items` has the ids as passed, each with its key's text."""

    handle: Handle
    keys: dict[str, Key]
    caller: Caller
    items: list[tuple[Any, str]] | None = None
    alias: Any = None  # under which a local hit may find it

    def value(self, cache: CacheReader, read: Read) -> Any:
        values = read.values
        if self.items is not None:
            return {item: values[text] for item, text in self.items if text in values}
        (text,) = self.keys
        if self.alias is not None and cache.local.settings:
            cache.local.alias(text, self.handle._fast, self.alias)
        return values.get(text)


class CachedFunction:
    """Calls that share a key may still be told apart by the function, as "42" and 42 are.

    Each such spelling is a definition of its own, as in a rolling deploy: it has its own value under the
    key, and one invalidation drops them all.
    """

    def __init__(self, reader: "BaseReader", definition: Definition) -> None:
        self.definition = definition
        self.settings = definition.settings
        self.fast: Aliases = {}
        self._reader = reader
        self._parameters = parameters = definition.parameters
        self._handles: dict[str, Handle] = {}
        # Its class is part of a classmethod's key even if `cls` is ignored, since subclasses differ.
        first = next(iter(parameters.signature.parameters), None)
        takes_class = definition.binding is classmethod or parameters.receiver == "cls"
        self._class = first if takes_class and first in parameters.ignored else None
        names = [*parameters.names, *filter(None, [self._class])]
        # Under a wrapper, the class of an ignored argument may show that it is another one, moved along.
        typed = [*names, *(parameters.ignored if parameters.wrapped else ())]
        self._has_alias = not (definition.key_by or definition.batched)
        self.alias = (
            parameters.binder([*names, *(f"{name}.__class__" for name in typed)])
            if self._has_alias
            else _no_alias
        )
        """Gives the key's arguments and then their classes: usable as it is to look up a local hit."""

    def handle(self, spelling: str = "") -> Handle:
        if (handle := self._handles.get(spelling)) is None:
            settings = self.settings()
            if spelling:
                settings = replace(settings, version=f"{settings.version} called with {spelling}")
            new = Handle(self._reader, settings, fast=None if spelling else self.fast)
            handle = self._handles.setdefault(spelling, new)
        return handle

    def request(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], is_async: bool, forced: bool = False
    ) -> Request:
        try:
            return self._request(args, kwargs, is_async, forced)
        except InvalidKey as error:
            raise InvalidKey(f"{self.definition.name}: {error}") from None

    def invalidations(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[tuple[dict[str, Key], Grace | None]]:
        """The keys that a call of `invalidate` names, and its terms.

        A parameter called `soft` or `within` is the function's own. Its `**kwargs` may be meant too, and then
        both readings are carried out.
        """
        parameters = self._parameters.signature.parameters
        terms = {
            name: kwargs[name] for name in ("soft", "within") if name in kwargs and name not in parameters
        }
        rest = {name: value for name, value in kwargs.items() if name not in terms}
        keys, found = self.request(args, rest, False).keys, list[tuple[dict[str, Key], Grace | None]]()
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if terms and takes_any and (own := self.request(args, kwargs, False).keys) != keys:
            found.append((own, None))
        try:
            return [*found, (keys, grace_of(terms.get("soft", False), terms.get("within")))]
        except (TypeError, ValueError):
            if not found:
                raise
            return found

    def _request(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], is_async: bool, forced: bool
    ) -> Request:
        definition, parameters, settings = self.definition, self._parameters, self.settings()
        arguments, extra, shifted = parameters.arguments(args, kwargs)
        values = [arguments[name] for name in parameters.names]
        spellings = parameters.spelt_out(arguments) if parameters.wrapped else []
        if parameters.wrapped:
            values = [
                parameters.default(n) if v is OMITTED else v
                for n, v in zip(parameters.names, values, strict=True)
            ]
        schema = tenant(settings)
        qualifiers = schema, self._class and self._subclass(arguments[self._class]), extra and _text(extra)
        as_passed = functools.partial(definition.function, *args, **kwargs)
        passed = (*args, *kwargs.values())

        if definition.batched:
            return self._batch(
                arguments, values, spellings, qualifiers, Caller(None, passed, is_async, forced)
            )
        if definition.key_by and parameters.wrapped:
            values = [definition.key_by(*args, **kwargs)]  # only the wrapper knows how they bind
        elif definition.key_by:
            values = [parameters.apply(definition.key_by, arguments)()]
        text, key, spelling = self._key(values)
        caller = Caller(lambda keys: as_passed, passed, is_async, forced)
        if not (definition.in_caller or definition.key_by or extra or shifted):
            caller = caller._replace(bind=functools.partial(self._from_keys, arguments))
        handle, caller = self._spelt([*spellings, spelling], caller)
        plain = (
            self._has_alias
            and settings.local
            and schema is None
            and not (extra or shifted or spellings or spelling)
        )
        alias = (
            self.alias(*args, **kwargs) if plain and parameters.is_plain(values, settings.key.types) else None
        )
        return Request(handle, qualified({text: key}, *qualifiers), caller, alias=alias)

    def _batch(
        self,
        arguments: dict[str, Any],
        values: list[Any],
        spellings: list[str],
        qualifiers: Sequence[str | None],
        caller: Caller,
    ) -> Request:
        definition, name = self.definition, self.definition.batched or ""
        at, given = self._parameters.names.index(name), arguments[name]
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise InvalidKey(f"{name!r} takes several ids, not one {type(given).__name__}; put it in a list")
        keys, items, by_key, spelt = {}, [], {}, set()
        for item in given:
            values[at] = item
            text, key, spelling = self._key(values)
            ((text, _),) = qualified({text: key}, *qualifiers).items()
            if text not in keys:
                keys[text], by_key[id(key)] = key, item
            items.append((item, text))
            spelt.add(spelling)

        def bind(keys: Sequence[Key]) -> Callable[[], Any]:
            missing = definition.collect(given, [by_key[id(key)] for key in keys])
            return self._parameters.apply(definition.function, arguments | {name: missing})

        binder = bind if definition.in_caller else functools.partial(self._from_keys, arguments)
        handle, caller = self._spelt([*spellings, *sorted(spelt)], caller)
        # One cache serves a call, so ids of several spellings would be stored under each other's.
        return Request(
            handle, keys, caller._replace(bind=binder, uncached=caller.uncached or len(spelt) > 1), items
        )

    def _spelt(self, spellings: list[str], caller: Caller) -> tuple[Handle, Caller]:
        """Spellings without end, such as "042" and "0042", are not cached: a visitor may type them."""
        spelling = ",".join(filter(None, spellings))
        new = spelling and self.definition.in_caller and spelling not in self._handles
        if new and ("~" in spelling or len(self._handles) > _MOST_SPELLINGS):
            return self.handle(), caller._replace(uncached=True)
        return self.handle(spelling), caller

    def _key(self, values: Sequence[Any]) -> tuple[str, Key, str]:
        """A function in the background is called with the key itself, so the spelling does not matter."""
        schema = self.settings().key
        assert isinstance(schema, SignatureKeys)
        if self.definition.key_by:
            key, spelling = schema.as_passed(tuple(values))[0], ""
        elif self.definition.in_caller or any(value is OMITTED for value in values):
            key, spelling = schema.as_passed(tuple(values))
        else:
            key, spelling = schema.from_arguments(tuple(values)), ""
        return schema.text(key), key, spelling

    def _from_keys(self, arguments: Mapping[str, Any], keys: Sequence[Key]) -> Callable[[], Any]:
        """With the keys' private copies of the arguments, since the call may end before the load."""
        fields = zip(self._parameters.names, self.definition.fields_of(keys), strict=True)
        copies = {name: value for name, value in fields if arguments[name] is not OMITTED}
        return self._parameters.apply(self.definition.function, {**arguments, **copies})

    def _subclass(self, cls: Any) -> str | None:
        function = self.definition.function
        own = function.__module__, function.__qualname__.rpartition(".")[0]
        return _text(cls) if isinstance(cls, type) and (cls.__module__, cls.__qualname__) != own else None


def _text(value: Any) -> str:
    return ANYTHING.text(ANYTHING.as_passed((value,))[0])


def _no_alias(*args: Any, **kwargs: Any) -> None:
    return None
