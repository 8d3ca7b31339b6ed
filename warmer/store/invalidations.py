"""Invalidations, which must reach Redis in the end.

Those that Redis does not take wait in a bounded queue, and until they are through, this process does
not believe Redis about their keys. Those that it did take are remembered for a while and queued again
when the server changes, because a promoted replica or a reloaded snapshot may not have seen them.
"""

import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from typing import Literal, NamedTuple

from warmer.config import Schedule
from warmer.errors import RedisUnavailable
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.entry import ANY_TAG
from warmer.store.layout import Layout, pages
from warmer.store.shards import Shards

log = logging.getLogger("warmer")

MOST_QUEUED = 10_000
"""For a cache's keys, and for tags, in each shard. Past this, whole caches are invalidated instead."""

_REMEMBER = 30.0


class Sort(NamedTuple):
    """Invalidations that can travel together. Their names are keys of `cache`, caches, or tags."""

    of: Literal["keys", "soft keys", "caches", "tags"]
    cache: str = ""


_CACHES, _TAGS = Sort("caches"), Sort("tags")


class Invalidations:
    def __init__(self, link: Link, layout: Layout, me: str) -> None:
        self._link = link
        self._layout = layout
        self._me = me
        self._remember = 0  # milliseconds for which the origins that lag need to know of a dropped generation
        self._lock = threading.Lock()
        self._replaying = threading.Lock()
        self._caches: dict[str, Shards] = {}
        self._recent: OrderedDict[tuple[Sort, str], float] = OrderedDict()
        self._turn = 0
        # By shard, so that a dead one does not make the others hear of a clear again and again.
        # Each name has its turn, which tells a replayed invalidation from a newer one.
        self.queued: dict[tuple[int, Sort], dict[str, int]] = {}

    def register(self, shards: Shards) -> None:
        self._caches[shards.cache.name] = shards

    def allow_for(self, schedule: Schedule) -> None:
        lags = [each.lag + each.timeout for each in schedule.origins.values() if each.lag]
        self._remember = max(self._remember, math.ceil(max(lags, default=0.0) * 1000))

    def pending(self, cache: str, text: str) -> bool:
        """Whether Redis may still hold a value of this key that this process has invalidated."""
        if not self.queued:
            return False
        shard = self._layout.shard(cache, text)
        return any(name in self.queued.get((shard, sort), ()) for sort, name in self._reaching(cache, text))

    def wrote_lately(self, cache: str, texts: Iterable[str]) -> bool:
        """Whether a replica may still be behind this process's own writes to these keys."""
        recent = self._recent
        return bool(recent) and any(each in recent for text in texts for each in self._reaching(cache, text))

    def keys(self, cache: str, texts: Iterable[str], soft: bool = False) -> bool:
        return self._send(Sort("soft keys" if soft else "keys", cache), list(texts))

    def clear(self, cache: str) -> bool:
        return self._send(_CACHES, [cache])

    def tags(self, tags: Iterable[str]) -> bool:
        return self._send(_TAGS, list(tags))

    def set(self, cache: str, text: str, send: Callable[[], bool | None]) -> bool:
        """`send` says whether the value was stored or the key only dropped; None if Redis did not answer."""
        self.replay()
        sort = Sort("keys", cache)
        self._note(sort, [text])
        stored = send()
        if stored is None:
            self._queue(self._layout.shard(cache, text), sort, [text])
        return bool(stored)

    def doubt(self, shards: Collection[int]) -> None:
        """Queue the recent invalidations of these shards again."""
        with self._lock:
            recent = list(self._recent)
        for sort, name in recent:
            for shard, names in self._split(sort, [name]):
                if shard in shards:
                    self._queue(shard, sort, names)

    def replay(self) -> None:
        if not self.queued or not self._replaying.acquire(blocking=False):
            return
        try:
            for shard, sort in list(self.queued):
                if self._link.reading_server(shard, replica_ok=False):
                    self._replay(shard, sort)
        finally:
            self._replaying.release()

    def forget_old(self) -> None:
        """Command while Redis answers: by now its replicas have these."""
        with self._lock:
            while self._recent and next(iter(self._recent.values())) < time.monotonic() - _REMEMBER:
                self._recent.popitem(last=False)

    def _reaching(self, cache: str, text: str) -> list[tuple[Sort, str]]:
        """Every invalidation that would reach a key."""
        own = [(Sort("keys", cache), text), (Sort("soft keys", cache), text), (_CACHES, cache)]
        return own + [(_TAGS, tag) for tag in self._caches[cache].tags(text)]

    def _split(self, sort: Sort, names: list[str]) -> list[tuple[int, list[str]]]:
        if sort.cache:
            return self._layout.split(sort.cache, names)
        return [(shard, page) for page in pages(names) for shard in self._layout.shards]

    def _send(self, sort: Sort, names: list[str]) -> bool:
        # Noted before it is sent, so that a failover during the call still finds it.
        self._note(sort, names)
        missed = [each for group in pages(self._split(sort, names), 32) for each in self._write(sort, group)]
        for shard, page in missed:
            self._queue(shard, sort, page)
        return not missed

    def _replay(self, shard: int, sort: Sort) -> None:
        with self._lock:
            batch = dict(self.queued.get((shard, sort), {}))
        for page in pages(list(batch)):
            if self._write(sort, [(shard, page)]):
                return
            self._note(sort, page, renew=False)
            with self._lock:
                queued = self.queued.get((shard, sort), {})
                for name in page:
                    if queued.get(name) == batch[name]:
                        del queued[name]
                if not queued:
                    self.queued.pop((shard, sort), None)

    def _write(self, sort: Sort, split: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
        """Returns the pages that Redis did not take."""
        terms = {"remember": self._remember, "channel": self._layout.channel, "sender": self._me}
        calls = [
            self._caches[sort.cache].invalidation(shard, page, soft=sort.of == "soft keys")
            if sort.cache
            else scripts.evaluate(
                "drop_generations",
                shard,
                self._layout.prefixes[shard] + "@voided",
                {sort.of: page, **terms},
            )
            for shard, page in split
        ]
        replies = zip(split, self._link.run(calls), strict=True)
        return [each for each, reply in replies if isinstance(reply, RedisUnavailable)]

    def _note(self, sort: Sort, names: Iterable[str], renew: bool = True) -> None:
        now = time.monotonic()
        with self._lock:
            for name in names:
                if renew:
                    self._recent.pop((sort, name), None)
                self._recent.setdefault((sort, name), now)
            while len(self._recent) > MOST_QUEUED:
                self._recent.popitem(last=False)

    def _queue(self, shard: int, sort: Sort, names: list[str]) -> None:
        wider = (_CACHES, sort.cache) if sort.cache else (_TAGS, ANY_TAG) if sort == _TAGS else None
        with self._lock:
            self._turn += 1
            if wider and wider[1] in self.queued.get((shard, wider[0]), ()):
                sort, names = wider[0], [wider[1]]
            queued = self.queued.setdefault((shard, sort), {})
            queued.update(dict.fromkeys(names, self._turn))
            if not wider or len(queued) <= MOST_QUEUED:
                return
            # The wider one first: `pending` takes no lock.
            self.queued.setdefault((shard, wider[0]), {})[wider[1]] = self._turn
            if sort.cache:
                del self.queued[shard, sort]
            else:
                self.queued[shard, sort] = {ANY_TAG: self._turn}
        log.warning(
            "Too many invalidations are waiting for Redis, so all of %s will be invalidated",
            sort.cache or "the caches with tags",
            extra={"event": "invalidations_overflowed", "cache": sort.cache},
        )
