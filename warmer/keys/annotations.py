"""What a parameter's annotation does to its argument, so that a call, YAML, SQL and the CLI agree."""

import enum
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, date, datetime, tzinfo
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from warmer.keys.arguments import MAX_ITEMS, TOO_LARGE
from warmer.keys.classes import qualified_name
from warmer.keys.fields import FIELDS, MAX_KEY_BYTES, Coerce, brief

FIELD_CLASSES: dict[str, type] = {"int": int, "str": str, "uuid": UUID, "date": date, "bool": bool}


class Rule(NamedTuple):
    """`kind` describes the annotation, alike in every process."""

    kind: str
    coerce: Coerce


_ANY = Rule("any", lambda raw, at, zone: raw)


def enums_in(annotation: Any) -> Iterator[type[enum.Enum]]:
    if isinstance(annotation, enum.EnumType):
        yield typing.cast(type[enum.Enum], annotation)
    elif isinstance(annotation, enum.Enum):
        yield type(annotation)
    for argument in typing.get_args(annotation):
        yield from enums_in(argument)


def rule_for(annotation: Any, *, call: bool) -> Rule:
    """The rule for an argument of a real call, or else for one written in YAML, SQL or a shell.

    Those have no way to say Decimal or datetime, and read the postcode 10115 as a number.
    """
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Annotated:
        return rule_for(arguments[0], call=call)
    if isinstance(annotation, typing.NewType):
        return rule_for(annotation.__supertype__, call=call)
    if origin in (typing.Union, types.UnionType, typing.Literal):
        options = map(type, arguments) if origin is typing.Literal else arguments
        rules = [rule_for(option, call=call) for option in dict.fromkeys(options) if option is not type(None)]
        if len(rules) == 1:
            return rules[0]
        return _ANY if any(rule.kind in ("any", "mapping") for rule in rules) else _ANY._replace(kind="union")
    if origin in (Any, object, inspect.Parameter.empty) or not isinstance(origin, type):
        return _ANY
    if issubclass(origin, enum.Enum):
        return _optional(qualified_name(origin), lambda raw, at, zone: _member(origin, raw))
    if issubclass(origin, Mapping):
        return _ANY._replace(kind="mapping")
    if origin in (list, tuple, frozenset):
        return _collection(origin, arguments, call)
    return _scalar(origin, call)


def _optional(kind: str, coerce: Coerce) -> Rule:
    """None passes everywhere: `limit: int = None` is common, if untidy."""
    return Rule(kind, lambda raw, at, zone: None if raw is None else coerce(raw, at, zone))


def _scalar(cls: type, call: bool) -> Rule:
    if cls is str:
        return _converting("str", (str,) if call else (str, int), _text)
    for kind, field_class in FIELD_CLASSES.items():
        if cls is field_class:
            return _optional(kind, FIELDS[kind].coerce)
    if cls is float:
        return _converting("float", (int,) if call else (int, Decimal), float)
    if cls is Decimal:
        return _converting("decimal", () if call else (int, float, str), lambda raw: Decimal(str(raw)))
    if cls is datetime:
        return _converting("datetime", () if call else (str,), datetime.fromisoformat)
    return _ANY._replace(kind="other")


def _text(raw: str | int) -> Any:
    """Unlike a schedule's field, an argument may be longer than a key's text."""
    if isinstance(raw, str) and len(raw) > MAX_KEY_BYTES:
        return str.__str__(raw)
    return FIELDS["str"].coerce(raw, None, UTC)


def _converting(kind: str, sources: tuple[type, ...], convert: Callable[[Any], Any]) -> Rule:
    def coerce(raw: Any, at: float | None, zone: tzinfo) -> Any:
        try:
            return convert(raw) if isinstance(raw, sources) and not isinstance(raw, bool) else raw
        except ArithmeticError:
            raise ValueError(f"expected a {kind}, got {brief(raw)}") from None

    return Rule(kind, coerce)


def _member(cls: type[enum.Enum], raw: Any) -> enum.Enum:
    try:
        return cls(raw)
    except (ValueError, TypeError):
        if isinstance(raw, str):
            members = {str(member.value): member for member in cls} | dict(cls.__members__)
            if raw in members:
                return members[raw]
    raise ValueError(f"expected a member of {cls.__name__}, got {brief(raw)}")


def _collection(cls: type, arguments: tuple[Any, ...], call: bool) -> Rule:
    rules = [rule_for(argument, call=call) for argument in arguments if argument is not ...] or [_ANY]
    fixed = cls is tuple and bool(arguments) and ... not in arguments
    accepted = (list, tuple, set, frozenset) if cls is frozenset else (list, tuple)

    def coerce(raw: Any, at: float | None, zone: tzinfo) -> Any:
        if type(raw) not in accepted:
            return raw
        if len(raw) > MAX_ITEMS:
            raise ValueError(TOO_LARGE)
        if fixed and len(raw) != len(rules):
            raise ValueError(f"expected {len(rules)} values, got {len(raw)}")
        items = [rules[index if fixed else 0].coerce(item, at, zone) for index, item in enumerate(raw)]
        try:
            return cls(items)
        except TypeError:
            raise ValueError("expected items that a frozenset can hold") from None

    return Rule(f"{cls.__name__}[{','.join(rule.kind for rule in rules)}]", coerce)
