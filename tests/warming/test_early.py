"""Keys whose slots are near enough to be taken early, along with a key that is due."""

import itertools
import time

import pytest

from tests.support import wait_until
from warmer.policy import timing
from warmer.warming import Nudge


@pytest.fixture(params=[{}, {"batch": 10}], ids=["single", "batched"])
def near(request, rig, origin):
    """The cache keeps this key, whose slot is days away, and -1."""
    settings = origin.cache(ttl="1000d", **request.param)
    cache = rig.define(item=settings).caches["item"]
    cycle, early, now = timing.cycle(cache), timing.earliness(cache), time.time()
    key = next(
        n for n in itertools.count() if 0.1 < (timing.next_slot(str(n), cycle, now) - now) / early < 0.9
    )
    rig.define(item=settings | {"keep": [-1, key]})
    return key


def refresh(worker):
    worker.run(Nudge("resolve", "item"))
    worker.run(Nudge("refresh", "item"))


def test_a_key_that_a_worker_has_just_loaded_is_not_loaded_again(rig, origin, near):
    worker = rig.worker()
    refresh(worker)
    rig.reader().cache("item").invalidate(-1)
    refresh(worker)
    assert sorted(origin.keys()) == [-1, -1, near]


def test_a_key_that_a_reader_has_just_loaded_is_not_loaded_again_and_keeps_a_slot_in_time(rig, origin, near):
    rig.reader().cache("item").get(near)
    refresh(rig.worker())
    assert sorted(origin.keys()) == [-1, near]
    bound = rig.bound("item")
    entry = bound.entries.reads.fetch([str(near)])[str(near)]
    due_at = rig.redis.admin.zscore("warmer:{0}:item:due", str(near))
    assert entry.loaded_at + timing.cycle(bound.settings) < due_at < entry.expires_at - entry.margin / 2


@pytest.mark.parametrize("batch", [{}, {"batch": 10}], ids=["single", "batched"])
def test_a_key_whose_slot_is_just_beyond_its_head_start_is_not_loaded_again_at_once(rig, origin, batch):
    settings = origin.cache(ttl="1d", **batch)
    cache = rig.define(item=settings).caches["item"]
    cycle, head_start, soon = timing.cycle(cache), timing.head_start(cache), time.time() + 2
    after = soon + head_start
    key = next(n for n in itertools.count() if timing.next_slot(str(n), cycle, after) < after + 0.5)
    rig.define(item=settings | {"keep": [-1, key]})
    refresh(worker := rig.worker())
    wait_until(lambda: time.time() > soon + 0.5)
    rig.reader().cache("item").invalidate(-1)
    refresh(worker)
    assert origin.keys().count(key) == 1
