"""One key's copy in the local cache."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from warmer.store.entry import ABSENT, Entry

_OVERHEAD = 600  # bytes for an item, its entry and their places in the dicts
_DEPENDENCY = 250  # for each, with its place in the index by tag

Aliases = dict[Any, "Item"]
"""A handle's own way to items: by the very objects that its callers pass."""


class Item:
    __slots__ = (
        *(
            "aliases",
            "banked",
            "checked_until",
            "copy",
            "credit",
            "entry",
            "found",
            "kind",
            "kinds",
            "known_at",
            "reads",
        ),
        *("size", "stood_at", "subscription", "tags", "text", "total", "touched", "until", "valid_until"),
    )

    def __init__(self, text: str, entry: Entry, copy: Callable[[], Any], size: int, tags: list[str]) -> None:
        self.text = text
        self.entry = entry
        self.copy = copy
        self.size = size
        self.tags = tags
        self.found = not entry.flags & ABSENT
        self.until = 0.0  # served without further thought before this monotonic time
        self.valid_until = 0.0  # the same, for as long as the subscription is alive
        self.checked_until = 0.0  # need not be checked against Redis before this
        self.known_at = 0.0  # when it was last known to be current, whatever the subscription says
        self.stood_at = 0.0  # when the primary is last known to have had it, for a load that reads it
        self.subscription = -1  # the one under which Redis vouched for it
        self.aliases: tuple[tuple[Aliases, Hashable], ...] = ()
        self.touched: deque[Item]  # its cache's
        self.kinds: tuple[type, ...] = ()  # of the aliases, because True == 1
        self.kind: type | None = None  # the latest of those, which is quicker to test
        self.reads = 0  # since it was last put in `touched`
        self.banked = 0
        self.total = 0
        self.credit = 0

    def count_read(self) -> None:
        """The handles do the same inline."""
        reads = self.reads
        self.reads = reads + 1
        if not reads:
            self.touched.append(self)

    def disarm(self) -> None:
        self.until = self.valid_until = self.checked_until = 0.0

    @property
    def weight(self) -> int:
        entry, weight = self.entry, self.size + len(self.text) + _OVERHEAD
        weight += _DEPENDENCY * len(entry.dependencies)
        while entry.staged:
            weight += len(entry.payload)
            entry = entry.staged
        return weight + len(entry.payload)
