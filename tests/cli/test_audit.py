import json
import time
from types import SimpleNamespace

import pytest

import warmer
from tests.cli.shop import shop as shop
from tests.support import Cluster
from warmer.monitor import audit
from warmer.store import scan


@pytest.fixture(autouse=True)
def meanwhile(monkeypatch):
    """What happens while the audit waits between its looks, in place of the wait."""
    steps = []
    monkeypatch.setattr(audit, "time", SimpleNamespace(sleep=lambda seconds: steps and steps.pop(0)()))
    return steps


def stored(shop):
    """All but the ledger, which counts the audit's calls as it does any others."""
    names = [name for name in shop.redis.admin.keys("*:product:*") if ":ledger:" not in name]
    return {name: shop.redis.admin.dump(name) for name in names}


def test_right_values_pass_whether_they_are_kept_absent_or_without_a_key(shop):
    shop.run("warm", "product", 1, 4, 99)
    shop.run("warm", "total")
    assert shop.run("audit", "product") == (0, "product: 0 wrong of 3 keys checked (0%)\n", "")
    assert shop.run("audit", "product", "--sample", 2)[1] == "product: 0 wrong of 2 keys checked (0%)\n"
    assert shop.run("audit", "total")[:2] == (0, "total: 0 wrong of 1 key checked (0%)\n")


def test_changed_deleted_and_new_rows_are_wrong_and_redis_is_left_as_it_was(shop):
    shop.run("warm", "product", 1, 2, 3, 99)
    shop.sql("UPDATE products SET name = 'coffee' WHERE id = 1")
    shop.sql("UPDATE products SET id = 99 WHERE id = 2")
    before = stored(shop)
    assert shop.run("audit", "product") == (
        1,
        "product: 3 wrong of 4 keys checked (75%)\n  wrong: 1, 2, 99\n",
        "",
    )
    assert stored(shop) == before


def test_a_key_that_goes_stale_is_mended_or_keeps_being_written_is_not_wrong(shop, meanwhile):
    def write():
        shop.run("warm", "product", 3)
        shop.sql("UPDATE products SET name = name || '!' WHERE id = 3")

    def catch_up():
        shop.run("invalidate", "product", 1, "--soft")
        shop.run("warm", "product", 2)
        write()

    shop.run("warm", "product")
    shop.sql("UPDATE products SET name = 'new'")
    meanwhile += catch_up, write
    status, out, _ = shop.run("audit", "product")
    assert status == 0 and not meanwhile
    assert "0 wrong of 1 key checked" in out and "not judged: 2 keys" in out


def test_a_value_that_is_replaced_by_another_wrong_one_is_wrong(shop, meanwhile):
    shop.run("warm", "product", 1)
    shop.sql("UPDATE products SET name = 'new'")
    with warmer.Reader(shop.path) as reader:
        meanwhile.append(lambda: reader.cache("product").set(1, {"id": 1, "name": "made up"}))
        assert "wrong: 1\n" in shop.run("audit", "product")[1]


def test_nothing_to_check_is_not_a_pass(shop):
    shop.run("warm", "product", 1)
    shop.run("invalidate", "product", 1, "--soft")
    status, out, _ = shop.run("audit", "product")
    assert status == 1 and "nothing to check" in out
    shop.redis.kill()
    status, out, err = shop.run("audit", "product")
    assert (status, out) == (1, "") and "unreachable" in err


def test_keys_that_fail_to_load_are_named_and_are_not_a_pass(shop):
    shop.api.values = lambda path: path
    shop.run("warm", "word", "a", "b")
    shop.api.values = lambda path: b"<html>" if path.endswith("a") else path
    status, out, err = shop.run("audit", "word")
    assert (status, out) == (1, "word: 0 wrong of 1 key checked (0%), and 1 failed to load\n")
    assert err.startswith("  a: ")
    shop.api.mode = "500"
    assert shop.run("audit", "word")[:2] == (1, "word: no key could be checked, and 2 failed to load\n")


