"""A shop's recorded reads, with seeded writes, through a followed cache and through its alternatives."""

import contextlib
import json
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import redis

import warmer
from benchmarks.apart import apart, await_start
from benchmarks.report import Row, Target, alone, amount, at_most, require, versus
from drills.shop import QUERY, Shop, connect, product, reprice
from drills.stage import Stage, sleep_until

TTLS = 30  # short ones, in the length of the replay
READS_A_WRITE = 100
_LONG = 86_400

# Each name is also the side's cache, and its `application_name` in PostgreSQL's log.
_FOLLOWED, _ASIDE, _DELETING = "product", "aside", "deleting"
# Half of the first reads miss. Two cores cannot serve that for every side at once, so these begin later.
_HEAT = {"long": 1, "short": 2}
_TTLS_APART = 4

Read = Callable[[int], tuple[int, bool]]
"""Gives a key's price, and whether the read waited for the origin."""
Open = Callable[[], contextlib.AbstractContextManager[Read]]


class Sight(NamedTuple):
    key: int
    price: int
    waited: bool
    ended: float


class Heat(NamedTuple):
    """One playing of the trace, on its own copy of the products. Times are from the common start."""

    keys: list[int]
    begins: float
    seconds: float

    def reads(self) -> Iterator[tuple[float, int]]:
        return self._spread(self.keys, 0)

    def writes(self) -> Iterator[tuple[float, int]]:
        """A product is written in proportion to its reads, which is the hard case for a cache."""
        return self._spread(random.Random(12).choices(self.keys, k=len(self.keys) // READS_A_WRITE), 0.5)

    def _spread(self, keys: list[int], offset: float) -> Iterator[tuple[float, int]]:
        return ((self.begins + self.seconds * (n + offset) / len(keys), key) for n, key in enumerate(keys))


def trace(keys: list[int], ttl: float = 10.0) -> list[Row]:
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    heats = [
        Heat([n * len(numbers) + numbers[key] for key in keys], n * _TTLS_APART * ttl, TTLS * ttl)
        for n in range(len(_HEAT) + 1)
    ]
    with Stage(plain=False) as stage:
        shop = Shop(stage, len(heats) * len(numbers))
        log, url = shop.log_queries(), f"{shop.url}?application_name={{}}".format
        caches = {
            _FOLLOWED: product(),
            "short": product(origin="short", ttl=ttl),
            "long": product(origin="long"),
        }
        origins = {name: {"url": url(name)} for name in ("short", "long")}
        shop.open(caches, db={"url": url(_FOLLOWED), "follow": True}, **origins)
        sides: dict[str, Open] = {name: partial(_warmer, stage.schedule, name) for name in caches}
        for name, life in ((_ASIDE, ttl), (_DELETING, _LONG)):
            sides[name] = partial(_aside, shop.redis.url, url(name), name, life)
        plays = [partial(_play, name, side, heats[_HEAT.get(name, 0)]) for name, side in sides.items()]
        with apart(*plays) as (start, results):
            commits = _write(shop, heats, start)
            sights = {name: result.result() for name, result in zip(sides, results, strict=True)}
        loaded: Counter[str] = Counter()
        for call in log.calls(start - 0.1):
            loaded[call.application] += call.keys
    require(all(loaded[name] >= len(numbers) for name in sides), f"PostgreSQL's log lacks loads: {loaded}")

    labels = {
        _ASIDE: f"Cache-aside, ttl {ttl:g} s",
        _DELETING: "Cache-aside, ttl 1 d, deleting at each write",
        "short": f"warmer, ttl {ttl:g} s alone",
        "long": "warmer, ttl 1 d alone",
    }
    waited = {name: 100 * sum(each.waited for each in seen) / len(keys) for name, seen in sights.items()}
    behind = {name: furthest_behind(seen, commits) for name, seen in sights.items()}
    return [
        *_compared("Reads that waited", waited, "%", labels, at_most(15.5)),
        *(
            versus(
                "Keys loaded",
                loaded[_FOLLOWED],
                label,
                loaded[name],
                "keys",
                at_most(1) if name == _ASIDE else None,
            )
            for name, label in labels.items()
        ),
        *_compared("Furthest behind the database", behind, "s", labels, at_most(1)),
    ]


def furthest_behind(sights: list[Sight], commits: dict[int, list[float]]) -> float:
    """A key's price counts its writes, so the price `n` was outdated by the commit at place `n`."""
    outdated = (each for each in sights if each.price < len(commits.get(each.key, ())))
    return max([0.0, *(each.ended - commits[each.key][each.price] for each in outdated)])


def _compared(
    work: str, figures: dict[str, float], unit: str, labels: dict[str, str], target: Target
) -> Iterator[Row]:
    ours = alone(work, figures[_FOLLOWED], unit, target)
    for name, label in labels.items():
        yield ours._replace(beside=label, its_figure=amount(figures[name], unit))
        ours = ours._replace(target="", met=None)


def _write(shop: Shop, heats: list[Heat], start: float) -> dict[int, list[float]]:
    commits: dict[int, list[float]] = defaultdict(list)
    for due, key in sorted(write for heat in heats for write in heat.writes()):
        sleep_until(start + due)
        commits[key].append(reprice(shop.db, f"id = {key}", "price + 1"))
        shop.redis.admin.delete(f"{_DELETING}:{key}")
    return commits


def _play(name: str, side: Open, heat: Heat) -> list[Sight]:
    with side() as read:
        start, sights = await_start(), []
        for due, key in heat.reads():
            late = time.time() - start - due
            require(late < max(5, heat.seconds / TTLS), f"{name!r} fell behind its timetable at {due:.0f} s")
            sleep_until(start + due)
            sights.append(Sight(key, *read(key), time.time()))
    return sights


@contextlib.contextmanager
def _warmer(schedule: Path, name: str) -> Iterator[Read]:
    with warmer.Reader(schedule) as reader:
        cache = reader.cache(name)
        cache.get(-1)  # a first load imports the driver, which would hold up the timetable

        def read(key: int) -> tuple[int, bool]:
            result = cache.lookup(key)
            return result.value["price"], result.source is warmer.Source.ORIGIN

        yield read


@contextlib.contextmanager
def _aside(redis_url: str, database_url: str, name: str, ttl: float) -> Iterator[Read]:
    query = QUERY.replace("IN :keys", "= %s")
    with redis.Redis.from_url(redis_url) as client, connect(database_url) as database:

        def read(key: int) -> tuple[int, bool]:
            if found := client.get(f"{name}:{key}"):
                return json.loads(found)[1], False
            row = database.execute(query, [key]).fetchone()
            client.set(f"{name}:{key}", json.dumps(row), px=round(1000 * ttl))
            return row[1], True

        yield read
