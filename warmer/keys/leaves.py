"""Arguments that contain no others, and that JSON has no word for: their parts, by the name of their type."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any, Final
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from warmer.keys import standins
from warmer.keys.classes import NotLoaded, labelled, qualified_name


def _clock_parts(value: datetime | time) -> list[Any]:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    fold = value.fold if zone or value.tzinfo is None else 0
    return [value.isoformat(), *([zone, fold] if zone or fold else [])]


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError:
        raise NotLoaded(name) from None


def _clock(cls: Any) -> Callable[..., Any]:
    def read(iso: str, zone: str | None = None, fold: int = 0) -> Any:
        moment = cls.fromisoformat(iso)
        return moment.replace(tzinfo=_zone(zone) if zone else moment.tzinfo, fold=fold)

    return read


def _offset_parts(zone: timezone) -> list[Any]:
    return [zone.utcoffset(None).total_seconds(), zone.tzname(None)]


def _as_text(value: Any) -> list[Any]:
    return [str(value)]


_KINDS: Final[dict[type, tuple[Callable[[Any], list[Any]], Callable[..., Any]]]] = {
    bytes: (lambda value: [value.hex()], bytes.fromhex),
    Decimal: (_as_text, Decimal),
    UUID: (_as_text, UUID),
    date: (_as_text, date.fromisoformat),
    datetime: (_clock_parts, _clock(datetime)),
    time: (_clock_parts, _clock(time)),
    timedelta: (lambda value: [value.days, value.seconds, value.microseconds], timedelta),
    timezone: (_offset_parts, lambda seconds, name: timezone(timedelta(seconds=seconds), name)),
    range: (lambda value: [value.start, value.stop, value.step], range),
    complex: (lambda value: [value.real, value.imag], complex),
}
_READERS = {cls.__name__: read for cls, (_, read) in _KINDS.items()}
LEAVES: Final = frozenset(_KINDS)

_TEXTUAL = ("pathlib.", "ipaddress.IPv", "fractions.Fraction", "pydantic.networks.")
"""The classes that are made again from their text, by how their qualified names begin."""


def parts(value: Any) -> list[Any] | None:
    """The name of the value's type, then its parts. None if it is no leaf."""
    cls: Any = type(value)
    if cls in _KINDS:
        return [cls.__name__, *_KINDS[cls][0](value)]
    if cls is ZoneInfo and value.key:
        return ["ZoneInfo", value.key]
    if standins.is_numpy_scalar(value):
        return ["numpy", value.dtype.str, value.tobytes().hex()]
    if (name := qualified_name(cls)).startswith(_TEXTUAL) and cls.__str__ is not object.__str__:
        return ["text", name, str(value)]
    return None


def build(tag: str, *parts: Any) -> Any:
    if tag == "ZoneInfo":
        return _zone(*parts)
    if tag == "numpy":
        return standins.numpy_scalar(parts[0], bytes.fromhex(parts[1]))
    if tag == "text" and parts[0].startswith(_TEXTUAL):
        try:
            return labelled(parts[0])(parts[1])
        except NotImplementedError:  # a path of another operating system
            raise NotLoaded(parts[0]) from None
    return _READERS[tag](*parts)