def test_a_wrong_key_cannot_steer_the_terminal(shop):
    shop.run("warm", "word", "\x1b[2J\n\u202e")
    shop.api.values = lambda path: "other"
    status, out, _ = shop.run("audit", "word")
    assert status == 1 and len(out.splitlines()) == 2 and out.replace("\n", "").isprintable()


def test_loads_keep_to_the_origins_budget(shop):
    shop.api.values = lambda path: path
    shop.run("warm", "word", *range(10))
    shop.edit("rate: 200/s", "rate: 20/s, concurrency: 1")
    shop.api.delay, since = 0.01, time.time()
    assert shop.run("audit", "word")[0] == 0
    times = [call.at for call in shop.api.calls if call.at > since]
    assert len(times) == 10 and times[-1] - since > 8 / 20


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("SELECT name FROM products", 0),
        ("SELECT name, 0 * rank() OVER (PARTITION BY 1 ORDER BY 1) AS zero FROM products", 0),
        ("SELECT name FROM products ORDER BY id", 1),
    ],
)
def test_the_order_of_rows_counts_only_if_the_query_gives_one(shop, query, status):
    shop.add(f"  names: {{origin: db, sql: '{query}', rows: many, ttl: 1h}}")
    shop.run("warm", "names")
    shop.sql("UPDATE products SET id = 50 WHERE id = 1")
    assert shop.run("audit", "names")[0] == status
    shop.sql("UPDATE products SET name = 'cup' WHERE id = 50")
    assert shop.run("audit", "names")[0] == 1


FUNCTIONS = """
import warmer
reader = warmer.Reader("schedules")
PRICES = {1: 10, 2: 20, 3: 30}

class Gone(Exception):
    pass

@reader.cached(ttl="1h", name="price", answer_on=Gone)
def price(id: int):
    print("loading")
    if id not in PRICES:
        raise Gone
    return {"price": PRICES[id]}

@reader.cached(ttl="1h", name="mine", key_by=lambda user: user["id"])
def mine(user):
    return user
"""


def test_a_cached_function_is_audited_if_its_key_is_enough_to_call_it(shop):
    shop.module(FUNCTIONS)
    shop.add(f"imports: [{shop.name}]")
    status, _, err = shop.run("audit", "mine")
    assert status == 2 and "only a caller can load 'mine'" in err
    module = __import__(shop.name)
    with module.reader:
        assert [module.price(id)["price"] for id in (1, 2, 3)] == [10, 20, 30]
        module.PRICES = {1: 10, 2: 21}
        status, out, _ = shop.run("audit", "price")
        assert status == 1 and out.endswith("price: 2 wrong of 3 keys checked (66.7%)\n  wrong: 2, 3\n")
        assert shop.redis.admin.keys("*:price:v:3")


def test_in_a_large_redis_the_search_is_bounded_and_falls_back_on_kept_keys(shop, monkeypatch):
    shop.run("warm", "product")
    shop.redis.admin.mset({f"other:{number}": 1 for number in range(20_000)})
    shop.redis.admin.zadd(f"{shop.name}:{{0}}:product:due", dict.fromkeys("\x00123", 1))
    monkeypatch.setattr(scan, "STEP", 10)
    monkeypatch.setattr(audit, "_LEAST_STEPS", 5)
    status, out, err = shop.run("audit", "product", "--sample", 5)
    assert status == 0 and "of 3 keys" in out and "too large" in err
    assert shop.redis.admin.info("commandstats")["cmdstat_scan"]["calls"] == 5


def test_on_a_cluster_every_primary_is_searched(shop):
    with Cluster() as cluster:
        shop.edit(f"redis: {shop.redis.url}", f"redis: {json.dumps(cluster.setting)}")
        shop.run("warm", "product", *range(100))
        shop.sql("DELETE FROM products WHERE id = 4")
        assert shop.run("audit", "product")[1] == "product: 1 wrong of 100 keys checked (1%)\n  wrong: 4\n"
