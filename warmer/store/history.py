"""The history of a generation, which `lua/_generations.lua` writes.

A gentle invalidation of a cache or a tag replaces its generation, and appends its mark and the new token
to a string: token, mark, token, mark, ... token. A value of a former generation is good for what the later
marks leave it. A plain invalidation, or an eviction, breaks the chain, and the value is then a miss.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache

from warmer.policy.grace import Mark, strictest
from warmer.store.entry import stamp

_SUCCESSOR = b"\xff\xff", b"\xff\xfe"  # how a token that has a history begins
_TOKEN = 8
_STEP = struct.Struct(">8sddB")  # a token, and the mark that ended it
_MOST_TRIES = 32


def has_history(generation: bytes) -> bool:
    return generation.startswith(_SUCCESSOR)


class History:
    """Empty unless it leads to `current`."""

    def __init__(self, raw: bytes | None, current: bytes) -> None:
        steps = raw[:-_TOKEN] if raw and len(raw) % _STEP.size == _TOKEN else b""
        ended = list(_STEP.iter_unpack(steps))
        self.current = current
        self._tokens: list[bytes] = [step[0] for step in ended] + [raw[-_TOKEN:] if raw else b""]
        self._marks = [Mark(at, None if math.isinf(end) else end, bool(soft)) for _, at, end, soft in ended]
        if not current or current not in self._tokens:
            self._tokens, self._marks = [current], []
        self._from: list[Mark | None] = [None]
        for mark in reversed(self._marks):
            self._from.append(strictest([mark, self._from[-1]]))
        self._from.reverse()

    def mark_of(self, token: bytes) -> Mark | None:
        """None if the token is not a former one."""
        return self._from[self._tokens.index(token)] if token in self._tokens else None

    def mark_since(self, instant: float) -> Mark | None:
        return self._from[self._place_at(instant)]

    def token_at(self, instant: float) -> bytes:
        return self._tokens[self._place_at(instant)]

    def ends_after(self, instant: float) -> Iterator[float]:
        return (mark.at for mark in self._marks[self._place_at(instant) :])

    def _place_at(self, instant: float) -> int:
        return next((at for at, mark in enumerate(self._marks) if mark.at > instant), len(self._marks))


history = lru_cache(maxsize=64)(History)


def former(carried: bytes, loaded_at: float, histories: Sequence[History]) -> Mark | None:
    """The mark of a value whose stamp is not the current one. None if it is no former one either."""
    if len(histories) == 1:
        return histories[0].mark_of(carried)
    # A load's time may be a little before its lease, as in a transaction.
    later = sorted(end for each in histories for end in each.ends_after(loaded_at))
    for instant in [loaded_at, *later[:_MOST_TRIES]]:
        if stamp([each.token_at(instant) for each in histories]) == carried:
            return strictest(each.mark_since(instant) for each in histories)
    return None
