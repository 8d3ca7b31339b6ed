"""The stored form of a value. `lua/_entry.lua` reads and writes the same bytes.

A key's string is one byte of format version, then slots. There is usually one. A rolling deploy adds a
slot for the other definition of the cache, and a cutover adds one for the staged value. Keeping them in
one string lets one GET see, and one DEL drop, them all.
"""

import hashlib
import struct
from collections.abc import Sequence
from typing import NamedTuple

VERSION = b"\x01"
# definition, stamp, flags, loaded_at, as_of, expires_at, margin, length of ETag, length of payload
_HEADER = struct.Struct(">6s8sBdddfBI")
_BODY = 1 + _HEADER.size

ABSENT = 1
STAGED = 2  # hidden until `as_of`
HARD = 4  # known to be outdated from `expires_at`: no stale-while-revalidate
SOFTENED = 8  # invalidated with soft=True
LAGGED = 16  # loaded while the origin's replicas may have been behind
APART = 32  # the payload is the digest of the real one; see large.py
SHORT = 64  # its load ended its life before its ttl

ANY_TAG = "\0"
"""Every entry with tags has this one too, so that all of them can be invalidated at once."""


class Entry(NamedTuple):
    payload: bytes
    flags: int
    loaded_at: float
    as_of: float
    expires_at: float
    margin: float
    etag: bytes = b""
    staged: "Entry | None" = None  # the value that takes over at its own `as_of`

    @property
    def absent(self) -> bool:
        return bool(self.flags & ABSENT)

    @property
    def hard(self) -> bool:
        return bool(self.flags & HARD)

    @property
    def softened(self) -> bool:
        return bool(self.flags & SOFTENED)

    def at(self, now: float) -> "Entry | None":
        """The value in force, with those still to come."""
        entry = self
        while entry.staged and entry.staged.as_of <= now:
            entry = entry.staged
        return None if entry.flags & STAGED and entry.as_of > now else entry

    def soften(self, now: float) -> "Entry | None":
        entry = self.at(now)
        return entry and entry._replace(
            flags=entry.flags | HARD | SOFTENED, expires_at=min(entry.expires_at, now), staged=None
        )

    def ending_at(self, instant: float) -> "Entry":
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
    payload, flags, loaded_at, as_of, expires_at, margin, etag, _ = entry
    head = _HEADER.pack(
        definition, stamp, flags, loaded_at, as_of, expires_at, margin, len(etag), len(payload)
    )
    return b"".join((VERSION, head, etag, payload))


def unpack(raw: bytes, definition: bytes, stamp: bytes, ttl: float) -> Entry | None:
    """The valid slots of one definition, chained in order of time. A shortened `ttl` applies at once."""
    if raw[:1] != VERSION or len(raw) < _BODY:
        raise Unreadable
    entries = []
    start = 1
    while start < len(raw):
        if start + _HEADER.size > len(raw):
            raise Unreadable
        owner, mark, flags, loaded_at, as_of, expires_at, margin, tag, size = _HEADER.unpack_from(raw, start)
        body = start + _HEADER.size + tag
        start = body + size
        if start > len(raw):
            raise Unreadable
        if owner == definition and mark == stamp:
            if expires_at > loaded_at + ttl:
                # The margin of a longer ttl could cover the whole of this one, and make every read reload.
                expires_at, margin = loaded_at + ttl, margin * ttl / (expires_at - loaded_at)
            entries.append(
                Entry(raw[body:start], flags, loaded_at, as_of, expires_at, margin, raw[body - tag : body])
            )
    chain = None
    for entry in sorted(entries, key=lambda each: each.as_of, reverse=True):
        chain = entry._replace(staged=chain) if chain else entry
    return chain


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
                    Entry, (raw[_BODY:], flags, loaded_at, as_of, expires_at, margin, b"", None)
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
