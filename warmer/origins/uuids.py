"""UUID keys on a database where apps store them with dashes, without them, or as 16 bytes."""

import functools
import itertools
import re
from collections.abc import Sequence, Set
from typing import Any
from uuid import UUID

from warmer.config.statement import Bind

Parts = tuple[str | Bind, ...]

_OPERATOR = r"(?:(?<![<>!:=])==?(?![=>])|(?P<negated><>|!=))"
_NAME = r"""(?:[^\W\d]\w*+|"[^"]++"|`[^`]++`)"""
# What may stand before and after a whole comparison.
_STARTS = r"(?:[(,]|\b(?:WHERE|ON|AND|OR|NOT|HAVING|WHEN))\s*"
_ENDS = (
    r"(?=\s*(?:[),]|\Z|\b(?:AND|OR|THEN|AS|FROM|WHERE|GROUP|HAVING|WINDOW|ORDER|LIMIT|UNION|EXCEPT|INTERSECT"
    r"|JOIN|INNER|LEFT|RIGHT|FULL|CROSS|NATURAL)\b))"
)
# The text before and after the bind, in `x = :id`, `x IN (:id)` and `:id = x`.
_COMPARISONS = [
    (re.compile(before + r"\s*\Z", re.IGNORECASE), re.compile(after, re.IGNORECASE))
    for before, after in (
        (_OPERATOR, _ENDS),
        (r"\b(?P<negated>NOT\s+)?IN\s*\(", r"\s*\)"),
        (f"(?P<kept>{_STARTS})", rf"\s*{_OPERATOR}\s*(?P<column>{_NAME}(?:\.{_NAME})*+){_ENDS}"),
    )
]


def stored_forms(keys: list[Any]) -> list[Any]:
    """Each key, once for each way in which its UUIDs may be stored."""
    if isinstance(keys[0], tuple) and UUID in map(type, keys[0]):
        return [form for key in keys for form in itertools.product(*map(_forms, key))]
    return [form for key in keys for form in _forms(key)] if isinstance(keys[0], UUID) else keys


def forms_of_a_key(types: Sequence[str]) -> int:
    """How many keys `stored_forms` makes of one with fields of these types."""
    return int(len(_forms(UUID(int=0))) ** types.count("uuid"))


def as_lists(parts: Parts, names: Set[str]) -> Parts:
    """Turns each comparison with one of these binds into `IN`, which can take all the forms."""
    return _as_lists(parts, frozenset(names)) if names else parts


@functools.lru_cache(maxsize=256)
def _as_lists(parts: Parts, names: frozenset[str]) -> Parts:
    result = list(parts)
    for at in range(1, len(parts), 2):  # text and binds alternate
        bind, before, after = parts[at], str(result[at - 1]), str(parts[at + 1])
        if not isinstance(bind, Bind) or bind.name not in names:
            continue
        for leading, trailing in _COMPARISONS:
            if (left := leading.search(before)) and (right := trailing.match(after)):
                found = {**left.groupdict(""), **right.groupdict("")}
                result[at - 1] = f"{before[: left.start()]}{found.get('kept', '')} {found.get('column', '')} "
                result[at] = Bind(bind.name, "not in" if found["negated"] else "in")
                result[at + 1] = after[right.end() :]
                break
    return tuple(result)


def _forms(field: Any) -> tuple[Any, ...]:
    return (str(field), field.hex, field.bytes) if isinstance(field, UUID) else (field,)
