"""The keys of a cache whose fields the schedule declares."""

import contextlib
import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, tzinfo
from typing import Any

from warmer.errors import InvalidKey
from warmer.keys import templates
from warmer.keys.fields import (
    FIELD_TYPES,
    FIELDS,
    INT_BOUND,
    MAX_KEY_BYTES,
    TOO_LONG,
    Field,
    brief,
    escape_alone,
    escape_part,
    unescape,
)

Key = Any
"""A canonical key: a scalar for one field, a tuple in field order for several, `()` for none."""

NO_FIELDS = "-"
_SURELY_SHORT = MAX_KEY_BYTES // 9  # a character takes at most nine bytes, escaped


class KeySchema:
    """Turns what callers give into canonical keys, and those into text and back."""

    def __init__(self, fields: Mapping[str, str], timezone: tzinfo = UTC) -> None:
        for name, kind in fields.items():
            if kind not in FIELDS:
                raise InvalidKey(f"key field {name!r}: the type {kind!r} is none of {', '.join(FIELD_TYPES)}")
        self._define(fields, [FIELDS[kind] for kind in fields.values()], timezone)
        self._one_int = self.types == ("int",)
        self._one_str = self.types == ("str",)

    def _define(self, types: Mapping[str, str], fields: Sequence[Field], timezone: tzinfo) -> None:
        self.names = tuple(types)
        self.types = tuple(types.values())
        self.shape = ",".join(f"{name}:{kind}" for name, kind in types.items())
        self.timezone = timezone
        self._fields = tuple(fields)
        self._single = len(fields) == 1
        self._one_int = self._one_str = False
        self._defaults: Mapping[str, Any] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KeySchema) and (self.shape, self.timezone) == (other.shape, other.timezone)

    def __hash__(self) -> int:
        return hash(self.shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.shape})"

    def normalize(self, raw: Any, at: float | None = None) -> Key:
        """The canonical key for a scalar, a sequence or a mapping by name. `today` is the day at `at`."""
        if self._one_int:
            if type(raw) is int and abs(raw) < INT_BOUND:
                return raw
        elif self._one_str and type(raw) is str and len(raw) <= _SURELY_SHORT and raw.isascii():
            return raw
        key = self._coerce(self._spread(raw), self._fields, at)
        self.text(key)
        return key

    def text(self, key: Key) -> str:
        """The name of a canonical key: never empty, without control characters, and no other key's."""
        if self._one_int:
            return f"{key}"
        try:
            if self._single:
                text = escape_alone(self._fields[0].write(key))
            else:
                parts = [
                    escape_part(field.write(part)) for field, part in zip(self._fields, key, strict=True)
                ]
                text = ":".join(parts) or NO_FIELDS
            if len(text.encode()) > MAX_KEY_BYTES:
                raise ValueError(TOO_LONG)
        except ValueError as error:
            raise self._unwritable(error) from None
        return text

    def _unwritable(self, error: ValueError) -> InvalidKey:
        cause = "it holds a lone surrogate" if isinstance(error, UnicodeEncodeError) else error
        return InvalidKey(f"key ({', '.join(self.names)}): {cause}")

    def loadable(self, key: Key) -> bool:
        """Whether a loader can be called with a key that `parse` gave."""
        return True

    def parse(self, text: str) -> Key:
        """The inverse of `text`. Anything that `text` would not write is refused."""
        try:
            if len(text) <= MAX_KEY_BYTES:
                if self._one_int:
                    number = int(text)
                    if f"{number}" == text:
                        return number
                elif self.text(key := self._read(text)) == text:
                    return key
        except (ValueError, RecursionError):
            pass
        raise InvalidKey(f"{brief(text)} is not the text of a key ({self.shape})")

    def texts(self, raws: Iterable[Any], at: float | None = None) -> dict[str, Key]:
        """Canonical keys by their text, in order, each once."""
        if self._one_int:
            raws = raws if type(raws) is list else list(raws)
            # Anything but a machine-sized int drops out here, and sends the batch down the checked path.
            found = {f"{raw}": raw for raw in raws if type(raw) is int and raw.bit_length() <= 64}
            if len(found) == len(raws):
                return found
        if self._one_int or self._one_str:
            keys = [self.normalize(raw, at) for raw in raws]
        else:
            keys = [self._coerce(self._spread(raw), self._fields, at) for raw in raws]
        return dict(zip(map(self.text, keys), keys, strict=True))

    def fields(self, key: Key) -> dict[str, Any]:
        """A canonical key's values by field name."""
        return {self.names[0]: key} if self._single else dict(zip(self.names, key, strict=True))

    def render(self, template: str, key: Key) -> str:
        """Fills a template such as `tenant:{tenant}` from a canonical key."""
        return templates.render(template, self.fields(key))

    def from_cli(self, text: str) -> Key:
        """The key for one command-line word: `42`, `eu,today`, `region=eu,day=today`, or JSON.

        A key's text, as commands print it, will do too.
        """
        try:
            return self._from_words(text)
        except InvalidKey:
            with contextlib.suppress(InvalidKey):
                return self.parse(text)
            raise

    def _from_words(self, text: str) -> Key:
        if not self.names:
            return self.normalize(() if text in ("", NO_FIELDS, "[]", "{}") else text)
        if self._single:
            name = self.names[0]
            word = text if self.types == ("str",) else text.removeprefix(f"{name}=")
            return self.normalize(self._from_word(name, word))
        if text.startswith(("[", "{")):
            try:
                raw = json.loads(text)
            except (ValueError, RecursionError) as error:
                raise InvalidKey(f"the key {brief(text)} is not valid JSON: {error}") from None
            return self.normalize(raw)
        words = [word.strip() for word in text.split(",")]
        pairs = [word.partition("=") for word in words]
        if not any(equals and name in self.names for name, equals, _ in pairs):
            return self.normalize([*map(self._from_word, self.names, words), *words[len(self.names) :]])
        named = {name: self._from_word(name, word) for name, equals, word in pairs if equals}
        if len(named) != len(words):
            raise InvalidKey(
                f"the key {brief(text)} must name each field once, or none (or write it as JSON)"
            )
        return self.normalize(named)

    def _from_word(self, name: str, word: str) -> Any:
        return word

    def _read(self, text: str) -> Key:
        if self._single:
            return self._fields[0].read(unescape(text))
        parts = text.split(":") if self._fields else ()
        return tuple([field.read(unescape(part)) for field, part in zip(self._fields, parts, strict=True)])

    def _spread(self, raw: Any) -> Sequence[Any]:
        """One raw value for each field."""
        names = self.names
        if isinstance(raw, tuple | list):
            if len(raw) == len(names):
                return raw
            if len(raw) > len(names):
                raise InvalidKey(f"{self._expectation()}, got {len(raw)} values")
            raw = dict(zip(names, raw, strict=False))
        elif not isinstance(raw, Mapping):
            if raw is None and not names:
                return ()
            if not names:
                raise InvalidKey(f"{self._expectation()}, got {brief(raw)}")
            raw = {names[0]: raw}
        for name in raw:
            if name not in names:
                raise InvalidKey(f"{self._expectation()}, got the unknown field {brief(name)}")
        given = {**self._defaults, **raw}
        try:
            return [given[name] for name in names]
        except KeyError as error:
            raise InvalidKey(f"{self._expectation()}, but {error} is missing") from None

    def _expectation(self) -> str:
        return f"expected a key of ({', '.join(self.names)})" if self.names else "this cache takes no key"

    def _coerce(self, values: Sequence[Any], fields: Sequence[Field], at: float | None) -> Key:
        key = []
        try:
            for field, value in zip(fields, values, strict=True):
                key.append(field.coerce(value, at, self.timezone))
        except ValueError as error:
            raise InvalidKey(f"key field {self.names[len(key)]!r}: {error}") from None
        return key[0] if self._single else tuple(key)
