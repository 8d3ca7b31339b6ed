"""The in-process cache.

A hit takes no lock and moves nothing: it finds an item under the very object that the caller passed,
compares one deadline with the clock, and counts. Everything else (expiry, the refresh margin, a change
elsewhere, a lost subscription) works by lowering that deadline, which sends the next read the long way.
The deadline is never past the subscription's last proof of life, so it holds even if no thread can run.
"""

import threading
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection, Hashable, Iterable

from warmer.config import LocalSettings
from warmer.policy.dependencies import CACHED
from warmer.policy.grace import Mark
from warmer.reader.item import Aliases, Item
from warmer.reader.news import News
from warmer.store.changes import PROOF_LASTS
from warmer.store.sample import ABSENT, Use

CUTOVER_GUARD = 0.001
"""Reads this near a cutover wait until it is surely past, since no two clocks agree exactly."""

_MOST_ALIASES = 6
_MOST_CREDIT = 3
_TAG = "\0"  # sets a tag's news apart from a key's


class LocalCache:
    """Evicts by CLOCK: a key that was read since its last turn gets up to three more."""

    def __init__(self, settings: LocalSettings | None) -> None:
        self.settings = settings
        self.items: dict[str, Item] = {}
        self.touched: deque[Item] = deque()
        self.memory = 0
        self.subscribed = False
        self.alive_until = 0.0  # of the subscription
        self._lock = threading.Lock()
        self._aliases: dict[int, Aliases] = {}
        self._rings: dict[bool, OrderedDict[str, None]] = {True: OrderedDict(), False: OrderedDict()}
        self._by_tag: dict[str, set[str]] = {}
        self._news = News()
        self._gentle_news = News()  # of invalidations with `within`
        self._resubscribed_at = 0.0
        self._subscription = self._vouched_from = 0
        self._last_lost = (
            0,
            0,
            0.0,
        )  # the subscriptions that vouched until the latest loss, and its `alive_until`
        self._retired = False

    def retire(self) -> None:
        """Send every handle the long way for good. It takes no lock, which a fork may have left held."""
        self._retired = True
        for aliases in list(self._aliases.values()):
            aliases.clear()

    def changed_since(self, instant: float, text: str, tags: list[str]) -> bool:
        """Whether this process has heard of a change to a key since a monotonic instant, `within` aside."""
        return self._news.since(instant, _names(text, tags))

    def trusts(self, item: Item) -> bool:
        """Whether this process would have heard of any invalidation since the item was put."""
        alive = self.subscribed and time.monotonic() < self.alive_until
        return alive and item.subscription >= self._vouched_from

    def stood_until(self, item: Item, found_at: float) -> float:
        """Up to when a copy is known not to have been invalidated: the news may be on its way."""
        return max(item.stood_at, found_at - PROOF_LASTS) if self.trusts(item) else item.stood_at

    def spans_a_gap(self, item: Item) -> bool:
        """Whether the subscription was lost since it was put. Redis may have been emptied of the news."""
        return item.subscription != self._subscription

    def vouched_until(self, item: Item) -> float:
        """Up to when it could be served without asking Redis."""
        first, last, lost_at = self._last_lost
        if self.subscribed and item.subscription >= self._vouched_from:
            return max(item.known_at + PROOF_LASTS, self.alive_until)
        return max(item.known_at + PROOF_LASTS, lost_at if first <= item.subscription <= last else 0.0)

    def renew(self, item: Item) -> float:
        """Let an item's deadline follow the subscription's. Returns it."""
        with self._lock:
            self._arm(item)
        return item.until

    def put(
        self,
        item: Item,
        asked_at: float,
        offset: float,
        hold: float,
        confirmed: bool,
        trusted: bool = True,
        inputs_changed: Callable[[], bool] | None = None,
    ) -> None:
        """Serve `item` for up to `hold` seconds. `offset` turns monotonic time into Redis's.

        A copy that Redis `confirmed` is only as good as the subscription that would tell of its change.
        """
        assert self.settings
        text, entry = item.text, item.entry
        with self._lock:
            if asked_at <= self._resubscribed_at or self.changed_since(asked_at, text, item.tags):
                return
            if self._gentle_news.since(asked_at, _names(text, item.tags)):
                return
            if inputs_changed and inputs_changed():
                return
            old = self.items.get(text)
            if old and old.until and old.entry.as_of > entry.as_of and self.trusts(old):
                return  # a slower fetch of an older value
            if self.subscribed or not confirmed:
                item.checked_until = time.monotonic() + min(hold, self.settings.ttl)
                item.valid_until = min(item.checked_until, entry.expires_at - offset - CUTOVER_GUARD)
                self._arm(item)
            item.known_at = (
                asked_at if confirmed or not old or old.entry.as_of != entry.as_of else old.known_at
            )
            if trusted:
                item.subscription = (
                    self._subscription if confirmed or not old or old.entry is not entry else old.subscription
                )
            self._replace(old, item)

    def alias(self, text: str, aliases: Aliases, alias: Hashable) -> None:
        """Let a handle find the key under this object."""
        with self._lock:
            item = self.items.get(text)
            if item and alias not in aliases and len(item.aliases) < _MOST_ALIASES and not self._retired:
                item.aliases += ((aliases, alias),)
                item.kind = alias.__class__
                item.kinds += (item.kind,)
                self._aliases[id(aliases)] = aliases
                aliases[alias] = item

    def drop(self, texts: Collection[str] = (), tags: Collection[str] = ()) -> None:
        with self._lock:
            for item in self._reached(self._news, texts, tags):
                self._remove(item)

    def recheck(self, texts: Collection[str] = (), tags: Collection[str] = ()) -> None:
        """Redis has other values for these keys. The copies stay, in case Redis goes away."""
        with self._lock:
            for item in self._reached(self._news, texts, tags):
                item.disarm()

    def mark(
        self, mark: Mark, revalidate: float, texts: Collection[str] | None = (), tags: Collection[str] = ()
    ) -> None:
        """After a gentle invalidation. `texts` is None for all."""
        news = self._news if mark.deadline is None else self._gentle_news
        with self._lock:
            if texts is None:
                news.note_all()
            for item in list(self.items.values()) if texts is None else self._reached(news, texts, tags):
                if item.entry.staged and item.entry.staged.as_of <= mark.at:
                    self._remove(item)
                elif (entry := item.entry.marked(mark, revalidate)._replace(staged=None)) != item.entry:
                    marked = Item(item.text, entry, item.copy, item.size, item.tags)
                    marked.subscription, marked.known_at = item.subscription, item.known_at
                    marked.stood_at = item.stood_at
                    self._replace(item, marked)

    def drop_all(self) -> None:
        with self._lock:
            self._news.note_all()
            for aliases in self._aliases.values():
                aliases.clear()
            self.items, self._by_tag = {}, {}
            self._rings = {True: OrderedDict(), False: OrderedDict()}
            self.memory = 0

    def recheck_all(self) -> None:
        with self._lock:
            self._disarm()

    def subscription_changed(self, subscribed: bool, missed_nothing: bool = False) -> None:
        with self._lock:
            self._resubscribed_at = time.monotonic()
            self._disarm()
            if self.subscribed:
                self._last_lost = self._vouched_from, self._subscription, self.alive_until
            self.subscribed = subscribed
            self._subscription += 1
            if subscribed and not missed_nothing:
                self._vouched_from = self._subscription

    def collect(self) -> tuple[int, Counter[Use]]:
        """Hits since the last call: in all, and by value."""
        hits, uses = 0, Counter[Use]()
        with self._lock:
            for _ in range(len(self.touched)):
                item = self.touched.popleft()
                self._arm(item)
                self._bank(item)
                reads, item.banked = item.banked, 0
                hits += reads
                if reads:
                    use = item.text, item.entry.as_of, item.entry.flags & ABSENT
                    uses[use] = uses.get(use, 0) + reads
        return hits, uses

    def popular(self) -> dict[str, int]:
        """Reads of each copy over its life, to tell a Redis that has lost its counts."""
        with self._lock:
            return {text: item.total + 1 for text, item in self.items.items() if item.total and item.found}

    def _arm(self, item: Item) -> None:
        item.until = min(item.valid_until, self.alive_until) if self.subscribed else item.valid_until

    def _bank(self, item: Item) -> None:
        reads, item.reads = item.reads, 0
        item.banked += reads
        item.total += reads
        item.credit = min(item.credit + reads, _MOST_CREDIT)

    def _disarm(self) -> None:
        for item in self.items.values():
            item.disarm()

    def _reached(self, news: News, texts: Collection[str], tags: Collection[str]) -> list[Item]:
        news.note([*texts, *[_TAG + tag for tag in tags if not tag.startswith(CACHED)]])
        reached = {*texts, *(text for tag in tags for text in self._by_tag.get(tag, ()))}
        return [self.items[text] for text in reached if text in self.items]

    def _replace(self, old: Item | None, item: Item) -> None:
        assert self.settings
        weight, item.touched = item.weight, self.touched
        if old:
            self._bank(old)
            item.aliases, item.kind, item.kinds, item.total = old.aliases, old.kind, old.kinds, old.total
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
        for aliases, alias in () if self._retired else item.aliases:
            aliases[alias] = item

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
        item.disarm()
        del self.items[item.text], self._rings[item.found][item.text]
        self.memory -= item.weight
        for aliases, alias in item.aliases:
            aliases.pop(alias, None)
        for tag in set(item.tags):
            self._by_tag[tag].discard(item.text)
            if not self._by_tag[tag]:
                del self._by_tag[tag]


def _names(text: str, tags: list[str]) -> Iterable[str]:
    return [text, *[_TAG + tag for tag in tags]] if tags else (text,)
