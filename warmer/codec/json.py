"""Values as plain JSON, for readers that know nothing of warmer. docs/publish.md lists the forms."""

import ipaddress
from collections.abc import Collection, Mapping
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import msgspec

from warmer.errors import InvalidValue

_MOST_ZEROS = 1000
_AS_TEXT = (
    PurePath,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # pydantic
        return value.model_dump(by_alias=True)
    if hasattr(value, "tolist"):  # numpy
        return value.tolist()
    if isinstance(value, _AS_TEXT):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Collection) and type(value).__module__ == "collections":
        return list(value)
    raise InvalidValue(f"JSON has no form for a {type(value).__qualname__} in that place")


def _in_full(value: Any) -> Any:
    """Python writes the 0.00000000 of a `numeric(20, 8)` as 0E-8."""
    if isinstance(value, Decimal):
        return format(value, "f") if abs(value.adjusted()) <= _MOST_ZEROS else value
    if isinstance(value, dict):
        return {_in_full(key): _in_full(item) for key, item in value.items()}
    return list(map(_in_full, value)) if isinstance(value, list | tuple) else value


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def to_json(value: Any) -> bytes:
    """Raises InvalidValue, which never quotes the value."""
    try:
        text = _encode(value)
        if b"E-" in text or b"E+" in text:  # rare, so the whole value is walked only then
            text = _encode(_in_full(msgspec.to_builtins(value, builtin_types=(Decimal,), enc_hook=_plain)))
        return text
    except InvalidValue:
        raise
    except (TypeError, ValueError) as error:
        cause = (
            "text with a lone surrogate" if isinstance(error, UnicodeError) else "a key of its dictionaries"
        )
        raise InvalidValue(f"JSON has no form for {cause}") from None
