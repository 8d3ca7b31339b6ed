"""A sale that changes, in the table and in the schedule, after its keys were staged."""

import time

import pytest

import warmer
from tests.support import wait_until
from tests.warming.rig import moment, sleep_until
from warmer.store.index import URGENT
from warmer.store.index_state import KeySource
from warmer.warming import Nudge
from warmer.warming.agenda import RESOLVE_SLOTS

KEYS = [1, 2, 3]


class Shop:
    """`plan` writes a sale into the table, and gives a rig for the schedule that goes with it."""

    def __init__(self, rig, origin):
        self._rig, self._origin = rig, origin
        origin.answer = lambda key: self.price(key, round(warmer.context().as_of.timestamp(), 6))

    def plan(self, when, *, name="sale", hold=600, keys=KEYS, **settings):
        at, start = when or (None, 0)
        self.start, self.end, self.keys = start, start + hold, keys
        sale = {"at": at, "lead": 1000, "hold": hold, "warm": {"price": {"keys": keys, "cutover": True}}}
        price = self._origin.cache(ttl="1000d", **settings)
        return self._rig.version(db={"timeout": "60s"}, price=price, events={name: sale} if when else {})

    def price(self, key, at):
        return "sale" if key in self.keys and self.start <= at < self.end else "usual"

    def wait_staged(self, version):
        version.wait_warm("price", self.keys, "sale", at=self.start + 0.001)
        version.wait_warm("price", self.keys, "usual")

    def wait_right(self, version, *instants):
        """Until Redis has the table's prices for each of these times."""
        expected = [{key: self.price(key, at) for key in KEYS} for at in instants]
        wait_until(lambda: [version.stored("price", KEYS, at) for at in instants] == expected)


@pytest.fixture
def shop(rig, origin):
    return Shop(rig, origin)


CHANGES = {
    "put off": lambda when: {"when": moment(400)},
    "put off past its lead": lambda when: {"when": moment(3600)},
    "put off to its old end": lambda when: {"when": moment(when[1] + 600 - time.time())},
    "brought forward": lambda when: {"when": moment(50)},
    "cancelled": lambda when: {"when": None},
    "renamed": lambda when: {"when": when, "name": "clearance"},
    "shorter": lambda when: {"when": when, "hold": 100},
    "longer": lambda when: {"when": when, "hold": 800},
    "fewer keys": lambda when: {"when": when, "keys": [1, 2]},
}


@pytest.mark.parametrize("old_fleet", ["stopped", "running"])
@pytest.mark.parametrize("change", CHANGES)
def test_what_redis_holds_follows_the_newer_schedule(shop, change, old_fleet):
    when = moment(100)
    old = shop.plan(when)
    staff = old.start()
    shop.wait_staged(old)
    old.wait_warm("price", KEYS, "usual", at=shop.end + 0.001)
    instants = [shop.start, shop.end]
    if old_fleet == "stopped":
        staff.close()
    new = shop.plan(**CHANGES[change](when))
    new.start()
    instants += (
        [shop.start, shop.end] if 0 < shop.start < time.time() + 1000 and shop.end < when[1] + 900 else []
    )
    shop.wait_right(new, *(at + step for at in instants for step in (-0.01, 0.01)))


@pytest.mark.parametrize("newer", [{"beat": False}, {"workers": 0}], ids=["a worker", "a beat"])
def test_local_copies_and_prefetches_do_not_go_live_at_the_old_time(shop, newer):
    old = shop.plan(moment(7))
    old_start, cache = shop.start, old.reader().cache("price")
    old.start()
    shop.wait_staged(old)
    wait_until(lambda: cache.get(1) == "usual" and cache.lookup(1).source == "local")
    assert old.observer.fleet.beat() is None and old.observer.fleet.upcoming

    shop.plan(moment(3600)).start(**newer)

    sleep_until(old_start + 0.05)
    assert [(each.value, each.stale) for each in map(cache.lookup, KEYS)] == [("usual", False)] * 3
    old.observer.fleet.beat()
    assert old.observer.fleet.upcoming == []
    old.wait_kept("price", [])


def test_an_older_definition_stages_its_own_values_for_the_new_time(shop):
    old = shop.plan(moment(100))
    old.start()
    shop.wait_staged(old)
    old_start, new = shop.start, shop.plan(moment(300), version="2")
    new.start()
    for version in (old, new):
        shop.wait_right(version, old_start + 1, shop.start - 1, shop.start + 1)


