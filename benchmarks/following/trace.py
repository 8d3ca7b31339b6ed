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
from benchmarks.following.apart import apart, await_start
from benchmarks.report import Row, Target, alone, amount, at_most, require, versus
from drills.shop import QUERY, Shop, connect, product, reprice
from drills.stage import Stage, sleep_until

TTLS = 30  # short ones, in the length of the replay
READS_A_WRITE = 100
_LONG = 86_400

# Each name is also the side's cache, and its `application_name` in PostgreSQL's log.
_FOLLOWED, _ASIDE, _DELETING = "product", "aside", "deleting"

Read = Callable[[int], tuple[int, bool]]
"""Gives a key's price, and whether the read waited for the origin."""
Open = Callable[[], contextlib.AbstractContextManager[Read]]


class Sight(NamedTuple):
    key: int
    price: int
    waited: bool
    ended: float


def trace(keys: list[int], ttl: float = 5.0) -> list[Row]:
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    keys, seconds = [numbers[key] for key in keys], TTLS * ttl
    with Stage(plain=False) as stage:
        shop = Shop(stage, len(numbers))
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
        with apart(*(partial(_play, side, keys, seconds) for side in sides.values())) as (start, plays):
            commits = _write(shop, keys, start, seconds)
            sights = {name: play.result() for name, play in zip(sides, plays, strict=True)}
        loaded: Counter[str] = Counter()
        for call in log.calls():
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


def _write(shop: Shop, keys: list[int], start: float, seconds: float) -> dict[int, list[float]]:
    """A product is written as often as it is popular, which is the hard case for a cache."""
    written = random.Random(12).choices(keys, k=len(keys) // READS_A_WRITE)
    commits: dict[int, list[float]] = defaultdict(list)
    for place, key in enumerate(written):
        sleep_until(start + seconds * (place + 0.5) / len(written))
        commits[key].append(reprice(shop.db, f"id = {key}", "price + 1"))
        shop.redis.admin.delete(f"{_DELETING}:{key}")
    return commits


def _play(side: Open, keys: list[int], seconds: float) -> list[Sight]:
    with side() as read:
        start, sights = await_start(), []
        for place, key in enumerate(keys):
            due = start + seconds * place / len(keys)
            require(time.time() < due + max(5, seconds / TTLS), "the replay fell behind its timetable")
            sleep_until(due)
            sights.append(Sight(key, *read(key), time.time()))
    return sights


@contextlib.contextmanager
def _warmer(schedule: Path, name: str) -> Iterator[Read]:
    with warmer.Reader(schedule) as reader:
        cache = reader.cache(name)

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
