"""Templates over a key's fields, such as the tag `tenant:{tenant}`."""

import enum
import functools
from collections.abc import Mapping
from datetime import date
from string import Formatter
from typing import Any

from warmer.errors import InvalidKey


@functools.lru_cache(maxsize=1024)
def pieces(template: str) -> tuple[tuple[str, str | None], ...]:
    found = []
    for literal, name, spec, conversion in Formatter().parse(template):
        if name is not None and (spec or conversion or not name.isidentifier()):
            raise ValueError(
                f"{template!r} may hold only plain fields such as {{id}}; write {{{{ for a brace"
            )
        found.append((literal, name))
    return tuple(found)


def template_fields(template: str) -> list[str]:
    """The fields that a template names, in order, each once. Raises ValueError if it is malformed."""
    return list(dict.fromkeys(name for _, name in pieces(template) if name))


def plain_text(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return plain_text(value.value)
    if isinstance(value, bool):
        return "true" if value else "false"
    return value.isoformat() if isinstance(value, date) else str(value)


def render(template: str, fields: Mapping[str, Any]) -> str:
    try:
        return "".join([text + plain_text(fields[name]) if name else text for text, name in pieces(template)])
    except KeyError as error:
        raise InvalidKey(f"{template!r} names {error}, which is not a field of the key") from None
