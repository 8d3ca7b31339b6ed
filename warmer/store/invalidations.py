"""Invalidations, which must reach Redis in the end.

Those that Redis does not take wait in a bounded queue, and until they are through, this process does
not believe Redis about their keys. Those that it did take are remembered for a while, because a promoted
replica or a reloaded snapshot may not have seen them. Only one whose receipt Redis lacks is sent again.
"""

import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from warmer.config import Schedule
from warmer.policy.dependencies import ANY_TAG, CACHED, EVERY_TAG, Dependency
from warmer.policy.grace import Grace
from warmer.store import published
from warmer.store.clock import Clock
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.connection.scripts import Command
from warmer.store.layout import PAGE, Layout, pages
from warmer.store.receipts import Receipts
from warmer.store.shards import Shards

log = logging.getLogger("warmer")

MOST_QUEUED = 100_000
"""For a cache's keys, and for tags, in each shard. Past this, whole caches are invalidated instead."""

_REMEMBER = 30.0


class Sort(NamedTuple):
    """Invalidations that can travel together. Their names are keys of `cache`, caches, or tags."""

    of: Literal["keys", "caches", "tags"]
    cache: str = ""
    grace: Grace | None = None


class Sent(NamedTuple):
    receipt: int
    at: float
    again: bool = False


class Page(NamedTuple):
    shard: int
    names: list[str]
    receipt: int


