"""The keys of a cached function: one field for each parameter."""

import enum
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, tzinfo
from typing import Any

from warmer.errors import InvalidKey
from warmer.keys import arguments
from warmer.keys.annotations import FIELD_CLASSES, Rule, enums_in, rule_for
from warmer.keys.fields import FIELDS, Field
from warmer.keys.schema import Key, KeySchema

_OTHER = "="
"""Marks an argument that is not of its annotated type, such as None for an optional str."""


def _field(rule: Rule, enums: Mapping[str, type[enum.Enum]]) -> Field:
    declared, plain = FIELD_CLASSES.get(rule.kind), FIELDS.get(rule.kind)

    def coerce(raw: Any, at: float | None, zone: tzinfo) -> Any:
        value = rule.coerce(raw, at, zone)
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
        enums = {
            arguments.qualified_name(cls): cls for hint in annotations.values() for cls in enums_in(hint)
        }
        rules = {name: rule_for(hint, call=False) for name, hint in annotations.items()}
        kinds = {name: rule.kind for name, rule in rules.items()}
        self._define(kinds, [_field(rule, enums) for rule in rules.values()], timezone)
        self.shape = f"({self.shape})"
        self._defaults = {name: value for name, value in defaults.items() if name in annotations}
        self._call_fields = [_field(rule_for(hint, call=True), enums) for hint in annotations.values()]

    def from_arguments(self, values: tuple[Any, ...]) -> Key:
        """The key of a real call, given every argument in order."""
        if len(values) != len(self.names):
            raise InvalidKey(f"{self._expectation()}, got {len(values)} values")
        return self._coerce(values, self._call_fields, None)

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
