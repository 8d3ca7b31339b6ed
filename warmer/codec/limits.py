"""What cannot be stored, and how to say where it is without quoting the value."""

from typing import Final, Self

MAX_DEPTH: Final = 100
MAX_VALUE_BYTES: Final = 256 * 2**20

TOO_DEEP: Final = f"it contains itself, or is nested more than {MAX_DEPTH} deep (flatten it)"
TOO_LARGE: Final = f"it takes more than {MAX_VALUE_BYTES // 2**20} MB (split it over several keys)"

_SHOWN_STEPS = 8


class Misfit(Exception):
    """A part of a value that does not fit. Each container adds its step as the error passes through."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.steps: list[str] = []

    def under(self, step: str) -> Self:
        self.steps.append(step)
        return self

    def __str__(self) -> str:
        path = "".join(self.steps[::-1][:_SHOWN_STEPS]) + ("..." if len(self.steps) > _SHOWN_STEPS else "")
        return f"value{path}: {self.problem}"


class NotPlain(Misfit):
    """A part of a type that the walk which met it does not write."""


def entry_step(key: object, position: int) -> str:
    """Keys that look like column names are shown. Others may be data, such as e-mail addresses."""
    if type(key) is str and len(key) <= 30 and key.isidentifier():
        return f"[{key!r}]"
    return f"[entry {position}]"
