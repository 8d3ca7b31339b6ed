import time

import pytest

import warmer
from tests.support import wait_until
from tests.warming.rig import moment, sleep_until

KEYS = [1, 2, 3]


class Sale:
    """A price of "before", then `price` from the start, and "after" from the end of the hold."""

    def __init__(self, rig, origin, starts_in, *, lead=60, hold=600, **settings):
        at, self.start = moment(starts_in)
        self.end, self.price = self.start + hold, "sale"
        origin.answer = self._answer
        event = {"at": at, "lead": lead, "hold": hold, "warm": {"price": {"keys": KEYS, "cutover": True}}}
        price = origin.cache(**{"ttl": "1000d"} | settings)
        rig.define(db={"timeout": "60s"}, price=price, events={"sale": event})

    def at(self, instant):
        return "before" if instant < self.start else self.price if instant < self.end else "after"

    def _answer(self, key):
        return self.at(round(warmer.context().as_of.timestamp(), 6))


def test_values_switch_at_the_start_and_at_the_end_with_no_origin_call(rig, origin):
    sale = Sale(rig, origin, 2.5, hold=0.5)
    cache, plain = rig.reader().cache("price"), rig.reader().cache("price")
    assert cache.get(1) == "before"  # a local copy from before the event opened
    rig.start()
    rig.wait_warm("price", KEYS, "after", at=sale.end + 0.001)
    rig.wait_warm("price", KEYS, "sale", at=sale.start + 0.001)
    rig.wait_warm("price", KEYS, "before")
    calls, seen = len(origin.calls), set()
    while (began := time.time()) < sale.end + 0.3:
        result = cache.lookup(1)
        assert result.value in (sale.at(began), sale.at(time.time())) and not result.stale
        seen.add(result.value)
        time.sleep(0.001)
    assert seen == {"before", "sale", "after"}
    assert plain.get_many(KEYS) == dict.fromkeys(KEYS, "after")
    assert len(origin.calls) == calls


def test_running_readers_fetch_staged_values_ahead_so_redis_sees_no_read_at_the_start(rig, origin):
    sale = Sale(rig, origin, 4)
    cache = rig.reader().cache("price")
    cache.get(99)
    rig.start()
    sleep_until(sale.start + 0.01)
    results = [cache.lookup(key) for key in KEYS]
    assert [(each.value, each.source) for each in results] == [("sale", "local")] * 3


@pytest.mark.parametrize(
    "change",
    [
        lambda cache: cache.invalidate(1),
        lambda cache: cache.invalidate(1, soft=True),
        lambda cache: cache.set(1, "before"),
        lambda cache: cache.clear(),
    ],
    ids=["invalidate", "soft", "set", "clear"],
)
def test_a_change_in_the_lead_drops_the_staged_value_and_it_is_staged_again(rig, origin, change):
    sale = Sale(rig, origin, 50)
    rig.start()
    rig.wait_warm("price", KEYS, "sale", at=sale.start + 1)
    rig.wait_warm("price", KEYS, "before")
    sale.price = "corrected"
    change(rig.reader().cache("price"))
    assert rig.stored("price", [1], at=sale.start + 1) in ({}, {1: "corrected"})
    rig.wait_warm("price", [1], "corrected", at=sale.start + 1, timeout=8)
    rig.wait_warm("price", [1], "before")


def test_a_staged_value_is_not_served_early_even_when_it_is_the_only_one(rig, origin):
    sale = Sale(rig, origin, 50)
    staged_only = origin.answer

    def answer(key):
        if (value := staged_only(key)) == "before":
            raise ValueError("no price yet")
        return value

    origin.answer = answer
    rig.start()
    rig.wait_warm("price", KEYS, "sale", at=sale.start + 1)
    with pytest.raises(warmer.Unavailable):
        rig.reader().cache("price").get(1)


def test_a_load_that_spans_the_start_is_not_fresh_after_it_and_is_made_good(rig, origin):
    sale = Sale(rig, origin, 1.5)
    origin.gate.clear()
    rig.start()
    origin.wait_for(KEYS)
    sleep_until(sale.start + 0.05)
    origin.gate.set()
    seen = set()

    def warm():
        stored = rig.stored("price", KEYS)
        seen.update(stored.values())
        return len(stored) == len(KEYS)

    wait_until(warm, 8)
    assert seen == {"sale"}


def refuse_the_future(origin):
    honest = origin.answer

    def answer(key):
        if warmer.context().as_of.timestamp() > time.time() + 0.01:
            raise ValueError("prices are not published yet")
        return honest(key)

    origin.answer = answer


def test_keys_that_could_not_be_staged_are_loaded_at_the_start_with_no_read(rig, origin):
    sale = Sale(rig, origin, 1.5)
    refuse_the_future(origin)
    rig.start()
    sleep_until(sale.start)
    rig.wait_warm("price", KEYS, "sale", timeout=8)


def test_a_failure_to_stage_does_not_fail_a_miss(rig, origin):
    Sale(rig, origin, 50)
    refuse_the_future(origin)
    rig.start()
    rig.wait_warm("price", KEYS, "before")
    cache, since = rig.reader().cache("price"), time.time()
    cache.invalidate(1)  # has it staged again at once
    wait_until(lambda: any(call.keys == [1] and call.as_of > call.at > since for call in origin.calls))
    time.sleep(0.1)  # for the failure to reach Redis
    rig.redis.admin.delete("warmer:{0}:price:v:1")  # evicted
    assert rig.reader().cache("price").get(1) == "before"


def test_a_scheduler_that_comes_after_the_start_ends_the_earlier_values(rig, origin):
    sale = Sale(rig, origin, 0.7)
    cache = rig.reader().cache("price")
    cache.get_many(KEYS)
    sleep_until(sale.start)
    rig.start()
    rig.wait_warm("price", KEYS, "sale")
    wait_until(lambda: cache.get_many(KEYS) == dict.fromkeys(KEYS, "sale"))


def test_a_staged_value_is_renewed_when_the_lead_is_longer_than_the_ttl(rig, origin):
    sale = Sale(rig, origin, 3, ttl="2s", jitter=0, refresh_ahead="1500ms")
    rig.start()
    sleep_until(sale.start + 0.001)
    assert rig.stored("price", KEYS) == dict.fromkeys(KEYS, "sale")
    assert sum(call.keys == [1] and call.at < call.as_of for call in origin.calls) >= 2
