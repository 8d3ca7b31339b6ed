"""Receipts, which show whether Redis has a write.

A process numbers its invalidations, and each sets its own bit in Redis as it takes effect. So a promoted
replica or a reloaded snapshot lacks the bit exactly when it lacks the write, and a call that timed out has
it if it got through after all.
"""

import itertools
from collections.abc import Iterable

from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.layout import Layout

_BLOCK = 16384  # bits in one Redis key


class Receipts:
    def __init__(self, link: Link, layout: Layout, me: str) -> None:
        self._link = link
        self._layout = layout
        self._me = me
        self.issue = itertools.count(1).__next__

    def place(self, receipt: int) -> tuple[str, int]:
        """The key within a shard, and the bit in it, as a script takes them."""
        return f"@sent:{self._me}:{receipt // _BLOCK}", receipt % _BLOCK

    def held(self, shard: int, receipts: Iterable[int]) -> set[int] | None:
        """Those that the shard's primary has. None if it does not answer."""
        blocks: dict[int, list[int]] = {}
        for receipt in receipts:
            blocks.setdefault(receipt // _BLOCK, []).append(receipt)
        if not blocks:
            return set()
        keys = [self._layout.prefixes[shard] + self.place(each[0])[0] for each in blocks.values()]
        (reply,) = self._link.run([scripts.command(shard, "MGET", *keys)])
        if not isinstance(reply, list):
            return None
        bitmaps = [(bits or b"").ljust(_BLOCK // 8, b"\0") for bits in reply]
        return {
            receipt
            for bits, block in zip(bitmaps, blocks.values(), strict=True)
            for receipt in block
            if bits[receipt % _BLOCK // 8] & 0x80 >> receipt % 8
        }
