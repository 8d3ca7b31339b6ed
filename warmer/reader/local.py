"""The in-process cache.

A hit takes no lock and moves nothing: it finds an item under the very object that the caller passed,
compares one deadline with the clock, and counts. Everything else (expiry, the refresh margin, a change
elsewhere, a lost subscription) works by lowering that deadline, which sends the next read the long way.

A fill must not bring back a value that was invalidated while it was being fetched:

    GET returns v1 ... the invalidation's message arrives, and finds nothing to drop ... v1 is put

So a reader takes a ticket before it asks Redis, each drop leaves a mark, and `put` refuses a ticket that
is older than a mark.
"""

import threading
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from warmer.config import LocalSettings
from warmer.store.entry import ABSENT, Entry

CUTOVER_GUARD = 0.001
"""Reads this near a cutover wait until it is surely past, since no two clocks agree exactly."""

_OVERHEAD = 600  # bytes for an item, its entry and their places in the dicts
_MOST_MARKS = 8192
_MOST_ALIASES = 4
_MOST_CREDIT = 3
_TAG = "\0"  # sets a tag's mark apart from a key's


class Item:
    __slots__ = (
        *("aliases", "banked", "checked_until", "copy", "credit", "entry", "found", "kinds", "reads"),
        *("session", "size", "tags", "text", "total", "until"),
    )

    def __init__(self, text: str, entry: Entry, copy: Callable[[], Any], size: int, tags: list[str]) -> None:
        self.text = text
        self.entry = entry
        self.copy = copy
        self.size = size
        self.tags = tags
        self.found = not entry.flags & ABSENT
        self.until = 0.0  # served without further thought before this monotonic time
        self.checked_until = 0.0  # need not be checked against Redis before this
        self.session = -1
        self.aliases: tuple[Hashable, ...] = ()
        self.kinds: tuple[type, ...] = ()  # of the aliases, because True == 1
        self.reads = 0  # since it was last put in `touched`
        self.banked = 0
        self.total = 0
        self.credit = 0

    @property
    def weight(self) -> int:
        entry, weight = self.entry, self.size + len(self.text) + _OVERHEAD
        while entry.staged:
            weight += len(entry.payload)
            entry = entry.staged
        return weight + len(entry.payload)


