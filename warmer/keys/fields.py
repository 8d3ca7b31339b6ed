"""The five types of key field: what each accepts, and how it is written.

Functions here raise ValueError with the cause alone. The schema adds the field's name.
"""

import operator
import re
import time
from collections.abc import Callable
from datetime import date, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any, Final, NamedTuple
from urllib.parse import quote, unquote
from uuid import UUID

MAX_KEY_BYTES: Final = 4096
TOO_LONG: Final = f"a key's text is limited to {MAX_KEY_BYTES} bytes"
INT_BOUND: Final[int] = 10 ** (MAX_KEY_BYTES - 1)

_INTEGER = re.compile(r"[+-]?[0-9]+")
_TODAY = re.compile(r"today(?: *([+-]) *([0-9]{1,6}))?")
_UNSAFE = "%\x00-\x1f\x7f-\x9f\u2028\u2029"
_UNSAFE_ALONE = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_PART = re.compile(f"[:{_UNSAFE}]")
_EMPTY = "%"

Coerce = Callable[[Any, float | None, tzinfo], Any]
"""Takes a raw value, the instant that `today` refers to, and the zone."""


def brief(value: object) -> str:
    """A value for an error message: short, and safe to print."""
    if isinstance(value, str | bytes):
        return repr(value[:40]) + ("..." if len(value) > 40 else "")
    if isinstance(value, int) and value.bit_length() > 128:
        return "a very large int"
    if value is None or isinstance(value, int | float | Decimal | date | UUID):
        return repr(value)[:60]
    return f"a value of type {type(value).__name__}"


def _percent(match: re.Match[str]) -> str:
    return quote(match[0], safe="")


def escape_alone(text: str) -> str:
    """The text of a key's only field. Never empty."""
    return _UNSAFE_ALONE.sub(_percent, text) or _EMPTY


def escape_part(text: str) -> str:
    """The text of one field among several, which colons separate."""
    return _UNSAFE_IN_PART.sub(_percent, text) or _EMPTY


def unescape(text: str) -> str:
    return "" if text == _EMPTY else unquote(text, errors="strict")


def _to_int(raw: Any, at: float | None, zone: tzinfo) -> int:
    if isinstance(raw, str) and len(raw) > MAX_KEY_BYTES:
        raise ValueError(TOO_LONG)
    if isinstance(raw, str) and _INTEGER.fullmatch(raw):
        number = int(raw)
    elif isinstance(raw, Decimal) and raw.is_finite() and raw == raw.to_integral_value():
        if raw.adjusted() >= MAX_KEY_BYTES:
            raise ValueError(TOO_LONG)
        number = int(raw)
    elif hasattr(type(raw), "__index__") and not isinstance(raw, bool):
        number = operator.index(raw)
    else:
        raise ValueError(f"expected an int, got {brief(raw)}")
    if abs(number) >= INT_BOUND:
        raise ValueError(TOO_LONG)
    return number


def _to_str(raw: Any, at: float | None, zone: tzinfo) -> str:
    if isinstance(raw, str):
        if len(raw) > MAX_KEY_BYTES:
            raise ValueError(TOO_LONG)
        if not raw.isascii():
            try:
                raw.encode()
            except UnicodeEncodeError:
                raise ValueError(f"{brief(raw)} holds a lone surrogate") from None
        return str.__str__(raw)  # str(raw) would keep a SafeString, and name a (str, Enum) member
    if isinstance(raw, int) and not isinstance(raw, bool):
        return str(_to_int(raw, at, zone))
    raise ValueError(f"expected a str, got {brief(raw)}")


def _to_uuid(raw: Any, at: float | None, zone: tzinfo) -> UUID:
    if isinstance(raw, UUID):
        return raw if type(raw) is UUID else UUID(int=raw.int)
    if isinstance(raw, str):
        try:
            return UUID(raw)
        except ValueError:
            pass
    raise ValueError(f"expected a uuid, got {brief(raw)}")


def _to_date(raw: Any, at: float | None, zone: tzinfo) -> date:
    if isinstance(raw, datetime):
        raise ValueError("expected a date, got a datetime (pass its .date())")
    if isinstance(raw, date):
        return raw if type(raw) is date else date(raw.year, raw.month, raw.day)
    if isinstance(raw, str):
        try:
            if relative := _TODAY.fullmatch(raw):
                today = datetime.fromtimestamp(time.time() if at is None else at, zone).date()
                return today + timedelta(int("".join(relative.groups("0"))))
            return date.fromisoformat(raw)
        except (ValueError, OverflowError):
            pass
    raise ValueError(f"expected a date such as 2026-11-11, today or today-1, got {brief(raw)}")


def _to_bool(raw: Any, at: float | None, zone: tzinfo) -> bool:
    if isinstance(raw, int) and raw in (0, 1):  # SQLite and MySQL return a boolean column as 0 or 1
        return bool(raw)
    if isinstance(raw, str) and raw.lower() in ("true", "false"):
        return raw.lower() == "true"
    raise ValueError(f"expected true or false, got {brief(raw)}")


class Field(NamedTuple):
    """How one field is coerced, written and read. Text from `write` is not yet escaped."""

    coerce: Coerce
    write: Callable[[Any], str]
    read: Callable[[str], Any]


FIELDS: Final = {
    "int": Field(_to_int, str, int),
    "str": Field(_to_str, str, str),
    "uuid": Field(_to_uuid, str, UUID),
    "date": Field(_to_date, date.isoformat, date.fromisoformat),
    "bool": Field(_to_bool, ("false", "true").__getitem__, "true".__eq__),
}
FIELD_TYPES: Final = tuple(FIELDS)
