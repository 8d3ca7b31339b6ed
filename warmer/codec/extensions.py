"""The MessagePack extension types. Their numbers and bodies are a stored format: add, never change."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from struct import Struct
from typing import Any, Final
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec.msgpack import Decoder, Ext

from warmer.codec import instances, objects
from warmer.codec.frozen import SharedFields
from warmer.codec.limits import Misfit

TUPLE, SET, FROZENSET, BIG_INT, RAW_STR, DECIMAL, UUID_, DATE, TIME, DATETIME, TIMEDELTA = range(1, 12)
OBJECT, INSTANCES, REFERENCE = range(12, 15)

_SPAN = Struct(">iII")


def _write_clock(value: datetime | time) -> bytes:
    zone = (value.tzinfo.key or "") if isinstance(value.tzinfo, ZoneInfo) else ""
    if zone:
        try:
            ZoneInfo(zone)
        except (ZoneInfoNotFoundError, ValueError):
            raise Misfit("its time zone is not in the zone database (convert it to UTC)") from None
    return (f"{value.isoformat()} {value.fold} {zone}" if zone or value.fold else value.isoformat()).encode()


def _clock_reader(parse: Callable[[str], datetime | time]) -> Callable[[memoryview], Any]:
    def read(body: memoryview) -> datetime | time:
        text = str(body, "utf-8")
        if " " not in text:
            return parse(text)
        iso, fold, zone = text.split(" ", 2)
        value = parse(iso)
        return value.replace(tzinfo=ZoneInfo(zone) if zone else value.tzinfo, fold=int(fold))

    return read


def _write_int(value: int) -> int | Ext:
    if -(2**63) <= value < 2**64:
        return value
    return Ext(BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, signed=True))


def _write_str(value: str) -> str | Ext:
    try:
        value.encode()
    except UnicodeEncodeError:
        return Ext(RAW_STR, value.encode("utf-8", "surrogatepass"))
    return value


WRITERS: Final[dict[type, Callable[[Any], Any]]] = {
    int: _write_int,
    str: _write_str,
    Decimal: lambda value: Ext(DECIMAL, str(value).encode()),
    UUID: lambda value: Ext(UUID_, value.bytes),
    date: lambda value: Ext(DATE, value.isoformat().encode()),
    time: lambda value: Ext(TIME, _write_clock(value)),
    datetime: lambda value: Ext(DATETIME, _write_clock(value)),
    timedelta: lambda value: Ext(TIMEDELTA, _SPAN.pack(value.days, value.seconds, value.microseconds)),
}
COLLECTIONS: Final[dict[type, int]] = {tuple: TUPLE, set: SET, SharedFields: SET, frozenset: FROZENSET}
LEAVES: Final = frozenset({type(None), bool, float, bytes, *WRITERS})
"""The types of immutable values that contain no others."""

_READERS: dict[int, Callable[[memoryview], Any]] = {
    TUPLE: lambda body: tuple(_unpack_items(body)),
    SET: lambda body: set(_unpack_items(body)),
    FROZENSET: lambda body: frozenset(_unpack_items(body)),
    BIG_INT: lambda body: int.from_bytes(body, signed=True),
    RAW_STR: lambda body: str(body, "utf-8", "surrogatepass"),
    DECIMAL: lambda body: Decimal(str(body, "ascii")),
    UUID_: lambda body: UUID(bytes=bytes(body)),
    DATE: lambda body: date.fromisoformat(str(body, "ascii")),
    TIME: _clock_reader(time.fromisoformat),
    DATETIME: _clock_reader(datetime.fromisoformat),
    TIMEDELTA: lambda body: timedelta(*_SPAN.unpack(body)),
    OBJECT: lambda body: objects.put_together(_unpack_items(body)),
    INSTANCES: lambda body: instances.read_table(body, unpack),
    REFERENCE: instances.read_reference,
}


def _read(code: int, body: memoryview) -> Any:
    return _READERS[code](body)


unpack: Final[Callable[[bytes], Any]] = Decoder(ext_hook=_read).decode
_unpack_items: Callable[[memoryview], list[Any]] = Decoder(list, ext_hook=_read).decode
