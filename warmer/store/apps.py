"""An app's record in a namespace that other apps may be using too. `policy/apps.py` has the rules."""

import contextlib
import logging
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from warmer.errors import RedisUnavailable
from warmer.policy import apps
from warmer.policy.apps import Record
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.layout import Layout
from warmer.store.shards import Shards

log = logging.getLogger("warmer")

_RENEW_EVERY = 3.0


class App:
    """Outside the default namespace, or with no address at all, there is nothing to record.

    `salt` sets its values and breakers apart. Until Redis has been asked, an app that writes no namespace
    has one of its own.
    """

    def __init__(self, link: Link, layout: Layout, own: Record, clear: Callable[[str], None]) -> None:
        self._link = link
        self._shard, self._key = layout.shared("apps")
        self._own = own
        self._recorded = bool(own.places or own.written)
        self._identity = apps.identity(own)
        self._lock = threading.Lock()
        self._records: dict[str, Record] = {}
        self._life = self._now = 0.0
        self._renew_at = 0.0
        self._sent = self._answered = 0  # the numbers of renewals
        self._chosen = False
        self._epoch: bytes | None = None
        self._caches: weakref.WeakSet[Shards] = weakref.WeakSet()
        self._clear = clear
        self.salt = self._identity if own.places and not own.written else ""
        self.conflict: str | None = None  # what a running app has elsewhere

    def serve(self, shards: Shards) -> None:
        """Salt a cache, and stay on record for as long as its values last. May block."""
        if not self._recorded:
            return
        with self._lock:
            self._caches.add(shards)
            shards.salt_with(self.salt)
            if (life := shards.cache.ttl + shards.stale) > self._life:
                self._life, self._renew_at = life, 0.0
            elif self._chosen:
                return
        with contextlib.suppress(RedisUnavailable):
            self.renew(self._epoch)

    def renew(self, epoch: bytes | None) -> None:
        """If it is time, or Redis has lost its data. Raises RedisUnavailable.

        Renewals may overlap, and the one that was sent last counts.
        """
        for _ in range(5):
            with self._lock:
                if not self._recorded or (time.monotonic() < self._renew_at and epoch == self._epoch):
                    return
                self._sent = number = self._sent + 1
                salt, life = self._choose(), self._life
                call = self._recording(salt)
            now, written, records = self._link.one(call)
            with self._lock:
                if number < self._answered:
                    continue
                self._answered, self._now = number, now
                self._records = {name.decode(): _decoded(*record) for name, record in dict(records).items()}
                if not written:
                    continue
                self._epoch = epoch
                self._renew_at = time.monotonic() + _RENEW_EVERY if life == self._life else 0.0
                shared = self._adopt(salt)
            for cache in shared:
                self._clear(cache)
            return

    def _adopt(self, salt: str) -> list[str]:
        """Returns the caches whose values may be another app's."""
        old, was_chosen, self.salt, self._chosen = self.salt, self._chosen, salt, True
        others = apps.rivals(self._own, self._records.values())
        self._note_conflict([record for record in others if record.seen_at > self._now - apps.RUNNING])
        resalted = list(self._caches) if salt != old else []
        for shards in resalted:
            shards.salt_with(salt)
        # After a flush, the other app may have taken the old salt before this one could say so.
        taken = was_chosen and any(record.salt == old for record in others)
        return [shards.cache.name for shards in resalted if taken]

    def _choose(self) -> str:
        own = self._records.get(self._identity)
        before = own.salt if own else self.salt if self._chosen else None
        return apps.choose_salt(self._own._replace(seen_at=self._now), list(self._records.values()), before)

    def _recording(self, salt: str) -> scripts.Command:
        """It writes nothing if Redis has records that the choice did not know of."""
        known = {identity: record.salt for identity, record in self._records.items()}
        terms = {
            "places": self._own.places,
            "written": self._own.written,
            "salt": salt,
            "life": self._life + apps.RUNNING,
            "known": known,
        }
        return scripts.evaluate("apps", self._shard, self._key, {"identity": self._identity, **terms})

    def _note_conflict(self, running: list[Record]) -> None:
        known, self.conflict = self.conflict, None
        if running:
            self.conflict = apps.differences(self._own.places, running[0].places)[0]
        if self.conflict and not known:
            log.warning(
                "Another app on this Redis has %s at another address. Give each app its own `namespace`",
                self.conflict,
                extra={"event": "namespace_shared"},
            )


def _decoded(places: Any, salt: bytes, seen_at: float, until: float, written: bool) -> Record:
    return Record(
        {name.decode(): at.decode() for name, at in dict(places).items()}, salt.decode(), seen_at, written
    )
