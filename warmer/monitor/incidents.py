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

    @property
    def since(self) -> float | None:
        return self.cause.since or min(filter(None, (each.since for each in self.effects)), default=None)

    def affected(self) -> dict[str, list[str]]:
        """The subjects of its effects, by what is wrong with them."""
        subjects: dict[str, dict[str, None]] = {}
        for effect in self.effects:
            subjects.setdefault(_ALSO.get(effect.kind, "Failing"), {})[effect.subject] = None
        return {heading: list(names) for heading, names in subjects.items()}

    def line(self, now: float) -> str:
        parts = [self.cause.message]
        if len(self.effects) == 1:
            parts.append(self.effects[0].message)
        elif self.effects:
            parts += [f"{heading}: {some(names)}" for heading, names in self.affected().items()]
        if self.since:
            parts.append(f"Began {span(now - self.since)} ago")
        return " ".join(part if part.endswith((".", "?")) else f"{part}." for part in parts)


def incidents(snapshot: Snapshot) -> list[Incident]:
    """The first problem of each cause speaks for it."""
    groups: dict[str, list[Problem]] = {}
    for problem in snapshot.problems:
        groups.setdefault(problem.cause, []).append(problem)
    return [Incident(first, rest) for first, *rest in groups.values()]
