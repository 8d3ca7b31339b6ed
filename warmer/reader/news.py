"""When this process last heard of a change to each key or tag.

A fill must not bring back a value that was invalidated while it was being fetched:

    GET returns v1 ... the invalidation's message arrives, and finds nothing to drop ... v1 is put

So each change is noted with its time, and a value that was asked for before that is refused.
"""

import time
from collections.abc import Iterable

_MOST_NOTED = 8192


class News:
    """It is bounded: once it is full, everything counts as changed at that moment."""

    def __init__(self) -> None:
        self._heard_at: dict[str, float] = {}
        self._latest = self._all_at = 0.0

    def note(self, names: Iterable[str]) -> None:
        if len(self._heard_at) > _MOST_NOTED:
            self.note_all()
        self._latest = now = time.monotonic()
        self._heard_at.update(dict.fromkeys(names, now))

    def note_all(self) -> None:
        self._latest = self._all_at = time.monotonic()
        self._heard_at = {}

    def since(self, instant: float, names: Iterable[str]) -> bool:
        if self._latest < instant:
            return False
        heard_at = self._heard_at  # before `_all_at`, which is set before this is emptied
        return self._all_at >= instant or any(heard_at.get(name, 0.0) >= instant for name in names)