class Invalidations:
    def __init__(self, link: Link, layout: Layout, clock: Clock, me: str) -> None:
        self._link = link
        self._layout = layout
        self._clock = clock
        self._me = me
        self._receipts = Receipts(link, layout, me)
        self._remember = 0  # milliseconds for which the origins that lag need to know of a dropped generation
        self._lock = threading.Lock()
        self._replaying = threading.Lock()
        self._caches: dict[str, Shards] = {}
        self._graces: dict[Grace | None, float] = {None: math.inf}  # when each was last used
        self._recent: list[OrderedDict[tuple[Sort, str], Sent]] = [OrderedDict() for _ in layout.shards]
        self._taken: list[list[int]] = [[] for _ in layout.shards]  # receipts that `check` is to look for
        self._doubts: dict[int, object] = {}  # shards that may lack recent invalidations
        # By shard, so that a dead one does not make the others hear of a clear again and again.
        # Each name has its receipt, which also tells a replayed invalidation from a newer one.
        self.queued: dict[tuple[int, Sort], dict[str, int]] = {}

    @property
    def unsettled(self) -> bool:
        return bool(self._doubts or self.queued)

    def register(self, shards: Shards) -> None:
        self._caches[shards.cache.name] = shards

    def allow_for(self, schedule: Schedule) -> None:
        lags = [each.lag + each.timeout for each in schedule.origins.values() if each.lag]
        self._remember = max(self._remember, math.ceil(max(lags, default=0.0) * 1000))

    def pending(self, cache: str, text: str) -> bool:
        """Whether Redis may still hold a value of this key that this process has invalidated."""
        if not self.unsettled:
            return False
        shard = self._layout.shard(cache, text)
        return (shard in self._doubts and self.wrote_lately(cache, [text])) or any(
            name in self.queued.get((shard, sort), ()) for sort, name in self._reaching(cache, text)
        )

    def unsent(self, dependencies: Iterable[Dependency]) -> "set[Dependency]":
        """Those that this process has invalidated without Redis knowing."""
        if not self.queued:
            return set()
        return {each for each in dependencies if self._is_queued(each.shard, each.tag)}

    def wrote_lately(self, cache: str, texts: Iterable[str]) -> bool:
        """Whether a replica may still be behind this process's own writes to these keys."""
        return any(self._recent) and any(
            each in self._recent[self._layout.shard(cache, text)]
            for text in texts
            for each in self._reaching(cache, text)
        )

    def send(self, sort: Sort, names: list[str]) -> bool:
        """True once Redis has it; False if it is queued."""
        whole = True
        for group in pages(self._pages(sort, names), 32):
            replies = self._link.run([self._command(sort, page) for page in group])
            for page, reply in zip(group, replies, strict=True):
                if not (taken := self._ended(sort, page, reply)):
                    self._queue(sort, page)
                whole &= taken and self._swept(reply)
        return whole

    def queue(self, sort: Sort, names: list[str]) -> None:
        """Leave it to the next `replay`."""
        for page in self._pages(sort, names):
            self._queue(sort, page)

    def set(self, cache: str, text: str, send: Callable[[dict[str, Any]], Any]) -> bool:
        """`send` takes the receipt's terms, and gives the script's reply. Returns whether it was stored."""
        sort = Sort("keys", cache)
        if self._doubts or self.pending(cache, text):
            self.replay(patient=True)
        if not self.pending(cache, text):  # or that invalidation would arrive later, and drop the value
            page = self._note(sort, self._layout.shard(cache, text), [text])
            if self._ended(sort, page, reply := send(self._receipts.terms(page.shard, page.receipt))):
                return self._swept(reply) and bool(reply[0])
        # Under a new receipt, since a value that got through after all may have replaced a newer one.
        self.queue(sort, [text])
        return False

    def doubt(self, shards: Iterable[int]) -> None:
        """Until the next `replay`, these shards are not believed about recent invalidations."""
        with self._lock:
            self._doubts.update({shard: object() for shard in shards if self._recent[shard]})

    def replay(self, patient: bool = False) -> None:
        """Send what Redis turns out to lack. If `patient`, wait a while for a replay in another thread."""
        patience = self._link.timeout * 3 if patient else 0.0
        if not self.unsettled or not self._replaying.acquire(timeout=patience):
            return
        try:
            for shard, doubt in list(self._doubts.items()):
                if self._link.reading_server(shard, replica_ok=False) and self._queue_lost(shard):
                    with self._lock:
                        if self._doubts.get(shard) is doubt:
                            del self._doubts[shard]
            for shard, sort in list(self.queued):
                if self._link.reading_server(shard, replica_ok=False):
                    self._replay(shard, sort)
        finally:
            self._replaying.release()

    def check(self) -> None:
        """Call while Redis answers. Finds a loss that no failed call gave away, and forgets old writes."""
        asked = {shard: taken[:] for shard, taken in enumerate(self._taken) if shard not in self._doubts}
        for shard, (held, _) in self._receipts.look_for(asked).items():
            if not held.issuperset(asked[shard]) and not self._queue_lost(shard, unnoticed=True):
                continue
            with self._lock:
                recent = self._recent[shard]
                while recent and next(iter(recent.values())).at < time.monotonic() - _REMEMBER:
                    recent.popitem(last=False)
                # What a server loses is its latest writes, so the last receipt stands for the earlier ones.
                self._taken[shard][: len(asked[shard])] = [max(held)] if held and recent else []
        with self._lock:
            if not self.unsettled:
                self._graces = {g: at for g, at in self._graces.items() if at > time.monotonic() - _REMEMBER}
        self.replay()

    def _reaching(self, cache: str, text: str) -> list[tuple[Sort, str]]:
        """Every invalidation that would reach a key."""
        reaching, tags = [], self._caches[cache].tags(text)
        for grace in list(self._graces):
            reaching += [(Sort("keys", cache, grace), text), (Sort("caches", "", grace), cache)]
            reaching += [(Sort("tags", "", grace), tag) for tag in tags]
        return reaching

    def _is_queued(self, shard: int, tag: str) -> bool:
        if tag.startswith(CACHED):
            cache, colon, name = tag[1:].partition(":")
            sort, name = (("keys", cache), name) if colon else (("caches", ""), cache)
        else:
            sort, name = ("tags", ""), "" if tag == EVERY_TAG else tag
        return any(
            at == shard and each[:2] == sort and (name in names or not name)
            for (at, each), names in list(self.queued.items())
        )

    def _pages(self, sort: Sort, names: list[str]) -> list[Page]:
        if sort.cache:
            return [self._note(sort, *each) for each in self._caches[sort.cache].split(names)]
        return [self._note(sort, shard, page) for page in pages(names) for shard in self._layout.shards]

    def _command(self, sort: Sort, page: Page) -> Command:
        receipt = self._receipts.terms(page.shard, page.receipt)
        gently = {"grace": [term for term in sort.grace if term is not None]} if sort.grace else {}
        if sort.cache:
            return self._caches[sort.cache].invalidation(page.shard, page.names, receipt, **gently)
        terms = {"remember": self._remember, "channel": self._layout.channel, "sender": self._me, **gently}
        key = self._layout.prefixes[page.shard] + "@voided"
        terms |= {sort.of: page.names, **receipt}
        return scripts.evaluate("drop_generations", page.shard, key, terms)

    def _note(self, sort: Sort, shard: int, names: list[str], again: bool = False) -> Page:
        """Before it is sent, so that a failover during the call still finds it."""
        recent = self._recent[shard]
        with self._lock:
            sent = Sent(self._receipts.issue(), time.monotonic(), again)
            if sort.grace:
                self._graces[sort.grace] = sent.at
            for name in names:
                recent[sort, name] = sent
                recent.move_to_end((sort, name))
            while len(recent) > MOST_QUEUED // len(self._recent):
                recent.popitem(last=False)
        return Page(shard, names, sent.receipt)

    def _swept(self, reply: list[Any]) -> bool:
        """Whether the published keys that an invalidation has reached could be ended."""
        return published.sweep(self._link, self._layout, reply[1])

    def _ended(self, sort: Sort, page: Page, reply: Any) -> bool:
        """Whether Redis has taken it."""
        if not isinstance(reply, list):
            with self._lock:
                self._receipts.give_up(page.shard, page.receipt)
            return False
        self._taken[page.shard].append(page.receipt)
        self._unqueue(page.shard, sort, dict.fromkeys(page.names, page.receipt) if self.queued else {})
        return True

    def _queue_lost(self, shard: int, unnoticed: bool = False) -> bool:
        """False if the shard did not answer. The loss was `unnoticed` if no connection broke."""
        with self._lock:
            recent = list(self._recent[shard].items())
        if not (found := self._receipts.look_for({shard: {sent.receipt for _, sent in recent}})):
            return False
        held, data_since = found[shard]
        with self._lock:
            for (sort, name), sent in recent:
                # Then only once, since a Redis that is short of memory may evict every receipt.
                if sent.receipt in held or (unnoticed and sent.again):
                    continue
                # An emptied Redis has nothing to drop, and local copies are what spares the origin now.
                if sent.at + self._clock.offset >= data_since or not (unnoticed or sort.of == "caches"):
                    self.queued.setdefault((shard, sort), {}).setdefault(name, sent.receipt)
                elif self._recent[shard].get((sort, name)) is sent:
                    del self._recent[shard][sort, name]
        return True

    def _replay(self, shard: int, sort: Sort) -> None:
        with self._lock:
            batch = dict(self.queued.get((shard, sort), {}))
        if not (found := self._receipts.look_for({shard: set(batch.values())})):
            return
        held = found[shard].receipts
        self._unqueue(shard, sort, {name: receipt for name, receipt in batch.items() if receipt in held})
        size = self._caches[sort.cache].page_size if sort.cache else PAGE
        for names in pages([name for name, receipt in batch.items() if receipt not in held], size):
            page = self._note(sort, shard, names, again=True)
            if not self._ended(sort, page, reply := self._link.run([self._command(sort, page)])[0]):
                return
            self._swept(reply)

    def _unqueue(self, shard: int, sort: Sort, taken: dict[str, int]) -> None:
        """Redis has these names' receipts, which make earlier ones needless."""
        with self._lock:
            queued = self.queued.get((shard, sort), {})
            for name, receipt in taken.items():
                if queued.get(name, math.inf) <= receipt:
                    del queued[name]
            if not queued:
                self.queued.pop((shard, sort), None)

    def _queue(self, sort: Sort, page: Page) -> None:
        shard = page.shard
        wider = {"keys": (Sort("caches", "", sort.grace), sort.cache), "tags": (sort, ANY_TAG)}.get(sort.of)
        with self._lock:
            queued = self.queued.setdefault((shard, sort), {})
            queued.update({name: max(page.receipt, queued.get(name, 0)) for name in page.names})
            if not wider or len(queued) <= MOST_QUEUED:
                return
            # The wider one first: `pending` takes no lock.
            receipt = self._receipts.issue()
            self.queued.setdefault((shard, wider[0]), {})[wider[1]] = receipt
            if sort.cache:
                del self.queued[shard, sort]
            else:
                self.queued[shard, sort] = {ANY_TAG: receipt}
        log.warning(
            "Too many invalidations are waiting for Redis, so all of %s will be invalidated",
            sort.cache or "the caches with tags",
            extra={"event": "invalidations_overflowed", "cache": sort.cache},
        )
