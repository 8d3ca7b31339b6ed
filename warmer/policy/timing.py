"""When a value expires, and when a kept key is reloaded.

Each kept key owns one slot in a cycle that every process can compute alone. The cycle is the shortest
lifetime that jitter can give, less the refresh margin, so consecutive slots always reload a value
before it expires. The slot's place in the cycle comes from a hash of the key, so keys that were loaded
together are apart from their first reload on, and stay apart.
"""

import random
from zlib import crc32

from warmer.config.settings import CacheSettings

NEVER = 1e11
"""A due time that no clock reaches."""

_LAST_CALL = 10.0
_ABSENT_PHASES = 16
_SPAN = 2**32
# Odd multipliers scatter the CRCs of similar keys, and make jitter independent of phase.
_PHASE = 0x9E3779B1
_JITTER = 0x85EBCA6B


def lifetime(cache: CacheSettings, text: str, absent: bool = False) -> float:
    """How long a value stays fresh, from the start of its load."""
    if cache.refresh == "events" and not absent:
        return cache.ttl  # it has to last until the next event
    share = crc32(text.encode()) * _JITTER % _SPAN / _SPAN if cache.jitter_by == "hash" else random.random()
    return (cache.missing_ttl if absent else cache.ttl) * (1 - cache.jitter * share)


def shortest_lifetime(cache: CacheSettings) -> float:
    return cache.ttl if cache.refresh == "events" else cache.ttl * (1 - cache.jitter)


def last_call(cache: CacheSettings) -> float:
    """With `refresh: events`, how long before its end a value is reloaded if its event has not come yet."""
    return min(cache.ttl / 6, _LAST_CALL)


def margin(cache: CacheSettings, load_time: float = 0.0) -> float:
    """How long before expiry a reload starts.

    It grows by doubling, so that small changes in load time leave the cycle, and every slot, in place.
    """
    ahead = cache.refresh_ahead
    if 2 * load_time <= ahead or not ahead:
        return ahead
    while ahead < 2 * load_time:
        ahead *= 2
    return max(cache.refresh_ahead, min(ahead, 0.75 * cache.ttl * (1 - cache.jitter)))


def cycle(cache: CacheSettings, ahead: float | None = None, absent: bool = False) -> float:
    """The time between two reloads of a kept key."""
    length = cache.ttl * (1 - cache.jitter) - (cache.refresh_ahead if ahead is None else ahead)
    return length * cache.missing_ttl / cache.ttl if absent and cache.missing_ttl else length


def next_slot(text: str, length: float, after: float) -> float:
    """The key's first slot later than `after`, in a cycle of `length`."""
    phase = crc32(text.encode()) * _PHASE % _SPAN / _SPAN * length
    # Without the microseconds, rounding could give back the very slot that was passed in.
    return phase + ((after + 1e-5 - phase) // length + 1) * length


def is_slot(text: str, length: float, instant: float) -> bool:
    return abs(next_slot(text, length, instant - 1e-4) - instant) < 1e-6


def next_absent_slot(cache: CacheSettings, text: str, length: float, after: float) -> float:
    """An absence is too short to be taken early, so batches fill by sharing a few phases instead."""
    return next_slot(str(crc32(text.encode()) % _ABSENT_PHASES) if cache.batch else text, length, after)


def head_start(cache: CacheSettings) -> float:
    """A load this long before a slot stands for that slot."""
    return min(cache.refresh_ahead / 2, cycle(cache) / (2 if cache.batch else 100))


def earliness(cache: CacheSettings) -> float:
    """How far ahead of its slot a key may be taken, to fill a batch or to save a task.

    Less than the head start, or a key whose slot is just beyond that would be taken as soon as it was loaded.
    """
    return 0.9 * head_start(cache)


def backoff(attempts: int, ceiling: float) -> float:
    """The pause before a key that keeps failing is tried again; random, so that batches remix."""
    return max(1.0, min(2.0 ** min(attempts - 1, 16), ceiling, 60.0)) * random.uniform(1.0, 1.25)
