"""Results, their targets, and Markdown."""

import operator
import re
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

_HEADER = ("Work", "warmer", "Beside", "Its figure", "Ratio", "Target", "Result")
_COMPARISONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


class Unsound(Exception):
    """A measurement did not do the work that it claims."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Unsound(problem)


@dataclass(frozen=True)
class Target:
    sign: str
    bound: float

    def holds(self, value: float) -> bool:
        return _COMPARISONS[self.sign](value, self.bound)

    def __str__(self) -> str:
        return f"{self.sign} {self.bound:g}"


at_least, at_most, below = (partial(Target, sign) for sign in _COMPARISONS)


class Row(NamedTuple):
    work: str
    figure: str
    beside: str = ""
    its_figure: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None

    def aiming(self, value: float, unit: str, target: Target) -> "Row":
        """Judged by our own figure, whatever stands beside it."""
        return self._replace(target=f"{target}{'' if unit == '%' else ' '}{unit}", met=target.holds(value))


def amount(value: float, unit: str) -> str:
    digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return digits + unit if unit == "%" else f"{digits} {unit}"


def versus(work: str, ours: float, peer: str, theirs: float, unit: str, target: Target | None = None) -> Row:
    """Our figure over theirs."""
    return _judged(Row(work, amount(ours, unit), peer, amount(theirs, unit)), ours / theirs, "", target)


def speedup(work: str, ours: float, peer: str, theirs: float, target: Target | None = None) -> Row:
    """For two times in seconds: how many times as fast we are."""
    row = Row(work, amount(ours * 1e6, "µs"), peer, amount(theirs * 1e6, "µs"))
    return _judged(row, theirs / ours, " as fast", target)


def alone(work: str, value: float, unit: str, target: Target | None = None) -> Row:
    row = Row(work, amount(value, unit))
    return row.aiming(value, unit, target) if target else row


def _judged(row: Row, ratio: float, meaning: str, target: Target | None) -> Row:
    digits = ".2g" if ratio < 0.1 else ".2f" if ratio < 10 else ",.1f"
    row = row._replace(ratio=f"{ratio:{digits}}x{meaning}")
    return row._replace(target=f"{target}x{meaning}", met=target.holds(ratio)) if target else row


def table(rows: list[Row]) -> str:
    verdicts = {True: "met", False: "**missed**", None: ""}
    lines = [_HEADER, ("---",) * len(_HEADER), *((*row[:-1], verdicts[row.met]) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def has_block(page: str, name: str) -> bool:
    return f"<!-- bench:{name} -->\n" in page


def replace_block(page: str, name: str, text: str) -> str:
    """Put `text` between `<!-- bench:NAME -->` and the next `<!-- /bench -->`."""
    pattern = rf"(<!-- bench:{name} -->\n).*?(<!-- /bench -->)"
    page, found = re.subn(pattern, lambda match: f"{match[1]}{text}\n{match[2]}", page, flags=re.DOTALL)
    if not found:
        raise ValueError(f"it has no <!-- bench:{name} --> ... <!-- /bench --> block")
    return page
