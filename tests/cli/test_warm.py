import json
from datetime import UTC, datetime, timedelta

from tests.cli.shop import shop as shop
from tests.support import Fleet, wait_until

PRICES = """
import json, warmer

def price(id):
    with open("calls", "a") as calls:
        print(json.dumps(warmer.context().as_of.timestamp()), file=calls)
    return id
"""


def test_warm_reloads_the_kept_set_even_while_it_is_fresh(shop):
    assert "product: 3 loaded, 0 absent, 0 failed" in shop.run("warm", "product")[1]
    shop.sql("UPDATE products SET name = 'new'")
    assert shop.run("warm", "product")[0] == 0
    found = shop.lookup("product", 3)
    assert (found.source, found.value["name"]) == ("redis", "new")
    assert shop.lookup("product", 4).source == "origin"


def test_warm_takes_named_keys_and_a_cache_without_any(shop):
    status, out, _ = shop.run("warm", "product", "-5", 4, 4, 99)
    assert status == 0 and "2 loaded, 1 absent, 0 failed" in out
    assert shop.run("warm", "total")[0] == 0
    assert shop.lookup("product", -5).source == shop.lookup("total").source == "redis"


def test_warm_keeps_to_the_budget(shop):
    shop.edit("rate: 200/s", "rate: 40/s, concurrency: 2")
    shop.api.delay = 0.01
    assert shop.run("warm", "word", *range(30))[0] == 0
    assert shop.api.count() == 30 and shop.api.peak_concurrency <= 2
    assert shop.api.calls[-1].at - shop.api.calls[0].at > 0.4


def test_a_failed_key_is_named_fails_the_command_and_keeps_its_old_value(shop):
    shop.api.values = {"/word?is=a": "old", "/word?is=b": "old"}
    shop.run("warm", "word", "a", "b")
    shop.api.values = {"/word?is=a": b"<html>", "/word?is=b": "new"}
    status, out, err = shop.run("warm", "word", "a", "b")
    assert status == 1 and "1 loaded, 0 absent, 1 failed" in out and "  a: " in err
    assert [shop.lookup("word", key).value for key in "ab"] == ["old", "new"]


def test_a_value_that_redis_does_not_store_fails_the_command(shop):
    shop.api.values = lambda path: shop.redis.kill()
    status, out, err = shop.run("warm", "word", "a")
    assert status == 1 and "1 failed" in out and "Redis did not store it" in err


def test_a_broken_key_query_fails_the_event_but_not_its_other_caches(shop):
    shop.add("events: {sale: {hold: 1h, warm: {product: {sql: SELECT id FROM gone}, word: {keys: [a]}}}}")
    status, out, err = shop.run("warm", "--event", "sale")
    assert status == 1 and "no such table: gone" in err and "word: 1 loaded" in out
    assert "No beat or worker is running" in err


def test_today_is_the_day_of_the_events_start(shop):
    shop.add("events: {eve: {lead: 1d, warm: {weather: {keys: [{city: oslo, day: today}]}}}}")
    days = {datetime.now(UTC)}
    assert shop.run("warm", "--event", "eve")[0] == 0
    days.add(datetime.now(UTC))
    (call,) = shop.api.calls
    assert call.path in {f"/oslo/{day + timedelta(days=1):%Y-%m-%d}" for day in days}


def test_workers_stage_a_warmed_event_without_loading_its_keys_again(shop):
    shop.module(PRICES)
    shop.add(f"  price: {{key: {{id: int}}, python: '{shop.name}:price', ttl: 1000d}}")
    shop.add("events: {sale: {lead: 1h, warm: {price: {keys: [1, 2, 3], cutover: true}}}}")
    shop.edit("keep: {sql: SELECT id FROM products WHERE id BETWEEN 1 AND 3}", "keep: none")
    assert shop.run("warm", "--event", "sale")[0] == 0

    def ahead():
        now = datetime.now(UTC).timestamp()
        return [json.loads(line) > now for line in (shop.folder / "calls").read_text().splitlines()]

    assert ahead() == [False] * 3
    with Fleet(shop.path.parent):
        wait_until(lambda: sum(ahead()) == 3 and not shop.redis.admin.keys("*:urgent"))
    assert ahead() == [False] * 3 + [True] * 3