class LocalCache:
    """Evicts by CLOCK: a key that was read since its last turn gets up to three more."""

    def __init__(self, settings: LocalSettings | None) -> None:
        self.settings = settings
        self.fast: dict[Any, Item] = {}
        self.touched: deque[Item] = deque()
        self.ticket = 0
        self.reset()

    def reset(self) -> None:
        """Forget everything, locks included. Handles keep their references to `fast` and `touched`."""
        self.fast.clear()
        self.touched.clear()
        self._lock = threading.Lock()
        self.items: dict[str, Item] = {}
        self._rings: dict[bool, OrderedDict[str, None]] = {True: OrderedDict(), False: OrderedDict()}
        self._by_tag: dict[str, set[str]] = {}
        self._marks: dict[str, int] = {}
        self._refuse_all_tickets()
        self.memory = 0
        self.subscribed = False
        self._session = 0
        self._vouched_from = 0

    def count(self, item: Item) -> None:
        """Count a hit. The handles' `get` does the same inline."""
        reads = item.reads
        item.reads = reads + 1
        if not reads:
            self.touched.append(item)

    def trusts(self, item: Item) -> bool:
        """Whether this process would have heard of any invalidation since the item was put."""
        return self.subscribed and item.session >= self._vouched_from

    def put(
        self, item: Item, ticket: int, offset: float, hold: float, confirmed: bool, trusted: bool = True
    ) -> None:
        """Serve `item` for up to `hold` seconds. `offset` turns monotonic time into Redis's.

        A copy that Redis `confirmed` is only as good as the subscription that would tell of its change.
        """
        assert self.settings
        text, entry = item.text, item.entry
        with self._lock:
            marks = self._marks
            if ticket < self._floor or marks.get(text, 0) > ticket:
                return
            if item.tags and any(marks.get(_TAG + tag, 0) > ticket for tag in item.tags):
                return
            old = self.items.get(text)
            if old and old.until and old.entry.as_of > entry.as_of and self.trusts(old):
                return  # a slower fetch of an older value
            if self.subscribed or not confirmed:
                item.checked_until = time.monotonic() + min(hold, self.settings.ttl)
                item.until = min(item.checked_until, entry.expires_at - offset - CUTOVER_GUARD)
            if trusted:
                item.session = (
                    self._session if confirmed or not old or old.entry is not entry else old.session
                )
            self._replace(old, item)

    def alias(self, text: str, alias: Hashable) -> None:
        """Let `fast` find the key under this object too."""
        with self._lock:
            item = self.items.get(text)
            if item and alias not in self.fast and len(item.aliases) < _MOST_ALIASES:
                item.aliases += (alias,)
                item.kinds += (alias.__class__,)
                self.fast[alias] = item

    def drop(self, texts: Iterable[str]) -> None:
        with self._lock:
            for item in self._mark(texts):
                self._remove(item)

    def recheck(self, texts: Iterable[str]) -> None:
        """Redis has other values for these keys. The copies stay, in case Redis goes away."""
        with self._lock:
            for item in self._mark(texts):
                item.until = item.checked_until = 0.0

    def soften(self, texts: Iterable[str], now: float) -> None:
        with self._lock:
            for item in self._mark(texts):
                entry = item.entry.softened(now)
                if entry and entry.as_of == item.entry.as_of:
                    softened = Item(item.text, entry, item.copy, item.size, item.tags)
                    softened.session = item.session
                    self._replace(item, softened)
                else:
                    self._remove(item)

    def drop_tags(self, tags: list[str]) -> None:
        with self._lock:
            self._mark([_TAG + tag for tag in tags])
            for text in {text for tag in tags for text in self._by_tag.get(tag, ())}:
                self._remove(self.items[text])

    def drop_all(self) -> None:
        with self._lock:
            self._refuse_all_tickets()
            self.fast.clear()
            self.items, self._by_tag = {}, {}
            self._rings = {True: OrderedDict(), False: OrderedDict()}
            self.memory = 0

    def recheck_all(self) -> None:
        with self._lock:
            self._disarm()

    def subscription_changed(self, subscribed: bool, missed_nothing: bool = False) -> None:
        with self._lock:
            self._refuse_all_tickets()
            self._disarm()
            self.subscribed = subscribed
            self._session += 1
            if subscribed and not missed_nothing:
                self._vouched_from = self._session

    def collect(self) -> tuple[int, Counter[str]]:
        """Hits since the last call: in all, and by key, absent keys left out."""
        hits, by_key = 0, Counter[str]()
        with self._lock:
            for _ in range(len(self.touched)):
                item = self.touched.popleft()
                self._bank(item)
                reads, item.banked = item.banked, 0
                hits += reads
                if reads and item.found:
                    by_key[item.text] += reads
        return hits, by_key

    def popular(self) -> dict[str, int]:
        """Reads of each copy over its life, to tell a Redis that has lost its counts."""
        with self._lock:
            return {text: item.total + 1 for text, item in self.items.items() if item.total and item.found}

    def _bank(self, item: Item) -> None:
        reads, item.reads = item.reads, 0
        item.banked += reads
        item.total += reads
        item.credit = min(item.credit + reads, _MOST_CREDIT)

    def _disarm(self) -> None:
        for item in self.items.values():
            item.until = item.checked_until = 0.0

    def _refuse_all_tickets(self) -> None:
        self.ticket += 1
        self._floor = self.ticket
        self._marks.clear()

    def _mark(self, texts: Iterable[str]) -> list[Item]:
        if len(self._marks) > _MOST_MARKS:
            self._refuse_all_tickets()
        self.ticket += 1
        marked = dict.fromkeys(texts, self.ticket)
        self._marks.update(marked)
        return [self.items[text] for text in marked if text in self.items]

    def _replace(self, old: Item | None, item: Item) -> None:
        assert self.settings
        weight = item.weight
        if old:
            self._bank(old)
            item.aliases, item.kinds, item.total = old.aliases, old.kinds, old.total
            item.credit = min(old.credit + 1, _MOST_CREDIT)
            self._remove(old)
        if weight > self.settings.memory:
            return
        # Absences have a small ring of their own, so that a flood of them evicts only each other.
        while not item.found and len(self._rings[False]) >= max(1, self.settings.size // 10):
            self._evict(self._rings[False])
        while len(self.items) >= self.settings.size or self.memory + weight > self.settings.memory:
            self._evict(self._rings[True] or self._rings[False])
        self.items[item.text] = item
        self._rings[item.found][item.text] = None
        self.memory += weight
        for tag in item.tags:
            self._by_tag.setdefault(tag, set()).add(item.text)
        for alias in item.aliases:
            self.fast[alias] = item

    def _evict(self, ring: OrderedDict[str, None]) -> None:
        # Bounded, because other threads may keep reading while the hand goes round.
        for _ in range(min(len(ring) * _MOST_CREDIT, 1000)):
            item = self.items[next(iter(ring))]
            if item.reads:
                self._bank(item)
            if not item.credit:
                break
            item.credit -= 1
            ring.move_to_end(item.text)
        self._remove(self.items[next(iter(ring))])

    def _remove(self, item: Item) -> None:
        item.until = item.checked_until = 0.0
        del self.items[item.text], self._rings[item.found][item.text]
        self.memory -= item.weight
        for alias in item.aliases:
            self.fast.pop(alias, None)
        for tag in set(item.tags):
            self._by_tag[tag].discard(item.text)
            if not self._by_tag[tag]:
                del self._by_tag[tag]
