"""Problems as people read them: those with one cause are one incident."""

from typing import NamedTuple

from warmer.monitor.snapshot import Problem, ProblemKind, Snapshot
from warmer.monitor.words import some, span

_ALSO = {
    ProblemKind.OVERDUE: "Overdue",
    ProblemKind.BACKLOG: "Overdue",
    ProblemKind.COLD: "Cold",
    ProblemKind.UNRESOLVED: "Keys unresolved",
    ProblemKind.READS_FAILING: "Reads fail",
    ProblemKind.FEED_BEHIND: "Feed behind",
    ProblemKind.FEED_BROKEN: "Feed broken",
}


class Incident(NamedTuple):
    cause: Problem
    effects: list[Problem]
    affected: dict[str, list[str]]  # caches and feeds, by what is wrong with them

    @property
    def since(self) -> float | None:
        return self.cause.since or min(filter(None, (each.since for each in self.effects)), default=None)

    def line(self, now: float) -> str:
        parts = [self.cause.message]
        if len(self.effects) == 1:
            parts.append(self.effects[0].message)
        else:
            parts += [f"{heading}: {some(names)}" for heading, names in self.affected.items()]
        if self.since:
            parts.append(f"Began {span(now - self.since)} ago")
        return " ".join(part if part.endswith((".", "?")) else f"{part}." for part in parts)


def incidents(snapshot: Snapshot) -> list[Incident]:
    """The first problem of each cause speaks for it."""
    groups: dict[str, list[Problem]] = {}
    for problem in snapshot.problems:
        groups.setdefault(problem.cause, []).append(problem)
    return [Incident(first, rest, _affected(first, rest, snapshot)) for first, *rest in groups.values()]


def _affected(cause: Problem, effects: list[Problem], snapshot: Snapshot) -> dict[str, list[str]]:
    subjects: dict[str, set[str]] = {}
    if cause.kind is ProblemKind.ORIGIN_FAILING:
        # Keys that are backing off are not overdue, and so have no problem of their own.
        subjects["Not fresh"] = {c.name for c in snapshot.caches if c.origin == cause.subject and c.warming}
    for effect in effects:
        subjects.setdefault(_ALSO.get(effect.kind, "Failing"), set()).add(effect.subject)
    return {heading: sorted(names) for heading, names in subjects.items() if names}
