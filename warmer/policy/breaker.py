"""An origin's circuit breaker as one process sees it.

The fleet's breaker lives in Redis (`budget.lua`) and follows the same rules. This one mirrors it, and
carries on alone while Redis is away.
"""

from collections import deque
from typing import Literal

from warmer.config.settings import BreakerSettings

WINDOW = 20
"""`failure_rate` is judged over this many calls."""

State = Literal["closed", "open", "half-open"]


def state_at(open_until: float, now: float) -> State:
    if not open_until:
        return "closed"
    return "open" if now < open_until else "half-open"


class Breaker:
    def __init__(self, settings: BreakerSettings) -> None:
        self._settings = settings
        self._recent: deque[bool] = deque(maxlen=WINDOW)
        self._probes_passed = 0
        self.open_until = 0.0
        self.streak = 0

    def state(self, now: float) -> State:
        return state_at(self.open_until, now)

    def record(self, ok: bool, now: float) -> None:
        state = self.state(now)
        if state == "open":
            return  # a call from before the breaker opened
        self.streak = 0 if ok else self.streak + 1
        if state == "half-open":
            self._probes_passed += ok
            if not ok:
                self._open(now)
            elif self._probes_passed >= self._settings.probes:
                self.open_until = 0.0
            return
        self._recent.append(ok)
        rate = self._recent.count(False) / WINDOW if len(self._recent) == WINDOW else 0.0
        if not ok and (self.streak >= self._settings.failures or rate >= self._settings.failure_rate):
            self._open(now)

    def _open(self, now: float) -> None:
        self.open_until = now + self._settings.recovery
        self._probes_passed = 0
        self._recent.clear()
