"""The keys of a cached function: one field for each parameter."""

import enum
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, tzinfo
from typing import Any
from uuid import UUID

from warmer.errors import InvalidKey
from warmer.keys import arguments, spelling, standins, templates
from warmer.keys.annotations import FIELD_CLASSES, Rule, enums_in, rule_for
from warmer.keys.classes import NotLoaded, qualified_name
from warmer.keys.fields import FIELDS, MAX_KEY_BYTES, TOO_LONG, Field, escape_alone, escape_part, unescape
from warmer.keys.schema import NO_FIELDS, Key, KeySchema

_OTHER = "="
"""Marks an argument that is not of its annotated type, such as None for an optional str."""

_DIGEST_MARK = "%#"
"""Escaping leaves no `%` before a `#`, so a digest is no other field's text."""
_DIGEST = re.compile(_DIGEST_MARK + "[0-9a-f]{64}")

_SCALARS = frozenset({type(None), bool, int, float, str, UUID, date})
_UNCONVERTED = ("any", "union", "other")
_NO_PLAIN_TEXT = re.compile(r'\["(?:set|frozenset|object|class)"')


@dataclass(frozen=True, slots=True)
class Placeholder:
    """Stands in a parsed key for an argument that this process cannot make. `text` is escaped."""

    text: str


def _field(rule: Rule, enums: Mapping[str, type[enum.Enum]]) -> Field:
    declared, plain = FIELD_CLASSES.get(rule.kind), FIELDS.get(rule.kind)

    def coerce(raw: Any, at: float | None, zone: tzinfo) -> Any:
        if type(raw) not in _SCALARS:
            if type(raw) is Placeholder:
                return raw
            raw = standins.plain(raw)
        value = rule.coerce(raw, at, zone)
        if type(value) is str and len(value) > MAX_KEY_BYTES:
            return arguments.snapshot(value)
        return value if type(value) is declared else arguments.snapshot(value)

    if plain is None:
        return Field(coerce, arguments.write, lambda text: arguments.read(text, enums))

    def write(value: Any) -> str:
        if type(value) is declared and not (text := plain.write(value)).startswith(_OTHER):
            return text
        return _OTHER + arguments.write(value)

    def read(text: str) -> Any:
        return arguments.read(text[1:], enums) if text.startswith(_OTHER) else plain.read(text)

    return Field(coerce, write, read)


