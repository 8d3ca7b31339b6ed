"""Settings as they were written, each with its place, before anything is made of them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from warmer.config.secrets import Template
from warmer.config.words import quote
from warmer.errors import Fault, ScheduleError

_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True, slots=True)
class Node:
    """From YAML, `value` is text, or a list or dict of nodes. From code, it is the caller's own object."""

    value: Any
    place: str
    from_code: bool = False
    plain: bool = False  # unquoted, so that it may stand for a number, a bool or null
    written: str | None = None  # the text before the environment was read into it
    reported: bool = False  # it has a fault already
    template: Template | None = None  # if files were read into it

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, Mapping)

    @property
    def is_list(self) -> bool:
        return isinstance(self.value, list | tuple | set | frozenset | range)

    @property
    def is_empty(self) -> bool:
        if isinstance(self.value, str):
            return not self.value.strip() or (self.plain and self.value in _NULLS)
        return self.value is None

    @property
    def shown(self) -> str:
        """How a message may refer to the value."""
        if self.is_mapping or self.is_list:
            return "this mapping" if self.is_mapping else "this list"
        return quote(self.value) if self.written is None else f"the value of {quote(self.written)}"

    @property
    def from_environment(self) -> bool:
        if self.from_code or isinstance(self.value, str):
            return self.written is not None
        children = self.entries().values() if self.is_mapping else self.items()
        return any(child.from_environment for child in children)

    def entries(self) -> dict[str, "Node"]:
        if not self.from_code:
            return dict(self.value)
        prefix = self.place + "." if self.place else ""
        return {str(name): Node(value, f"{prefix}{name}", True) for name, value in self.value.items()}

    def items(self) -> list["Node"]:
        """The elements of a list. Anything else counts as a list of one."""
        if not self.is_list:
            return [self]
        if not self.from_code:
            return list(self.value)
        return [Node(value, f"{self.place}[{index}]", True) for index, value in enumerate(self.value)]

    def as_key(self) -> Any:
        """Scalars keep their text, for the key's own types to read."""
        if self.from_code or isinstance(self.value, str):
            return self.value
        if self.is_mapping:
            return {name: child.as_key() for name, child in self.entries().items()}
        return tuple(child.as_key() for child in self.items())

    def as_data(self) -> Any:
        """Unquoted scalars are read as JSON would read them, so that `no` and `010` stay text."""
        if self.from_code:
            return self.value
        if self.is_mapping:
            return {name: child.as_data() for name, child in self.entries().items()}
        if self.is_list:
            return [child.as_data() for child in self.items()]
        if not self.plain:
            return self.value
        if self.value in _NULLS:
            return None
        if self.value.lower() in ("true", "false"):
            return self.value.lower() == "true"
        if number := re.fullmatch(r"-?(?:0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?", self.value):
            return float(self.value) if number.lastindex else int(self.value)
        return self.value


class Report:
    """Collects faults, so that one run shows them all."""

    def __init__(self) -> None:
        self._faults: dict[Fault, None] = {}  # ordered, and an alias used twice is reported once

    def add(self, place: str, problem: str, remedy: str) -> None:
        self._faults[Fault(place or "schedule", problem, remedy)] = None

    def raise_faults(self) -> None:
        if self._faults:
            raise ScheduleError(sorted(self._faults, key=_position)) from None


def _position(fault: Fault) -> tuple[str, int]:
    file, _, line = fault.place.rpartition(":")
    return (file, int(line)) if line.isdecimal() else (fault.place, 0)
