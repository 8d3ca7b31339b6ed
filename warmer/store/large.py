"""Large payloads, which lie apart from their entries.

A script copies every string that it touches, several times, and Redis serves nobody meanwhile: with a value
of many megabytes, long enough for readers to take it for dead. So such a payload is written and read with
plain commands, and the entry holds only its digest.
"""

import hashlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from warmer.store.connection import scripts
from warmer.store.connection.scripts import Command
from warmer.store.entry import APART, Entry
from warmer.store.layout import pages
from warmer.store.shards import Shards

LARGE = 32 * 1024  # so a page of entries is at most 16 MB
_UPLOAD_LIFE = 600  # the commit then sets the real expiry


def _on(shards: Shards, text: str, verb: object, *words: object) -> Command:
    shard = shards.layout.shard(shards.cache.name, text)
    return scripts.command(shard, verb, f"{shards.prefixes[shard]}large:{text}", *words)


def _run(shards: Shards, calls: list[Command]) -> list[Any]:
    """A hundred at a time, so that Redis serves others in between."""
    return [reply for page in pages(calls, 100) for reply in shards.link.run(page)]


def upload(shards: Shards, entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """The entries to store in place of these large ones. Those that Redis did not take are left out."""
    digests = {text: hashlib.sha256(entry.payload).digest()[:16] for text, entry in entries.items()}
    asks = [
        call
        for text in entries
        for call in (_on(shards, text, "HEXISTS", digests[text]), _on(shards, text, "TTL"))
    ]
    known, calls = iter(_run(shards, asks)), []
    for text, held, life in zip(entries, known, known, strict=True):
        # An unchanged value need not travel again.
        put = ("HEXISTS", digests[text]) if held == 1 else ("HSET", digests[text], entries[text].payload)
        life = max(life, _UPLOAD_LIFE) if isinstance(life, int) else _UPLOAD_LIFE
        calls += [_on(shards, text, *put), _on(shards, text, "EXPIRE", life)]
    done = iter(_run(shards, calls))
    return {
        text: entries[text]._replace(payload=digests[text], flags=entries[text].flags | APART)
        for text, written, expiring in zip(entries, done, done, strict=True)
        if isinstance(written, int) and expiring == 1
    }


def digests(entry: Entry | None) -> list[bytes]:
    """Of the payloads that lie apart."""
    return [] if entry is None else [entry.payload] * bool(entry.flags & APART) + digests(entry.staged)


class Downloads:
    """Threads that want the same payload at the same time share one download."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._under_way: dict[tuple[bytes, ...], Future[Any]] = {}

    def complete(self, entries: Mapping[str, Entry | None]) -> dict[str, Entry | None]:
        """The entries with their real payloads, less the slots whose payloads are gone.

        Keys whose shard did not answer are left out.
        """
        wanted = {text: (text.encode(), *each) for text, entry in entries.items() if (each := digests(entry))}
        mine = {text: Future[Any]() for text in wanted}
        shared = {text: self._under_way.setdefault(wanted[text], mine[text]) for text in wanted}
        leading = [text for text in wanted if shared[text] is mine[text]]
        replies = {}
        try:
            calls = [_on(self._shards, text, "HMGET", *wanted[text][1:]) for text in leading]
            replies = dict(zip(leading, self._fetch(calls), strict=True))
        finally:
            for text in leading:
                self._under_way.pop(wanted[text]).set_result(replies.get(text))
        whole = {text: entry for text, entry in entries.items() if text not in wanted}
        for text, download in shared.items():
            if isinstance(reply := download.result(), list):
                whole[text] = _filled(entries[text], iter(reply))
        return whole

    def _fetch(self, calls: list[Command]) -> list[Any]:
        link = self._shards.link
        if not link.topology.replicas or link.reading_server(0, replica_ok=False):
            return _run(self._shards, calls)
        # A replica's miss is no answer: it may only be behind.
        replies = link.read(calls, True)[0]
        return [reply if isinstance(reply, list) and all(reply) else None for reply in replies]


def _filled(entry: Entry | None, payloads: Iterator[bytes | None]) -> Entry | None:
    if entry is None:
        return None
    payload = next(payloads) if entry.flags & APART else entry.payload
    staged = _filled(entry.staged, payloads)
    return (
        staged
        if payload is None
        else entry._replace(payload=payload, flags=entry.flags & ~APART, staged=staged)
    )
