"""Cutovers whose occurrence was never opened. No value from before one may stay fresh."""

import contextlib
import time

import pytest

from tests.follow.shop import sqlite_db
from tests.support import Cluster, wait_until
from tests.warming.rig import Rig, moment, sleep_until
from tests.warming.sales import KEYS, Sales, ahead
from warmer.monitor.observer import Observer
from warmer.warming import Nudge, unopened
from warmer.warming.agenda import RESOLVE_SLOTS
from warmer.warming.from_table import table_polls


def define(rig, origin, times, keys=None, **cache):
    warm = {"price": (keys or {"keys": [1, 2]}) | {"cutover": True}}
    rig.define(price=origin.cache(ttl="1000d", **cache), events={"sale": {"lead": 1, "warm": warm} | times})


def broken():
    raise RuntimeError("no campaign table")


def resolve(rig):
    worker = rig.worker()
    return [worker.run(Nudge("resolve", "price", slot)) for slot in RESOLVE_SLOTS]


def pause(rig):
    rig.observer.fleet.pause("cache:price", time.time() + 3600)


def fresh(rig, at=None):
    return set(rig.stored("price", KEYS, at))


@pytest.mark.parametrize("keys, left", [(None, {3, 4}), ({"python": broken}, set())], ids=["listed", "not"])
def test_a_sale_that_no_worker_saw_ends_the_values_from_before_it(rig, origin, keys, left):
    define(rig, origin, {"at": moment(3600)[0]})
    rig.reader().cache("price").get_many(KEYS)
    at, start = moment(0.01)
    define(rig, origin, {"at": at, "hold": 0.01}, keys)
    sleep_until(start + 0.02)
    assert fresh(rig) == set(KEYS)
    resolve(rig)
    assert fresh(rig) == left
    rig.reader().cache("price").get_many(KEYS)
    assert not any("cut_off" in report for report in resolve(rig)) and fresh(rig) == set(KEYS)


def test_a_missed_occurrence_of_a_cron_event_counts_too(rig, origin):
    define(rig, origin, {"at": moment(3600)[0]})
    rig.reader().cache("price").get_many(KEYS)
    start, end = moment(-120)[0].replace(second=0, microsecond=0), ahead(0.01)
    cron = f"{start.minute} {start.hour} * * *"
    define(rig, origin, {"cron": cron, "timezone": "UTC", "hold": end - start.timestamp()})
    sleep_until(end + 0.01)
    resolve(rig)
    assert fresh(rig) == {3, 4}


def test_a_row_that_ended_while_the_workers_were_down_counts_too(rig, tmp_path):
    with sqlite_db(tmp_path / "shop.db") as db:
        sales = Sales(db)
        rig.define(**sales.settings(every=3600))
        rig.reader().cache("price").get_many(KEYS)
        sales.put(7, start := ahead(0.01), start + 0.01)
        rig.observer.store.app(rig.schedule).renew(None)
        (poll,) = table_polls(rig.observer.store, rig.schedule)
        poll.take(["id", "starts_at", "ends_at"], [(7, start, start + 0.01)], start - 1, start - 1)
        sleep_until(start + 0.02)
        resolve(rig)
        assert fresh(rig) == {3, 4}


@pytest.mark.parametrize("obstacle", ["pause", "query"])
def test_a_sale_that_cannot_be_opened_ends_all_values_at_its_start(rig, origin, monkeypatch, obstacle):
    monkeypatch.setattr(unopened, "LAST_CHANCE", 1000.0)
    at, start = moment(500)
    define(rig, origin, {"at": at, "lead": 600, "hold": 3600}, {"python": broken})
    cache = rig.reader().cache("price")
    cache.get_many([1, 3])
    if obstacle == "pause":
        pause(rig)
    rig.start()
    wait_until(lambda: not fresh(rig, start))
    cache.get(2)
    cache.set(4, "set")
    assert (fresh(rig, start - 0.01), fresh(rig, start)) == (set(KEYS), set())


def test_in_a_closed_window_the_old_price_is_served_stale_and_status_says_so(rig, origin, monkeypatch):
    monkeypatch.setattr("warmer.monitor.events._TIME_TO_CATCH_UP", 0.0)
    price = origin.cache(ttl="1d")
    rig.define(price=price)
    rig.reader().cache("price").get(1)
    window = {"at": moment(-100)[0], "for": "1h", "closed": True}
    sale = {"at": moment(0.01)[0], "lead": 10, "hold": 600, "warm": {"price": {"keys": [1], "cutover": True}}}
    rig.define(db={"windows": [window]}, price=price, events={"sale": sale})
    cache = rig.reader().cache("price")
    assert cache.get(1) == "value 1"
    rig.start()
    wait_until(lambda: cache.lookup(1).stale)
    assert (cache.get(1), len(origin.calls)) == ("value 1", 1)
    with Observer(rig.schedule) as observer:
        assert any("is not ready" in each.message for each in observer.snapshot().problems)


def test_an_opened_sale_spares_other_keys_in_a_pause_and_after_a_deploy(rig, origin, monkeypatch):
    monkeypatch.setattr(unopened, "LAST_CHANCE", 1000.0)
    at, start = moment(500)
    define(rig, origin, {"at": at, "lead": 600})
    rig.reader().cache("price").get_many(KEYS)
    resolve(rig)
    pause(rig)
    define(rig, origin, {"at": at, "lead": 600}, keep=[4])
    assert "cut_off" not in rig.worker().run(Nudge("resolve", "price", 3))
    assert fresh(rig, start) == {3, 4}


def test_all_values_end_on_a_cluster_too(origin, monkeypatch):
    monkeypatch.setattr(unopened, "LAST_CHANCE", 1000.0)
    with Cluster() as cluster, contextlib.ExitStack() as stack:
        rig, keys, (at, start) = Rig(cluster, stack), range(2000), moment(500)
        define(rig, origin, {"at": at}, batch=500)
        rig.reader().cache("price").get_many(keys)
        rig.wait_warm("price", keys, at=start)
        pause(rig)
        rig.start()
        wait_until(lambda: not rig.stored("price", keys, start))
        assert len(rig.stored("price", keys)) == len(keys)
