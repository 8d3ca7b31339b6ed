"""Receipts, which show whether Redis has a write.

A process numbers its invalidations, and each sets its own bit in Redis as it takes effect. So a promoted
replica or a reloaded snapshot lacks the bit exactly when it lacks the write, and a call that timed out has
it if it got through after all.

Such a call may also arrive much later. So each write names the last one that its process gave up on, and
from then on Redis ignores that one and all before it.
"""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.layout import Layout

_BLOCK = 16384  # bits in one Redis key


class Held(NamedTuple):
    receipts: set[int]
    data_since: float  # when the shard's data began


class Receipts:
    def __init__(self, link: Link, layout: Layout, me: str) -> None:
        self._link = link
        self._layout = layout
        self._me = me
        self._given_up = [0 for _ in layout.shards]
        self.issue = itertools.count(1).__next__

    def give_up(self, shard: int, receipt: int) -> None:
        """Takes no lock of its own."""
        self._given_up[shard] = max(self._given_up[shard], receipt)

    def terms(self, shard: int, receipt: int) -> dict[str, Any]:
        """The arguments of `_receipts.lua`."""
        return {
            "process": self._me,
            "number": receipt,
            "receipts": f"{self._me}:{receipt // _BLOCK}",
            "receipt": receipt % _BLOCK,
            "given_up": self._given_up[shard],
        }

    def look_for(self, receipts: Mapping[int, Collection[int]]) -> dict[int, Held]:
        """By shard. One that does not answer is left out."""
        blocks = {shard: sorted({each // _BLOCK for each in its}) for shard, its in receipts.items() if its}
        calls = [
            scripts.command(shard, "MGET", *[self._layout.prefixes[shard] + key for key in self._keys(its)])
            for shard, its in blocks.items()
        ]
        found = {shard: Held(set(), 0.0) for shard in receipts.keys() - blocks.keys()}
        for shard, reply in zip(blocks, self._link.run(calls), strict=True):
            if isinstance(reply, list):
                bitmaps = dict(zip(blocks[shard], reply[1:], strict=True))
                held = {each for each in receipts[shard] if _is_set(bitmaps[each // _BLOCK], each % _BLOCK)}
                found[shard] = Held(held, float(reply[0] or math.inf))
        return found

    def _keys(self, blocks: list[int]) -> list[str]:
        return ["@born", *(f"@sent:{self._me}:{block}" for block in blocks)]


def _is_set(bitmap: bytes | None, bit: int) -> bool:
    return bitmap is not None and bit // 8 < len(bitmap) and bool(bitmap[bit // 8] & 0x80 >> bit % 8)
