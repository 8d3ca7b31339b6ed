"""A cache's circuit breaker, as one process sees it.

Failures alone never open it, because they may be those of a few bad keys. Enough of them start a trial:
a key that loaded well lately is loaded again, and that decides. The fleet learns the result through
`budget.lua`.
"""

import enum
from collections import OrderedDict, deque
from collections.abc import Sequence

from warmer.config.settings import BreakerSettings
from warmer.policy.breaker import WINDOW, State, state_at

_GOOD_KEYS = 8
_FAILED_KEYS = 2000


class Reach(enum.Enum):
    """What an error says about other keys."""

    KEY = "key"  # nothing, as a KeyError
    OUTAGE = "outage"  # they may fail too, as after a timeout
    CACHE = "cache"  # they will, as with a missing column


class CacheBreaker:
    def __init__(self, settings: BreakerSettings) -> None:
        self._settings = settings
        self._recent: deque[bool] = deque(maxlen=WINDOW)
        self._good: OrderedDict[str, None] = OrderedDict()
        self._failed: OrderedDict[str, None] = OrderedDict()
        self._streak = self._outages = self._probes_passed = 0
        self.open_until = 0.0
        self.on_trial = False

    def state(self, now: float) -> State:
        return state_at(self.open_until, now)

    @property
    def failing(self) -> bool:
        """Whether a read that has a stale value had better not wait for a load."""
        return bool(self.open_until) or self._outages > 1

    def witnesses(self, others: Sequence[str] = ()) -> list[str]:
        """The keys to try, latest first: of those that loaded here and `others`, all that have not failed."""
        return [text for text in dict.fromkeys([*reversed(self._good), *others]) if text not in self._failed]

    def succeeded(self, texts: Sequence[str], now: float) -> None:
        for text in texts if self._failed else ():
            self._failed.pop(text, None)
        for text in texts[-2:]:
            _remember(self._good, text, _GOOD_KEYS)
        self._streak = self._outages = 0
        self._recent.append(True)
        if self.on_trial:
            self.dismiss()
        if self.state(now) == "half-open":
            self._probes_passed += 1
            if self._probes_passed >= self._settings.probes:
                self.open_until = 0.0

    def failed(self, texts: Sequence[str], reach: Reach, had_value: bool, now: float) -> bool:
        """Returns whether this failure starts a trial."""
        state, again = self.state(now), all(text in self._failed for text in texts)
        for text in texts:
            _remember(self._failed, text, _FAILED_KEYS)
        if state == "open" or (state == "closed" and again and len(texts) == 1 and reach is not Reach.CACHE):
            return False
        if self.on_trial:
            if had_value and not again and reach is not Reach.KEY:
                self._open(now)  # this load was as good as a trial
            return False
        self._streak += 1
        self._outages += reach is Reach.OUTAGE
        self._recent.append(False)
        rate = self._recent.count(False) / WINDOW if len(self._recent) == WINDOW else 0.0
        self.on_trial = (
            state == "half-open"
            or self._streak >= self._settings.failures
            or rate >= self._settings.failure_rate
        )
        return self.on_trial

    def end_trial(self, guilty: bool, now: float) -> None:
        if self.on_trial and guilty:
            self._open(now)
        self.dismiss()

    def _open(self, now: float) -> None:
        self.open_until = now + self._settings.recovery
        self._probes_passed = 0
        self.dismiss()

    def reset(self) -> None:
        """Close, and forget the failures. The good keys stay, for the next trial."""
        self.open_until, self._outages = 0.0, 0
        self._failed.clear()
        self.dismiss()

    def dismiss(self) -> None:
        """End a trial, and count afresh."""
        self.on_trial, self._streak = False, 0
        self._recent.clear()


def _remember(keys: OrderedDict[str, None], text: str, most: int) -> None:
    keys[text] = None
    keys.move_to_end(text)
    if len(keys) > most:
        keys.popitem(last=False)
