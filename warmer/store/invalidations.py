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
from collections.abc import Iterable

from warmer.errors import RedisUnavailable
from warmer.store import scripts
from warmer.store.entries import Entries
from warmer.store.entry import Entry
from warmer.store.layout import Layout, pages
from warmer.store.link import Link

log = logging.getLogger("warmer")

MOST_QUEUED = 10_000
"""Keys for each cache, and tags. Past this, whole caches are invalidated instead."""

_REMEMBER = 30.0
_ALL = "\0"  # in place of a key: the whole cache
_TAGS = "@tags"  # in place of a cache


class Invalidations:
    def __init__(self, link: Link, layout: Layout, me: str) -> None:
        self._link = link
        self._layout = layout
        self._me = me
        self._lock = threading.Lock()
        self._replaying = threading.Lock()
        self._entries: dict[str, Entries] = {}
        self._recent: OrderedDict[tuple[str, str], tuple[float, bool]] = OrderedDict()
        self._tags_written_at = -math.inf
        self._turn = 0
        # cache -> key -> (soft, turn); the turn tells a replayed invalidation from a newer one
        self.queued: dict[str, dict[str, tuple[bool, int]]] = {}
        self._tagged: set[str] = set()
        self.remember = 0.0  # how long lagging origins need to know of a voided guard

    def register(self, cache: str, entries: Entries, tagged: bool) -> None:
        self._entries[cache] = entries
        if tagged:
            self._tagged.add(cache)

    def pending(self, cache: str, text: str) -> bool:
        """Whether Redis may still hold a value of this key that this process has invalidated."""
        queued = self.queued.get(cache, ())
        return text in queued or _ALL in queued or (cache in self._tagged and _TAGS in self.queued)

    def wrote_lately(self, cache: str, texts: Iterable[str]) -> bool:
        """Whether a replica may still be behind this process's own writes to these keys."""
        if cache in self._tagged and time.monotonic() < self._tags_written_at + _REMEMBER:
            return True
        return bool(recent := self._recent) and any((cache, text) in recent for text in (_ALL, *texts))

    def keys(self, cache: str, texts: Iterable[str], soft: bool = False) -> bool:
        return self._send(cache, list(texts), soft)

    def clear(self, cache: str) -> bool:
        return self._send(cache, [_ALL], False)

    def tags(self, tags: Iterable[str]) -> bool:
        return self._send(_TAGS, list(tags), False)

    def set(self, cache: str, text: str, entry: Entry) -> bool:
        self.replay()
        self._note(cache, [text], False)
        stored = self._entries[cache].set(text, entry)
        if stored is None:
            self._queue(cache, [text], False)
        return bool(stored)

    def doubt(self) -> None:
        """Queue the recent invalidations again."""
        with self._lock:
            recent, self._recent = self._recent, OrderedDict()
        for (cache, text), (_, soft) in recent.items():
            self._queue(cache, [text], soft)

    def replay(self) -> None:
        reachable = any(self._link.reading_node(shard, replica_ok=False) for shard in self._layout.shards)
        if not self.queued or not reachable or not self._replaying.acquire(blocking=False):
            return
        try:
            for cache in list(self.queued):
                with self._lock:
                    batch = dict(self.queued[cache])
                for soft in (False, True):
                    texts = [text for text, (was_soft, _) in batch.items() if was_soft is soft]
                    done = set(texts).difference(self._write(cache, texts, soft))
                    with self._lock:
                        queued = self.queued[cache]
                        for text in done:
                            if queued.get(text) == batch[text]:
                                del queued[text]
                with self._lock:
                    if not self.queued[cache]:
                        del self.queued[cache]
        finally:
            self._replaying.release()

    def forget_old(self) -> None:
        """Call while Redis answers: by now its replicas have these."""
        with self._lock:
            while self._recent and next(iter(self._recent.values()))[0] < time.monotonic() - _REMEMBER:
                self._recent.popitem(last=False)

    def _send(self, cache: str, texts: list[str], soft: bool) -> bool:
        missed = self._write(cache, texts, soft)
        if missed:
            self._queue(cache, missed, soft)
        return not missed

    def _write(self, cache: str, texts: list[str], soft: bool) -> list[str]:
        """Returns what Redis did not take."""
        # Noted before it is sent, so that a failover during the call still finds it.
        self._note(cache, texts, soft)
        if cache == _TAGS:
            return [tag for page in pages(texts) if not self._void({"tags": page}) for tag in page]
        missed = [_ALL] if _ALL in texts and not self._void({"cache": cache}) else []
        for page in pages([text for text in texts if text != _ALL]):
            missed += self._entries[cache].invalidate(page, soft)
        return missed

    def _void(self, what: dict[str, object]) -> bool:
        layout = self._layout
        arguments = {
            **what,
            "remember": math.ceil(self.remember * 1000),
            "channel": layout.channel,
            "sender": self._me,
        }
        calls = [
            scripts.evaluate("void", shard, key + "@voided", arguments)
            for shard, key in enumerate(layout.prefixes)
        ]
        return not any(isinstance(reply, RedisUnavailable) for reply in self._link.run(calls))

    def _note(self, cache: str, texts: Iterable[str], soft: bool) -> None:
        now = time.monotonic()
        with self._lock:
            for text in texts:
                _, was_soft = self._recent.pop((cache, text), (now, True))
                self._recent[cache, text] = now, soft and was_soft
            if cache == _TAGS:
                self._tags_written_at = now
            while len(self._recent) > MOST_QUEUED:
                self._recent.popitem(last=False)

    def _queue(self, cache: str, texts: list[str], soft: bool) -> None:
        with self._lock:
            self._turn += 1
            queued = self.queued.setdefault(cache, {})
            for text in [_ALL] if _ALL in queued else texts:
                queued[text] = soft and queued.get(text, (True, 0))[0], self._turn
            if len(queued) <= MOST_QUEUED:
                return
            for name in self._tagged if cache == _TAGS else [cache]:
                self.queued[name] = {_ALL: (False, self._turn)}
            if cache == _TAGS:
                queued.clear()
        log.warning(
            "Too many invalidations of %s are waiting for Redis; all of it will be invalidated",
            cache,
            extra={"event": "invalidations_overflowed", "cache": cache},
        )