@pytest.mark.parametrize("old_fleet", ["stopped", "running"])
def test_a_rollback_brings_the_old_time_back(shop, old_fleet):
    when = moment(100)
    old = shop.plan(when)
    first = old.start()
    shop.wait_staged(old)
    if old_fleet == "stopped":
        first.close()
    new = shop.plan(moment(300), hold=100)
    second = new.start()
    shop.wait_right(new, when[1] + 1, shop.start + 1, shop.end + 1)
    moved_end = shop.end
    second.close()
    shop.plan(when)
    if old_fleet == "stopped":
        old.start()
    shop.wait_right(old, shop.start - 1, shop.start + 1, moved_end + 1, shop.end + 1)


def test_a_sale_that_went_live_before_the_deploy_that_puts_it_off_is_taken_back(shop):
    old = shop.plan(moment(2))
    cache, staff = old.reader().cache("price"), old.start()
    shop.wait_staged(old)
    staff.close()
    sleep_until(shop.start + 0.01)
    assert cache.get(1) == "sale"
    shop.plan(moment(3600)).start()
    wait_until(lambda: cache.get_many(KEYS) == dict.fromkeys(KEYS, "usual"))


def test_a_hold_that_is_extended_in_mid_sale_leaves_the_keys_warm(shop):
    when = moment(-10)
    old = shop.plan(when, hold=100)
    old.start()
    old.wait_warm("price", KEYS, "usual", at=shop.end + 1)
    old.wait_warm("price", KEYS, "sale")
    old_end, new = shop.end, shop.plan(when, hold=200)
    new.start()

    def extended():
        assert new.stored("price", KEYS) == dict.fromkeys(KEYS, "sale")
        return new.stored("price", KEYS, old_end + 1) == dict.fromkeys(KEYS, "sale")

    wait_until(extended)


def test_a_value_that_is_being_staged_as_the_sale_is_cancelled_is_not_stored(shop, origin):
    old = shop.plan(moment(100))
    old.reader().cache("price").get_many(KEYS)
    origin.gate.clear()
    old.start()
    wait_until(lambda: any(call.as_of == pytest.approx(shop.start, abs=0.01) for call in origin.calls))
    old_start, new = shop.start, shop.plan(None)
    new.start()
    old.wait_kept("price", [])
    origin.gate.set()
    wait_until(lambda: not origin.active)
    shop.wait_right(new, old_start + 1)


def test_another_app_in_the_same_namespace_has_no_say_in_a_sale(rig, origin):
    def app(host, events):
        price = origin.cache(ttl="1000d", keep=[9])
        return rig.version(db={"url": f"postgresql://{host}/shop"}, price=price, events=events)

    at, start = moment(100)
    sale = {"at": at, "lead": 1000, "warm": {"price": {"keys": KEYS, "cutover": True}}}
    production = app("production.invalid", {"sale": sale})
    production.start()
    production.wait_warm("price", KEYS, at=start + 1)
    staging = app("staging.invalid", {})
    staging.start()
    staging.wait_warm("price", [9])
    for version in (staging, production):
        assert "withdrawn" not in version.worker().run(Nudge("resolve", "price", RESOLVE_SLOTS[-1]))
    assert len(production.stored("price", KEYS, start + 1)) == len(KEYS)
    assert staging.reader().cache("price").get(KEYS[0])
    assert staging.stored("price", KEYS[:1], start + 1), "the other app's sale cut its value short"


def test_a_pause_does_not_let_a_cancelled_sale_go_live(shop):
    old = shop.plan(moment(100))
    old.start()
    shop.wait_staged(old)
    old.observer.fleet.pause("cache:price", time.time() + 3600)
    old_start, new = shop.start, shop.plan(None)
    new.start()
    wait_until(lambda: not new.stored("price", KEYS, old_start + 1))


@pytest.mark.parametrize("change", [lambda cache: cache.invalidate(1), lambda cache: cache.clear()])
def test_the_end_of_the_hold_is_not_staged_before_its_own_lead(shop, origin, change):
    version = shop.plan(moment(-1), hold=7200)
    worker = version.worker()
    for _ in range(2):
        for slot in RESOLVE_SLOTS:
            worker.run(Nudge("resolve", "price", slot))
        worker.run(Nudge("refresh", "price"))
        version.wait_warm("price", KEYS, "sale")
        assert max(call.as_of for call in origin.calls) < shop.end - 1
        change(version.reader().cache("price"))


def test_opening_an_event_does_not_let_an_older_value_do_for_a_key_that_is_claimed(shop):
    version = shop.plan(moment(100))
    bound, now = version.bound("price"), time.time()
    bound.index.poll()
    source = KeySource("event:sale:1.000", now + 600)
    bound.index.keep(["1"], now, True, source, 0, [(URGENT, now)])
    assert bound.index.claim(URGENT, {0: 1}, now + 1, now).due
    bound.index.keep(["1"], now, True, source, 0, [(URGENT, now - 900)])
    assert bound.index.claim(URGENT, {0: 1}, now + 60, now).due["1"] >= now
