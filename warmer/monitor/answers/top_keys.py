"""The keys that lead a cache. They may be personal data, and must stay out of metrics and logs."""

from dataclasses import dataclass

from warmer.loading.runtime import Runtime
from warmer.store.ledger_reads import LedgerReads
from warmer.store.tops import ADDS_UP, SIZE, Measure

MEASURES = tuple(ADDS_UP)


@dataclass(frozen=True)
class TopKey:
    key: str  # its text, as in Redis
    amount: float  # reads, the seconds of its slowest load, failed loads, or the bytes of its largest value


@dataclass(frozen=True)
class Top:
    cache: str
    by: Measure
    since: float | None  # None if nothing has been counted
    estimated: bool  # more keys were counted than could be listed, so an amount may be too low
    keys: list[TopKey]


def top(runtime: Runtime, cache: str, by: Measure, n: int) -> Top:
    """The first `n` keys. Only `SIZE` are recorded, so `n` should be no more."""
    listings = LedgerReads(runtime.store.link, runtime.store.layout, cache).listings(by)
    amounts: dict[str, float] = {}
    for listing in listings:
        for text, amount in listing.amounts.items():
            before = amounts.get(text, 0)
            amounts[text] = before + amount if ADDS_UP[by] else max(before, amount)
    leaders = sorted(amounts, key=lambda text: (-amounts[text], text))[:n]
    return Top(
        cache,
        by,
        since=min((listing.since for listing in listings), default=None),
        estimated=ADDS_UP[by] and any(len(listing.amounts) >= SIZE for listing in listings),
        keys=[TopKey(text, amounts[text]) for text in leaders],
    )
