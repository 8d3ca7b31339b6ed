"""The shop's visitors, and a count of what they got."""

import bisect
import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tasks import seed
from tasks.demo import updates

PAGES = 400  # a second; a page reads a product and its price
RUSH = 400  # more pages a second during the sale, all for its products
BEFORE, DURING, AFTER = PHASES = range(3)

Read = Callable[[int], tuple[Any, bool]]
"""Gives a key's row, and whether the read waited for the database."""


class Timeline(NamedTuple):
    opens: float
    sale_starts: float
    sale_ends: float
    closes: float

    def phase(self, at: float) -> int:
        return bisect.bisect_right((self.sale_starts, self.sale_ends), at)


def visits(timeline: Timeline) -> Iterator[tuple[float, int]]:
    """When each page is asked for, and its product. Every call gives the same."""
    chance = random.Random(11)
    popularity = list(itertools.accumulate(1 / rank for rank in seed.PRODUCTS))  # Zipf's law
    at = timeline.opens
    while at < timeline.closes:
        rate = PAGES + (RUSH if timeline.phase(at) == DURING else 0)
        # Some visitors watch the sale's products all along.
        if chance.random() < 1 - 0.9 * PAGES / rate:
            yield at, chance.choice(seed.ON_SALE)
        else:
            yield at, chance.choices(seed.PRODUCTS, cum_weights=popularity)[0]
        at += chance.expovariate(rate)


@dataclass
class SalePrices:
    reads: int = 0
    wrong: int = 0
    waited: int = 0


@dataclass
class Side:
    """One way of caching. `on_price_change` is called just before the first read that needs a new price."""

    name: str
    caches: Mapping[str, Read]
    on_price_change: Callable[[], object] = lambda: None
    reads: int = 0
    waited: int = 0
    keys_loaded: int = 0
    polls: int = 0  # of the change table and the schema
    queries: Counter[int] = field(default_factory=Counter)  # by the second since the shop opened
    sale: tuple[SalePrices, ...] = field(default_factory=lambda: tuple(SalePrices() for _ in PHASES))
    updated_prices: list[updates.Price] = field(default_factory=list)  # each read of that product
    _phase: int = BEFORE

    def serve(self, timeline: Timeline, stop: threading.Event) -> None:
        for at, product in visits(timeline):
            if stop.wait(max(0.0, at - time.time())):
                return
            self._read("product", product)
            self._read_price(product, timeline)

    def _read(self, cache: str, key: int) -> tuple[Any, bool]:
        row, waited = self.caches[cache](key)
        self.reads += 1
        self.waited += waited
        return row, waited

    def _read_price(self, product: int, timeline: Timeline) -> None:
        began = timeline.phase(time.time())
        if began != self._phase:
            self._phase = began
            self.on_price_change()
        row, waited = self._read("price", product)
        if product == updates.PRODUCT:
            self.updated_prices.append(updates.Price(time.time(), row["cents"]))
        # A read that spans the start or the end may rightly give either price.
        right = [seed.cents(product, sale=each == DURING) for each in (began, timeline.phase(time.time()))]
        if product in seed.ON_SALE:
            count = self.sale[began]
            count.reads += 1
            count.wrong += row["cents"] not in right
            count.waited += waited