class SignatureKeys(KeySchema):
    """Keys made of a function's arguments. They may be unhashable: index them by their text."""

    def __init__(
        self, annotations: Mapping[str, Any], defaults: Mapping[str, Any], timezone: tzinfo = UTC
    ) -> None:
        enums = {qualified_name(cls): cls for hint in annotations.values() for cls in enums_in(hint)}
        rules = {name: rule_for(hint, call=False) for name, hint in annotations.items()}
        kinds = {name: rule.kind for name, rule in rules.items()}
        self._define(kinds, [_field(rule, enums) for rule in rules.values()], timezone)
        self.shape = f"({self.shape})"
        self._defaults = {name: value for name, value in defaults.items() if name in annotations}
        self._call_fields = [_field(rule_for(hint, call=True), enums) for hint in annotations.values()]
        self._escape = escape_alone if self._single else escape_part
        self._takes = [
            (kind == "int" or kind in _UNCONVERTED, kind == "str" or kind in _UNCONVERTED)
            for kind in self.types
        ]

    def from_arguments(self, values: tuple[Any, ...]) -> Key:
        """The key of a real call, given every argument in order: private copies, converted by annotation."""
        self._count(values)
        return self._coerce(values, self._call_fields, None)

    def as_passed(self, values: tuple[Any, ...]) -> tuple[Key, str]:
        """The key of a call whose function gets these very arguments, and their spelling.

        An argument that does not fit its annotation is keyed as what it is. The spelling is empty if the
        key holds just these arguments. If not, it differs between any calls that have the same key.
        """
        self._count(values)
        for value, (takes_int, takes_str) in zip(values, self._takes, strict=False):
            if type(value) is int:
                if not takes_int or value.bit_length() > 64:
                    break
            elif type(value) is not str or not takes_str or len(value) > MAX_KEY_BYTES:
                break
        else:
            return values[0] if self._single else tuple(values), ""
        key, spelled = [], []
        for name, field, value in zip(self.names, self._call_fields, values, strict=True):
            key.append(self._keyed(name, field, value))
            if difference := spelling.describe(value, key[-1]):
                spelled.append(f"{name}:{difference}")
        return key[0] if self._single else tuple(key), ",".join(spelled)

    def _keyed(self, name: str, field: Field, value: Any) -> Any:
        try:
            return field.coerce(value, None, self.timezone)
        except ValueError:
            pass
        try:
            return arguments.snapshot(value)
        except ValueError as error:
            raise InvalidKey(f"key field {name!r}: {error}") from None

    def _count(self, values: tuple[Any, ...]) -> None:
        if len(values) != len(self.names):
            raise InvalidKey(f"{self._expectation()}, got {len(values)} values")

    def text(self, key: Key) -> str:
        """As for any key, but the longest fields give way to their digests until the text fits."""
        try:
            if self._single and type(key) is not Placeholder:
                text = escape_alone(self._fields[0].write(key))
            else:
                text = ":".join(self._parts(key)) or NO_FIELDS
            if len(text.encode()) <= MAX_KEY_BYTES:
                return text
            return ":".join(_shortened([text] if self._single else text.split(":")))
        except ValueError as error:
            raise self._unwritable(error) from None

    def _parts(self, key: Key) -> list[str]:
        return [
            part.text if type(part) is Placeholder else escape_part(field.write(part))
            for field, part in zip(self._fields, (key,) if self._single else key, strict=True)
        ]

    def loadable(self, key: Key) -> bool:
        return Placeholder not in map(type, (key,) if self._single else key)

    def render(self, template: str, key: Key) -> str:
        """A tag depends on the key's text alone, so that every process finds the same."""
        fields, text = self.fields(key), self.text(key)
        if _DIGEST_MARK not in text and _SCALARS.issuperset(map(type, fields.values())):
            return templates.render(template, fields)
        named = templates.template_fields(template)
        for name, field, part in zip(self.names, self._fields, self._split(text), strict=True):
            if name not in named:
                continue
            fields[name] = value = self._read_part(field, part)
            if type(value) is Placeholder:
                cause = "is too long" if _DIGEST.fullmatch(part) else "is of a class that is not loaded here"
                raise InvalidKey(f"{template!r} names {name!r}, which {cause} (tag by a short, plain field)")
            if type(value) is not str and _NO_PLAIN_TEXT.search(written := arguments.write(value)):
                fields[name] = written
        return templates.render(template, fields)

    def _split(self, text: str) -> list[str]:
        return [text] if self._single else text.split(":") if self._fields else []

    def _read(self, text: str) -> Key:
        if self._single:
            return self._read_part(self._fields[0], text)
        pairs = zip(self._fields, self._split(text), strict=True)
        return tuple([self._read_part(field, part) for field, part in pairs])

    def _read_part(self, field: Field, part: str) -> Any:
        if part.startswith(_DIGEST_MARK) and _DIGEST.fullmatch(part):
            return Placeholder(part)
        written = unescape(part)
        try:
            value = field.read(written)
            # Another version of a class may drop or add something.
            if '["object"' not in written or field.write(value) == written:
                return value
        except NotLoaded:
            pass
        return Placeholder(self._escape(written))

    def _spread(self, raw: Any) -> Sequence[Any]:
        if not self._single:
            return super()._spread(raw)
        if isinstance(raw, Mapping) and tuple(raw) == self.names and self.types[0] not in ("any", "mapping"):
            return tuple(raw.values())
        return (raw,)

    def _from_word(self, name: str, word: str) -> Any:
        kind = dict(zip(self.names, self.types, strict=True)).get(name)
        if kind in ("str", "uuid", "date", "decimal") or (kind == "int" and word != "null"):
            return word
        try:
            return json.loads(word)
        except (ValueError, RecursionError):
            return word


def _shortened(parts: list[str]) -> list[str]:
    encoded = [part.encode() for part in parts]
    excess = sum(map(len, encoded)) + len(parts) - 1 - MAX_KEY_BYTES
    for index in sorted(range(len(parts)), key=lambda index: -len(encoded[index])):
        parts[index] = _DIGEST_MARK + hashlib.sha256(encoded[index]).hexdigest()
        excess -= len(encoded[index]) - len(parts[index])
        if excess <= 0:
            return parts
    raise ValueError(TOO_LONG)
