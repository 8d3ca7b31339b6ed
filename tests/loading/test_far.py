"""A distant Redis: a call that ends passes its slot on, and the budget still holds."""

import pytest

from tests.loading.test_budget import EVENT, READER, ROUTINE, contest, share
from tests.support import Proxy
from tests.warming.rig import Origin, busiest
from warmer.loading.origin_queue import OriginQueue
from warmer.policy.budget import background_slots, burst

pytestmark = pytest.mark.usefixtures("far")


@pytest.fixture
def rig(rig):
    with Proxy(rig.redis, delay=0.01) as proxy:
        rig.redis = proxy
        yield rig
        rig.stack.close()


@pytest.fixture
def passed_on(monkeypatch):
    counted, pass_on = [], OriginQueue._pass_on
    monkeypatch.setattr(
        OriginQueue, "_pass_on", lambda *both: counted.append(start := pass_on(*both)) or start
    )
    return counted


@pytest.mark.parametrize("workers", [1, 2])
def test_slots_are_passed_on_and_never_more_are_in_use_than_allowed(rig, passed_on, workers):
    origin = Origin(delay=0.004)
    rig.define(db={"rate": 100_000, "concurrency": 8}, item=origin.cache(keep=list(range(600)), ttl="1000d"))
    rig.start(workers=workers)
    rig.wait_warm("item", range(600), timeout=60)
    assert sorted(origin.keys()) == list(range(600))
    assert max(call.concurrency for call in origin.calls) <= background_slots(8)
    assert any(passed_on)


def test_spare_tokens_come_out_of_the_rate(rig):
    origin = Origin(delay=0.004)
    rig.define(db={"rate": 200, "concurrency": 3}, item=origin.cache(keep=list(range(400)), ttl="1000d"))
    rig.start()
    rig.wait_warm("item", range(400), timeout=60)
    assert busiest([call.at for call in origin.calls], 1.0) <= 200 + 2 * burst(200)


def test_readers_still_go_first_and_background_work_keeps_its_fifth(rig):
    shares = contest(rig, {"concurrency": 4}, [(READER,), (EVENT, ROUTINE)], 200, 0.003)
    assert 0.18 <= share(shares, EVENT, ROUTINE) <= 0.5


def test_no_process_keeps_the_only_slot_from_the_readers_of_others(rig):
    shares = contest(rig, {"concurrency": 1}, [(READER,)] * 3, 100, 0.003)
    assert min(shares.values()) > 0.04
