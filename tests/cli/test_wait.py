"""`warmer wait`."""

import contextlib
import threading

import pytest

from tests.cli.shop import shop as shop
from tests.support import wait_until
from tests.warming.rig import Staff, moment
from warmer.config import load_schedule
from warmer.warming import readiness


def running(**parts):
    return contextlib.closing(Staff(load_schedule(), **parts))


def passes(shop, fresh="100%"):
    status, out, err = shop.run("wait", "--fresh", fresh, "--timeout", "20s")
    assert (status, err) == (0, "")
    return out


def falls_short(shop, *complaints, fresh="95%"):
    """Each look fails, and in the end for these reasons."""

    def complains():
        status, _, err = shop.run("wait", "--timeout", 0, "--fresh", fresh)
        assert status == 1
        return all(each in err for each in complaints)

    wait_until(complains, what=str(complaints))


def test_it_passes_once_this_version_is_warm_and_not_for_the_one_before(shop):
    falls_short(shop, "no worker of this version and no beat", "product: this version of it is not running")
    with running():
        assert "product: 3 of 3 kept keys are fresh" in passes(shop)
        shop.edit("SELECT id, name FROM", "SELECT id, name, 1 AS n FROM")
        shop.run("warm", "--all")
        falls_short(shop, "no worker of this version is", "product: this version of it is not running")
        with running(beat=False):
            passes(shop)


def test_a_schedule_that_keeps_nothing_yet_still_needs_its_workers(shop):
    shop.edit("keep: {sql: SELECT id FROM products WHERE id BETWEEN 1 AND 3}", "")
    with running(workers=0):
        falls_short(shop, "the schedule: no worker of this version is running")
        with running(beat=False):
            assert "product: keeps no keys at present" in passes(shop)


def test_it_names_a_key_set_that_fails(shop):
    shop.edit("SELECT id FROM products WHERE id BETWEEN", "SELECT id FROM gone WHERE id BETWEEN")
    with running():
        falls_short(shop, "product: its kept keys are not resolved", "no such table: gone", fresh="0%")


def test_it_waits_for_the_keys_of_an_event_whose_lead_has_opened(shop):
    at, _ = moment(60)
    shop.add(f"events: {{sale: {{at: '{at}', lead: 1h, warm: {{product: {{sql: SELECT id FROM sale}}}}}}}}")
    with running():
        falls_short(shop, "the keys of event sale are not resolved", "no such table: sale")
        shop.sql("CREATE TABLE sale AS SELECT 4 AS id")
        assert "product: 4 of 4" in passes(shop)


def test_it_waits_for_an_events_table_and_for_the_keys_of_its_open_rows(shop):
    table = "{origin: db, sql: 'SELECT id, starts_at FROM sales', every: 100ms}"
    shop.add(f"events: {{sales: {{from: {table}, lead: 1h, warm: {{product: [4]}}}}}}")
    with running():
        falls_short(shop, "product: the table of event sales has not been read")
        shop.sql(f"CREATE TABLE sales AS SELECT 7 AS id, {moment(60)[1]} AS starts_at")
        assert "product: 4 of 4" in passes(shop)


def test_it_waits_for_the_hot_keys_and_says_when_a_pause_is_in_the_way(shop):
    shop.redis.admin.zadd(f"{shop.name}:{{0}}:weather:hot", {"oslo:2027-01-01": 1})
    shop.run("pause", "weather")
    with running():
        falls_short(shop, "weather: its hot keys are not resolved; it is paused")


def test_the_share_decides_and_a_failing_load_is_named(shop):
    shop.edit("keep: none", "keep: [a, b, c, d]")
    shop.api.values = {f"/word?is={text}": b"<html>" if text == "a" else 1 for text in "abcd"}
    with running():
        falls_short(
            shop, "word: 3 of 4 kept keys are fresh, which is under 76%", "not with JSON", fresh="76%"
        )
        passes(shop, "75%")


def test_one_cold_key_is_found_among_more_than_a_sample(shop):
    shop.sql(
        "WITH RECURSIVE n(i) AS (SELECT 5 UNION ALL SELECT i + 1 FROM n LIMIT 9996) "
        "INSERT INTO products SELECT i, i FROM n"
    )
    shop.edit("BETWEEN 1 AND 3", "> 0")
    with running():
        assert "product: 10,000 of 10,000" in passes(shop)
        shop.redis.admin.delete(f"{shop.name}:{{0}}:product:v:77")
        falls_short(shop, "product: 9,999 of 10,000", fresh="100%")


def test_it_outlasts_a_redis_that_is_away(shop, monkeypatch):
    shop.redis.kill()
    falls_short(shop, "Redis: Redis at", "Not warm after")
    looks, look = [], readiness.Readiness.look
    monkeypatch.setattr(readiness.Readiness, "look", lambda self: looks.append(1) or look(self))
    back = threading.Thread(target=lambda: wait_until(lambda: len(looks) > 1) and shop.redis.start())
    back.start()
    with running():
        passes(shop)
    back.join()


@pytest.mark.parametrize(
    ("words", "complaint"), [("--fresh 95", "like 10%"), ("--timeout soon", "--timeout")]
)
def test_a_doubtful_option_is_refused(shop, words, complaint):
    status, _, err = shop.run("wait", *words.split())
    assert status == 2 and complaint in err
