"""The stored form of a value. `lua/_entry.lua` reads and writes the same bytes.

A key's string is one byte of format version, then slots. There is usually one. A rolling deploy adds a
slot for the other definition of the cache, and a cutover adds one for the staged value. Keeping them in
one string lets one GET see, and one DEL drop, them all.

A string is of version 2 only if one of its values has dependencies. Each slot then ends with its own.
"""

import hashlib
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgpack

from warmer.policy.dependencies import Dependency
from warmer.policy.grace import Mark

VERSION = b"\x01"
WITH_DEPENDENCIES = b"\x02"
# definition, stamp, flags, loaded_at, as_of, expires_at, margin, length of ETag, length of payload
_HEADER = struct.Struct(">6s8sBdddfBI")
_HEADERS = {VERSION: _HEADER, WITH_DEPENDENCIES: struct.Struct(_HEADER.format + "I")}
_BODY = 1 + _HEADER.size

ABSENT = 1
STAGED = 2  # hidden until `as_of`
HARD = 4  # known to be outdated from `expires_at`: no stale-while-revalidate
SOFTENED = 8  # invalidated with soft=True
LAGGED = 16  # loaded while the origin's replicas may have been behind
APART = 32  # the payload is the digest of the real one; see large.py
SHORT = 64  # its load ended its life before its ttl
OUTDATED = 128  # invalidated with `within`: served for `margin` past `expires_at`


class Entry(NamedTuple):
    payload: bytes
    flags: int
    loaded_at: float
    as_of: float
    expires_at: float
    margin: float
    etag: bytes = b""
    staged: "Entry | None" = None  # the value that takes over at its own `as_of`
    dependencies: tuple[Dependency, ...] = ()

    @property
    def absent(self) -> bool:
        return bool(self.flags & ABSENT)

    @property
    def hard(self) -> bool:
        return bool(self.flags & HARD)

    @property
    def softened(self) -> bool:
        return bool(self.flags & SOFTENED)

    @property
    def outdated(self) -> bool:
        return bool(self.flags & OUTDATED)

    @property
    def mark(self) -> Mark | None:
        """What an invalidation with `within` has left of it."""
        return Mark(self.expires_at, self.expires_at + self.margin, self.softened) if self.outdated else None

    def chain(self) -> "list[Entry]":
        return [self, *self.staged.chain()] if self.staged else [self]

    def at(self, now: float) -> "Entry | None":
        """The value in force, with those still to come."""
        entry = self
        while entry.staged and entry.staged.as_of <= now:
            entry = entry.staged
        return None if entry.flags & STAGED and entry.as_of > now else entry

    def marked(self, mark: Mark, revalidate: float) -> "Entry":
        """After a gentle invalidation. `revalidate` is the cache's `stale_while_revalidate`."""
        expires_at, margin = min(self.expires_at, mark.at), self.margin
        if self.outdated or mark.deadline is not None:
            past = margin if self.outdated else 0.0 if self.flags & (HARD | ABSENT) else revalidate
            deadline = mark.at if mark.deadline is None else mark.deadline
            margin = max(0.0, min(self.expires_at + past, deadline) - expires_at)
        soft = mark.soft and (self.softened or not self.outdated)
        flags = self.flags & ~SOFTENED | HARD | SOFTENED * soft | OUTDATED * (mark.deadline is not None)
        return self._replace(flags=flags, expires_at=expires_at, margin=margin)

    def ending_at(self, instant: float) -> "Entry":
        if self.outdated:
            return self.marked(Mark(instant, instant, soft=True), 0.0)
        if instant >= self.expires_at:
            return self
        return self._replace(flags=self.flags | HARD, expires_at=instant, margin=0.0)


class Unreadable(ValueError):
    """The string is cut short, or in a format that this release does not know."""


def stamp(generations: Sequence[bytes]) -> bytes:
    """What an entry must carry to be valid: a digest of its cache's generation and its tags' generations."""
    if len(generations) == 1:
        return generations[0]
    return hashlib.sha1(b"".join(generations), usedforsecurity=False).hexdigest()[:8].encode()


