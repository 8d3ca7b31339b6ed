"""The keys that lead a cache by one measure, as one process collects them for `lua/ledger.lua`."""

import heapq
from collections.abc import Iterable
from operator import itemgetter
from typing import Literal

Measure = Literal["reads", "time", "failures", "bytes"]

SIZE = 200
"""The most keys that Redis lists for one measure and period."""

LONGEST_TEXT = 200
ADDS_UP: dict[Measure, bool] = {"reads": True, "time": False, "failures": True, "bytes": False}
"""A key's amounts are added, or else its greatest counts."""


class Top:
    """Not for two threads at once."""

    def __init__(self, measure: Measure) -> None:
        self._adds_up = ADDS_UP[measure]
        self._amounts: dict[str, float] = {}
        self.floor = 0.0  # a greatest amount that is not over this would not be listed

    def add(self, amounts: Iterable[tuple[str, float]]) -> None:
        known = self._amounts
        if self._adds_up:
            for text, amount in amounts:
                known[text] = known.get(text, 0) + amount
        else:
            floor = self.floor
            known.update(
                [(t, amount) for t, amount in amounts if amount > floor and amount > known.get(t, 0)]
            )
        if len(known) > SIZE * (20 if self._adds_up else 2):
            self._amounts = self._leaders(SIZE * (10 if self._adds_up else 1))
            self.floor = min(self._amounts.values())

    def take(self) -> dict[str, float]:
        leaders = self._leaders(SIZE)
        self._amounts, self.floor = {}, 0.0
        return {_shortened(text): amount for text, amount in leaders.items()}

    def _leaders(self, count: int) -> dict[str, float]:
        return dict(heapq.nlargest(count, self._amounts.items(), key=itemgetter(1)))


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 1] + "…"
