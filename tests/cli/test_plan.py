import json

import pytest

from tests.cli.shop import shop as shop
from tests.support import Fleet, wait_until
from warmer.cli import chart
from warmer.monitor.forecast import facts

EVENTS = """
timezone: Asia/Shanghai
events:
  sale: {cron: "0 0 11 11 *", lead: 10m, hold: 1h, warm: {product: {sql: SELECT id FROM products}}}
  import: {warm: {product: kept}}
"""
NOVEMBER = ("--from", "2040-11-10 23:00", "--until", "3h")


def plan(shop, *words):
    status, out, err = shop.run("plan", "--json", *words)
    assert status == 0, err
    return json.loads(out)


def product(found):
    return next(cache for cache in found["caches"] if cache["name"] == "product")


@pytest.mark.parametrize("redis", ["private", "dead", "frozen"])
def test_plan_needs_no_redis(shop, redis):
    shop.add(EVENTS)
    if redis == "private":
        shop.edit(f"redis: {shop.redis.url}", "")
    else:
        shop.redis.kill() if redis == "dead" else shop.redis.freeze()
    found = plan(shop, *NOVEMBER)
    (sale,) = found["events"]
    assert (sale["name"], sale["starts_at"], sale["fits"]) == ("sale", "2040-11-10T16:00:00Z", True)
    assert sale["keys"] == {"product": {"count": 5, "basis": "counted"}}
    assert [event["name"] for event in found["triggered"]] == ["import"] and "Redis" in found["unmeasured"]


def test_the_text_has_both_times_a_chart_and_the_remedy(shop):
    shop.add(EVENTS)
    shop.edit('shop.db"}', 'shop.db", rate: 6/min}')
    shop.edit("lead: 10m", "lead: 10s")
    shop.redis.kill()
    status, out, _ = shop.run("plan", *NOVEMBER)
    row = next(line for line in out.splitlines() if line.startswith("sale"))
    assert status == 0 and "2040-11-11 00:00 CST  2040-11-10 16:00" in row and row.endswith("NO")
    assert "limit 6/min │" in out and "█" in out and "would fit with `lead: " in " ".join(out.split())
    would_fit = plan(shop, *NOVEMBER)["events"][0]["would_fit"]
    shop.edit("lead: 10s", f"lead: {would_fit['lead']}")
    assert plan(shop, *NOVEMBER)["events"][0]["fits"] is True


def test_without_until_each_event_shows_its_next_start_however_far(shop):
    shop.add(EVENTS)
    assert [e["starts_at"] for e in plan(shop, "--from", "2041-01-01")["events"]] == ["2041-11-10T16:00:00Z"]
    assert plan(shop, "--from", "2041-01-01", "--until", "2041-02-01")["events"] == []


def test_keys_that_cannot_be_counted_are_unknown_and_never_fit(shop):
    shop.add(EVENTS)
    assert plan(shop, *NOVEMBER, "--offline")["events"][0]["fits"] is None
    (shop.folder / "shop.db").unlink()
    (sale,) = plan(shop, *NOVEMBER)["events"]
    assert sale["fits"] is None and "does not exist" in sale["unknown"]
    assert "unknown" in shop.run("plan", *NOVEMBER)[1]


def test_a_key_set_that_hangs_is_given_up(shop, monkeypatch):
    monkeypatch.setattr(facts, "PATIENCE", 0.0)
    shop.module("import threading\ngate = threading.Event()\ndef keys():\n    gate.wait(30)\n    return []")
    shop.edit("rate: 200/s", "timeout: 200ms")
    shop.add(
        f"events: {{sale: {{at: 2040-01-01, lead: 1m, warm: {{word: {{python: '{shop.name}:keys'}}}}}}}}"
    )
    assert "took over 200ms" in plan(shop)["events"][0]["unknown"]
    __import__(shop.name).gate.set()


def test_what_workers_measured_is_used_until_the_key_set_is_edited(shop):
    with Fleet(shop.path.parent):
        wait_until(
            lambda: (found := product(plan(shop, "--offline")))["load_time"] and found["kept"]["count"]
        )
    measured = product(plan(shop, "--offline"))
    assert measured["kept"] == {"count": 3, "basis": "measured"} and measured["value_size"] > 0
    shop.edit("BETWEEN 1 AND 3", "BETWEEN 1 AND 4")
    assert product(plan(shop))["kept"] == {"count": 4, "basis": "counted"}


def test_the_memory_forecast_is_near_what_redis_uses(shop):
    shop.sql(
        "WITH RECURSIVE n(i) AS (SELECT 10 UNION ALL SELECT i + 1 FROM n WHERE i < 12000) "
        "INSERT INTO products SELECT i, hex(randomblob(100)) FROM n"
    )
    shop.edit("BETWEEN 1 AND 3", "> 0")
    shop.edit('tags: ["product:{id}"]', "")
    admin = shop.redis.client()  # some names are not text
    with Fleet(shop.path.parent):
        wait_until(lambda: admin.dbsize() > 11_995, 60)
        wait_until(lambda: product(plan(shop, "--offline"))["value_size"])  # it comes with a heartbeat
    names = list(admin.scan_iter("*:product:*", 5000))
    with admin.pipeline(transaction=False) as pipeline:
        for name in names:
            pipeline.memory_usage(name, samples=0)
        used = sum(size or 0 for size in pipeline.execute())
    assert product(plan(shop))["memory"] == pytest.approx(used, rel=0.25)


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["--from", "11/11/2040"], "year first"),
        (["--until", "2040"], "year first"),
        (["--until", "soon"], "not a duration"),
        (["--from", "2040-01-02", "--until", "2040-01-01"], "later than --from"),
    ],
)
def test_a_period_that_makes_no_sense_is_refused(run, tmp_path, words, told):
    (tmp_path / "s.yaml").write_text("caches: {one: {python: 'a:b', ttl: 1h}}")
    status, output = run("plan", "-s", "s.yaml", *words)
    assert status == 2 and told in output


def test_a_brief_spike_shows_in_a_chart_of_a_long_period():
    values = chart.peaks([(0, 5000, 1), (5000, 5001, 100), (5001, 7500, 50)], 0, 10_000, 4)
    assert chart.bars(values, 100, 2) == ["╌╌█╌", "▁▁█ "]