def pack(entry: Entry, definition: bytes, stamp: bytes) -> bytes:
    payload, flags, loaded_at, as_of, expires_at, margin, etag, _, dependencies = entry
    head = _HEADER.pack(
        definition, stamp, flags, loaded_at, as_of, expires_at, margin, len(etag), len(payload)
    )
    if not dependencies:
        return b"".join((VERSION, head, etag, payload))
    needs = msgpack.packb(dependencies, use_bin_type=False)  # as Redis's cmsgpack reads it
    return b"".join((WITH_DEPENDENCIES, head, len(needs).to_bytes(4), etag, payload, needs))


def unpack(raw: bytes, definition: bytes, stamp: bytes, ttl: float) -> Entry | None:
    """The valid slots of one definition, chained in order of time. A shortened `ttl` applies at once."""
    entries = []
    for (owner, mark, flags, loaded_at, as_of, expires_at, margin, tag, size, *_), start, end in _slots(raw):
        if owner == definition and mark == stamp:
            if expires_at > loaded_at + ttl:
                # The margin of a longer ttl could cover the whole of this one, and make every read reload.
                expires_at, margin = loaded_at + ttl, margin * ttl / (expires_at - loaded_at)
            body = start + tag
            times = loaded_at, as_of, expires_at, margin
            needs = _dependencies(raw[body + size : end])
            entries.append(Entry(raw[body : body + size], flags, *times, raw[start:body], None, needs))
    chain = None
    for entry in sorted(entries, key=lambda each: each.as_of, reverse=True):
        chain = entry._replace(staged=chain) if chain else entry
    return chain


def stamps(raw: bytes, definition: bytes) -> list[tuple[bytes, float]]:
    """The stamp and `loaded_at` of each slot of one definition. An unreadable string has none."""
    try:
        return [(head[1], head[3]) for head, _, _ in _slots(raw) if head[0] == definition]
    except Unreadable:
        return []


def _slots(raw: bytes) -> Iterator[tuple[tuple[Any, ...], int, int]]:
    """Each slot's header, and where its body begins and ends."""
    header, end = _HEADERS.get(raw[:1]), 1
    if header is None or len(raw) < _BODY:
        raise Unreadable
    while end < len(raw):
        if (start := end + header.size) > len(raw):
            raise Unreadable
        head = header.unpack_from(raw, end)
        if (end := start + sum(head[7:])) > len(raw):
            raise Unreadable
        yield head, start, end


def _dependencies(packed: bytes) -> tuple[Dependency, ...]:
    try:
        listed = msgpack.unpackb(packed, raw=True) if packed else ()
        return tuple([Dependency(int(at), tag.decode(), bytes(token)) for at, tag, token in listed])
    except (ValueError, TypeError, AttributeError):
        raise Unreadable from None


def unpack_many(
    texts: Sequence[str], raws: Sequence[bytes | None], definition: bytes, stamp: bytes, ttl: float
) -> tuple[dict[str, Entry | None], int, bool]:
    """Entries that share a stamp, how many were unreadable, and whether all were of the plainest form.

    The loop is the Redis hit path.
    """
    found: dict[str, Entry | None] = {}
    unreadable, plain = 0, True
    prefix = VERSION + definition + stamp
    header, new = _TIMES.unpack_from, tuple.__new__
    for text, raw in zip(texts, raws, strict=False):
        if raw is None:
            found[text] = None
            continue
        if raw[:15] == prefix and (size := len(raw) - _BODY) >= 0:
            flags, loaded_at, as_of, expires_at, margin, tag, length = header(raw)
            if length == size and not tag and flags < APART and expires_at <= loaded_at + ttl:
                found[text] = new(
                    Entry, (raw[_BODY:], flags, loaded_at, as_of, expires_at, margin, b"", None, ())
                )
                continue
        plain = False
        try:
            found[text] = unpack(raw, definition, stamp, ttl)
        except Unreadable:
            found[text] = None
            unreadable += 1
    return found, unreadable, plain


_TIMES = struct.Struct(">15xBdddfBI")
