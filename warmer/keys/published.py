"""The names under which a cache's values are published, such as `product:{id}`.

No key may name another's Redis key, whoever owns that. So a key whose text could pass for a part of the
template has no name, and two templates that could give one name are refused together.
"""

import string
from collections.abc import Iterator
from typing import NamedTuple

from warmer.keys.schema import Key, KeySchema
from warmer.keys.templates import pieces, plain_text

_NEVER_IN_A_FIELD = ":{}"  # the braces of a hash tag could lead into another namespace
_WRITTEN_WITH = {
    "int": "-" + string.digits,
    "date": "-" + string.digits,
    "uuid": "-abcdef" + string.digits,
    "bool": "truefals",
}


class _Step(NamedTuple):
    """One character of a name, or with `repeats` any number of them."""

    among: str | None  # None: any
    but: str = ""
    repeats: bool = False

    def meets(self, other: "_Step") -> bool:
        if self.among is None:
            return other.among is None or other.meets(self)
        return any(each not in other.but and each in (other.among or each) for each in self.among)


class PublishedNames:
    """Raises ValueError, with the cause, for a template that could give two keys one name."""

    def __init__(self, template: str, schema: KeySchema) -> None:
        self._schema = schema
        self._template = template
        self._types = dict(zip(schema.names, schema.types, strict=True))
        self._refused: dict[str, str] = {}  # the characters that each text field may not hold
        parts = _joined(template)
        if missing := [name for name in schema.names if name not in {field for _, field in parts}]:
            raise ValueError(f"it lacks {{{missing[0]}}}, so several keys would share one name")
        if not parts or not parts[0][0]:
            raise ValueError("it begins with a field, so a key could name any Redis key")
        for (_, field), (after, following) in zip(parts, [*parts[1:], ("", None)], strict=True):
            # A colon ends every field. Without one, the next character has to.
            ends_with = after[:1] if following and ":" not in after else ":"
            if field and self._types[field] == "str" and ends_with:
                self._refused[field] = self._refused.get(field, _NEVER_IN_A_FIELD) + ends_with
            elif field and (not ends_with or ends_with.isdigit()):
                raise ValueError(f"nothing shows where {{{field}}} ends and {{{following}}} begins")
        self._steps = list(self._read(parts))

    def of(self, key: Key) -> str | None:
        fields = self._schema.fields(key)
        for field, refused in self._refused.items():
            if any(each in plain_text(fields[field]) for each in refused):
                return None
        return self._schema.render(self._template, key)

    def may_equal(self, other: "PublishedNames") -> bool:
        return _may_equal(self._steps, other._steps)

    def may_begin_with(self, prefix: str) -> bool:
        return _may_equal(self._steps, [*map(_Step, prefix), _Step(None, repeats=True)])

    def _read(self, parts: list[tuple[str, str | None]]) -> Iterator[_Step]:
        for literal, field in parts:
            yield from map(_Step, literal)
            if field in self._refused:
                yield _Step(None, self._refused[field], repeats=True)
            elif field:
                yield _Step(among := _WRITTEN_WITH[self._types[field]])
                yield _Step(among, repeats=True)


def _joined(template: str) -> list[tuple[str, str | None]]:
    """Each field with all the text before it. A literal brace would otherwise end a piece."""
    parts: list[tuple[str, str | None]] = []
    for literal, field in pieces(template):
        before = parts.pop()[0] if parts and not parts[-1][1] else ""
        parts.append((before + literal, field))
    return parts


def _may_equal(one: list[_Step], other: list[_Step]) -> bool:
    reached, ahead = set[tuple[int, int]](), [(0, 0)]
    while ahead:
        i, j = place = ahead.pop()
        if place in reached:
            continue
        reached.add(place)
        mine, theirs = one[i] if i < len(one) else None, other[j] if j < len(other) else None
        ahead += [(i + 1, j)] if mine and mine.repeats else []
        ahead += [(i, j + 1)] if theirs and theirs.repeats else []
        if mine and theirs and mine.meets(theirs):
            ahead.append((i + (not mine.repeats), j + (not theirs.repeats)))
    return (len(one), len(other)) in reached
