"""Values as plain JSON, for readers that know nothing of warmer. docs/publish.md lists the forms."""

import ipaddress
from collections.abc import Collection, Mapping
from pathlib import PurePath
from typing import Any

import msgspec

from warmer.errors import InvalidValue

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


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def to_json(value: Any) -> bytes:
    """Raises InvalidValue, which never quotes the value."""
    try:
        return _encode(value)
    except InvalidValue:
        raise
    except (TypeError, ValueError) as error:
        cause = (
            "text with a lone surrogate" if isinstance(error, UnicodeError) else "a key of its dictionaries"
        )
        raise InvalidValue(f"JSON has no form for {cause}") from None
