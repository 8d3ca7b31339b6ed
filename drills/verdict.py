"""Measurements, their targets, and the table that judges them."""

import math
import operator
from dataclasses import dataclass, field

_COMPARE = {"≤": operator.le, "<": operator.lt, "≥": operator.ge}


@dataclass(frozen=True)
class Target:
    sign: str
    limit: float

    def met_by(self, value):
        """A value that could not be measured meets no target."""
        return math.isfinite(value) and _COMPARE[self.sign](value, self.limit)


def at_most(limit):
    return Target("≤", limit)


def under(limit):
    return Target("<", limit)


def at_least(limit):
    return Target("≥", limit)


NONE = at_most(0)


@dataclass(frozen=True)
class Measure:
    """Without a target it only informs. A `proof` shows that the fault or the load was real."""

    what: str
    value: float
    target: Target | None = None
    unit: str = ""
    proof: bool = False

    @property
    def met(self):
        return self.target is None or self.target.met_by(self.value)


def proof(what, value, least=1):
    return Measure(what, value, at_least(least), proof=True)


@dataclass
class Report:
    """One drill. Targets bind warmer alone; proofs bind both runs, or the comparison would be empty."""

    name: str
    warmer: list[Measure] = field(default_factory=list)
    plain: list[Measure] = field(default_factory=list)
    error: str = ""

    def problems(self):
        if self.error:
            return [f"did not finish: {self.error}"]
        found = [_problem("missed", each) for each in self.warmer if not each.met and not each.proof]
        found += [_problem("unproven", each) for each in self.warmer if not each.met and each.proof]
        found += [_problem("unproven for cache-aside", m) for m in self.plain if not m.met and m.proof]
        if not any(each.target and not each.proof for each in self.warmer):
            found.append("has no target")
        if not any(each.proof for each in self.warmer):
            found.append("has no proof of its fault")
        return found

    def rows(self):
        plain = {each.what: each for each in self.plain}
        for place, each in enumerate(self.warmer):
            other = plain.get(each.what)
            yield (
                "" if place else f"`{self.name}`",
                f"*{each.what}*" if each.proof else each.what,
                _target(each),
                _show(each.value, each.unit) + ("" if each.met else " **missed**"),
                _show(other.value, other.unit) if other else "",
            )
        if self.error:
            yield f"`{self.name}`", "**did not finish**", "", "", ""


def table(reports):
    rows = [("Drill", "Measure", "Target", "warmer", "Cache-aside"), ("---", "---", "--:", "--:", "--:")]
    rows += [row for report in reports for row in report.rows()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _problem(kind, measure):
    return f"{kind}: {measure.what} is {_show(measure.value, measure.unit)}, target {_target(measure)}"


def _target(measure):
    if not (target := measure.target):
        return ""
    return "0" if target == NONE else f"{target.sign} {_show(target.limit, measure.unit)}"


def _show(value, unit):
    if not math.isfinite(value):
        return "never" if value > 0 else "not measured"
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 4):.3g}"
    return number + (f" {unit}" if unit.isalpha() else unit)
