"""Any cached value as the JSON that `warmer get` prints."""

import base64
import dataclasses
import json
import math
from collections import deque
from collections.abc import Mapping
from datetime import date
from typing import Any

import msgspec

from warmer.keys import standins

# What these define is plain text, which `repr` would wrap in the name of a class.
_TEXT_MODULES = ("fractions", "ipaddress", "pathlib", "pydantic", "pydantic_core")


def printable(value: Any) -> Any:
    """Only dicts, lists and JSON's scalars."""
    try:
        return json.loads(msgspec.json.encode(_plain(value)))
    except ValueError:  # such as half of a surrogate pair
        return repr(value)


def _plain(part: Any) -> Any:
    """msgspec alone would print bytes in the other base64, NaN as null, and only some of a Struct."""
    if isinstance(part, msgspec.Struct):
        part = msgspec.structs.asdict(part)
    elif dataclasses.is_dataclass(part):
        part = {field.name: getattr(part, field.name, None) for field in dataclasses.fields(part)}
    elif standins.is_a(part, "pydantic.main", "BaseModel"):
        part = part.model_dump(by_alias=True)

    if isinstance(part, Mapping):
        return {_name(_plain(key)): _plain(item) for key, item in part.items()}
    if isinstance(part, list | tuple | set | frozenset | deque):
        return [_plain(item) for item in part]
    if isinstance(part, bytes | bytearray | memoryview):
        return base64.urlsafe_b64encode(part).decode()
    if isinstance(part, float):
        return float(part) if math.isfinite(part) else json.dumps(part)
    return msgspec.to_builtins(part, enc_hook=_text)


def _text(part: Any) -> str:
    if isinstance(part, date):  # of a subclass, such as pandas'
        return part.isoformat()
    is_text = isinstance(part, str) or type(part).__module__.partition(".")[0] in _TEXT_MODULES
    return str.__str__(str(part)) if is_text else repr(part)


def _name(key: Any) -> str:
    if isinstance(key, list):
        return ",".join(map(_name, key))
    return json.dumps(key) if isinstance(key, bool) else str(key)
