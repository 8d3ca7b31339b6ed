"""How much of Redis's memory each cache takes, from a look at a bounded number of keys.

Keys of which a cache has one for each value are too many to weigh. SCAN gives them in the order of their
hashes, so the first of them are a fair sample. The few large collections are weighed by name.
"""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from warmer.errors import RedisUnavailable
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.layout import PAGE, Layout, pages

SCANNED = 20_000
"""The most keys that one look takes in, over all servers."""

_FEW = 100
_FOR_EACH_VALUE = (b"v", b"large", b"needs", b"f", b"fs", b"lag")
_COLLECTIONS = (
    *("due", "urgent", "wanted", "tagged", "sources", "meta", "leases", "unannounced", "hot", "seen", "once"),
    *(f"ledger:{name}" for name in ("sample", "minutes", "hours")),
    *(f"ledger:{measure}:{turn}" for measure in ("reads", "time", "failures", "bytes") for turn in (0, 1)),
)


class Scan(NamedTuple):
    """By cache: the estimated bytes of its values, and the number of keys behind that estimate."""

    sizes: dict[str, float]
    seen: Counter[str]
    whole: bool


def scan(link: Link, layout: Layout) -> Scan:
    """Raises RedisUnavailable, also if Redis does not allow SCAN or MEMORY."""
    prefixes = {prefix.encode(): shard for shard, prefix in enumerate(layout.prefixes)}
    servers = {server: shard for shard, server in enumerate(link.topology.primaries)}
    sizes = defaultdict[str, float](float)
    seen, whole = Counter[str](), True
    for at in servers.values():
        keys, scale = _some_keys(link, at, SCANNED // len(servers))
        whole &= scale == 1
        ours = []
        for key in keys:
            head, end, rest = key.partition(b"}:")
            cache, kind, *text = [*rest.split(b":", 2), b""]
            if head + end in prefixes and kind in _FOR_EACH_VALUE and len(text) == 2:
                ours.append((prefixes[head + end], key, cache.decode(errors="replace")))
        for (_, _, name), size in zip(ours, _weigh(link, [each[:2] for each in ours]), strict=True):
            sizes[name] += size * scale
            seen[name] += 1
    return Scan(sizes, seen, whole)


def memory(link: Link, layout: Layout, cache: str, scanned: Scan) -> int:
    """In bytes. Raises RedisUnavailable."""
    prefixes = [f"{prefix}{cache}:".encode() for prefix in layout.prefixes]
    sources = link.require([scripts.command(at, "HKEYS", p + b"sources") for at, p in enumerate(prefixes)])
    collections = [
        (shard, prefix + name)
        for shard, prefix in enumerate(prefixes)
        for name in (*map(str.encode, _COLLECTIONS), *(b"in:" + source for source in sources[shard]))
    ]
    values = scanned.sizes.get(cache, 0.0)
    if not scanned.whole and scanned.seen[cache] < _FEW:  # a small cache in a large Redis
        values = max(values, _kept_values(link, prefixes))
    return round(values + sum(_weigh(link, collections)))


def _some_keys(link: Link, shard: int, most: int) -> tuple[set[bytes], float]:
    """Keys of a shard's server, and for how many each stands."""
    keys: set[bytes] = set()
    cursor = b"0"
    while len(keys) < most:
        cursor, page = link.one(scripts.command(shard, "SCAN", cursor, "COUNT", PAGE))
        keys.update(page)
        if cursor == b"0":
            return keys, 1.0
    return keys, link.one(scripts.command(shard, "DBSIZE")) / len(keys)


def _kept_values(link: Link, prefixes: list[bytes]) -> float:
    total = 0.0
    for shard, prefix in enumerate(prefixes):
        draw = scripts.command(shard, "ZRANDMEMBER", prefix + b"due", _FEW // len(prefixes) + 2)
        kept, texts = link.require([scripts.command(shard, "ZCARD", prefix + b"due"), draw])
        keys = [(shard, prefix + kind + text) for text in texts for kind in (b"v:", b"large:")]
        total += kept * sum(_weigh(link, keys)) / max(1, len(texts))
    return total


def _weigh(link: Link, keys: list[tuple[int, bytes]]) -> list[int]:
    sizes: list[Any] = []
    for page in pages(keys):
        sizes += link.run([scripts.command(shard, "MEMORY", "USAGE", key) for shard, key in page])
        if isinstance(sizes[-1], RedisUnavailable):
            raise sizes[-1]
    return [size if isinstance(size, int) else 0 for size in sizes]
