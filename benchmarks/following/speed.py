"""How fast the feed turns changed rows into marked values in Redis."""

import statistics
import time

import warmer
from benchmarks.report import Row, alone, at_least, require
from drills.shop import Shop, product
from drills.stage import Stage

_ROUNDS = 3
_POLL = 0.01
_PATIENCE = 60.0
_NEWEST_ENTRY = "SELECT id FROM warmer_feed.changes ORDER BY xid DESC, id DESC LIMIT 1"


def speed(size: int = 50_000, rounds: int = _ROUNDS) -> list[Row]:
    kept, others, bystander = range(size), range(size, 2 * size), 2 * size
    with Stage(plain=False) as stage:
        shop = Shop(stage, 2 * size + 1)
        shop.open(
            {"product": product(keep={"sql": f"SELECT id FROM products WHERE id < {size}"}, local=False)}
        )
        shop.db.execute("SET enable_seqscan = off")
        cache = stage.use(warmer.Reader(stage.schedule)).cache("product")
        shop.wait_until_warm(kept)
        cache.get(bystander)

        rows = []
        for name, keys in (("kept", kept), ("not kept", others)):
            price = 0
            for shape, step in (("1,000 rows", 1000), ("One row", 1)):
                speeds = []
                for _ in range(rounds):
                    if keys is others:
                        _load(cache, keys)
                    shop.wait_until_warm(keys, price)
                    price += 1
                    speeds.append(size / _seconds(shop, keys, step, price))
                    require(shop.stored([bystander])[bystander].fresh, "the whole cache was marked")
                work = f"{shape} a statement, {name}"
                rows.append(alone(work, statistics.median(speeds), "rows/s", at_least(20_000)))
            if keys is kept:
                shop.wait_until_warm(kept, price)
    return rows


def _load(cache: warmer.Cache[dict[str, int]], keys: range) -> None:
    cache.invalidate_many(keys)  # a read would leave a marked value to be reloaded later
    for start in range(0, len(keys), 2000):
        cache.get_many(keys[start : start + 2000])


def _seconds(shop: Shop, keys: range, step: int, price: int) -> float:
    """From the commit until the feed has deleted the last entry, which it does once Redis has the marks."""
    shop.db.execute("BEGIN")
    shop.db.execute(
        f"DO $$ BEGIN FOR n IN {keys.start}..{keys.stop - 1} BY {step} LOOP UPDATE products "
        f"SET price = {price} WHERE id BETWEEN n AND least(n + {step}, {keys.stop}) - 1; END LOOP; END $$"
    )
    require(shop.db.execute(_NEWEST_ENTRY).fetchone(), "the triggers recorded nothing")
    began = time.monotonic()
    shop.db.execute("COMMIT")
    while shop.db.execute(_NEWEST_ENTRY).fetchone():
        require(time.monotonic() < began + _PATIENCE, "the feed did not finish")
        time.sleep(_POLL)
    seconds = time.monotonic() - began
    found = shop.stored(keys).values()
    require(len(found) == len(keys), "Redis did not have every value")
    require(not any(each.fresh and each.price != price for each in found), "a changed key was not marked")
    return seconds
