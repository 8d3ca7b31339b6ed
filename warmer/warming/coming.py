"""The cutovers that `warmer warm --all` must heed itself, since no worker may be there to open them."""

from collections.abc import Iterable, Iterator
from itertools import islice

from warmer.config import CacheSettings, EventSettings
from warmer.policy import calendar
from warmer.policy.calendar import Occurrence

_LONGEST_FILL = 3600.0


def horizon(cache: CacheSettings, now: float) -> float:
    """By when the values of a fill that begins now have ended."""
    return now + _LONGEST_FILL + cache.ttl + cache.stale_while_revalidate


def coming_cutovers(
    cache: CacheSettings, events: Iterable[EventSettings], now: float
) -> Iterator[tuple[EventSettings, Occurrence, list[float]]]:
    """The nearest few occurrences of each event, with their starts and ends that are still to come."""
    until = horizon(cache, now)
    for event in events:
        running = [each.starts_at for each in calendar.open_occurrences(event, now) if each.starts_at < now]
        for start in (*running, *islice(calendar.starts(event, now, until), calendar.MAX_OPEN)):
            each = calendar.occurrence(event, start)
            if instants := sorted(at for at in {each.starts_at, each.ends_at} if now <= at < until):
                yield event, each, instants
