"""The local cache's bounds, through a reader; and its structures, against a model."""

import math
import random
import time

import pytest

import warmer
from tests.reader.rig import hold_locally, pass_time, seen
from warmer.config import LocalSettings
from warmer.policy.grace import Mark
from warmer.reader.item import Item
from warmer.reader.local import LocalCache
from warmer.store.entry import ABSENT, Entry


def held(rig, cache, keys):
    """The keys that `cache` can serve with neither Redis nor the origin."""
    rig.server.kill()
    rig.origin.error = ConnectionError("down")
    return [key for key in keys if cache.lookup(key).source == "local"]


def test_size_bounds_the_copies_and_keys_that_are_read_again_outlive_a_scan(rig):
    cache = rig.cache(local={"size": 20}, batch=100, default="none")
    for start in range(10, 200, 5):
        cache.get_many([0, 1, 2, *range(start, start + 5)])
    kept = held(rig, cache, range(200))
    assert (len(kept), kept[:3]) == (20, [0, 1, 2])


def test_memory_bounds_the_copies_and_an_oversized_value_evicts_nothing(rig, origin):
    chance = random.Random(1)
    origin.rows = {key: chance.randbytes(20_000) for key in range(30)} | {30: chance.randbytes(300_000)}
    cache = rig.cache(local={"memory": "200KB"}, default="none")
    assert {key: cache.get(key) for key in range(31)} == origin.rows
    assert seen(cache, 30)[1] == "redis"
    assert 3 <= len(held(rig, cache, range(31))) < 10


def test_values_that_compress_well_count_at_their_full_size(sync_rig, origin):
    origin.rows = dict.fromkeys(range(10), "a" * 400_000)
    cache = sync_rig.cache(local={"memory": "1MB"}, default="none")
    cache.get_many(range(10))
    assert 1 <= len(held(sync_rig, cache, range(10))) <= 2


def test_past_its_local_ttl_a_copy_is_checked_against_redis(rig, origin):
    cache = rig.cache(local={"ttl": "50ms"})
    assert [cache.get(1), cache.get(1)] == ["v1", "v1"]
    client = rig.server.client()
    client.set(rig.name(1), client.get(rig.name(1))[:-2] + b"v2")  # a change that nobody announces
    pass_time(0.06)
    assert (cache.get(1), origin.loads()) == ("v2", 1)


def test_a_flood_of_absent_keys_takes_a_tenth_of_the_slots(rig, origin):
    origin.rows = dict.fromkeys(range(100, 2100), warmer.ABSENT)
    reader = rig.reader(local={"size": 100}, batch=500, default="none")
    cache = reader.cache("item")
    cache.get_many(range(90))
    assert cache.get_many(origin.rows) == cache.get_many(origin.rows) == {}
    kept = held(rig, cache, range(2100))
    assert (kept[:90], len(kept)) == (list(range(90)), 100)


def test_every_spelling_of_a_key_is_dropped_with_it(rig, origin):
    cache, spellings = rig.cache(), [7, "7", "07", "007", "0007", "00007"]
    hold_locally(cache, *spellings)
    origin.rows[7] = "v2"
    cache.invalidate("7")
    assert ([cache.get(key) for key in spellings], origin.loads()) == (["v2"] * 6, 2)


@pytest.mark.parametrize("seed", range(10))
def test_against_a_model_nothing_dropped_is_served_and_the_bounds_hold(seed):
    chance, settings = random.Random(seed), LocalSettings(size=20, memory=20_000, ttl=3600)
    local = LocalCache(settings)
    local.subscription_changed(True)
    local.alive_until = float("inf")
    version = dict.fromkeys(map(str, range(40)), 0)  # what Redis holds
    tags = {text: [f"t{int(text) % 5}", f"t{int(text) % 3}"] for text in version}
    fetches, fast, hits, served = [], {}, 0, 0

    def changed(texts):
        version.update({text: version[text] + 1 for text in texts})
        return texts

    for _ in range(1500):
        text, step = chance.choice(list(version)), chance.random()
        if step < 0.35:
            fetches.append((text, version[text], time.monotonic()))
        elif step < 0.75 and fetches:
            text, fetched, ticket = fetches.pop(chance.randrange(len(fetches)))
            flags, size = chance.choice([0, 0, 0, ABSENT]), chance.choice([0, 100, 3000, 30_000])
            entry = Entry(b"", flags, fetched, fetched, math.inf, 0.0)
            local.put(Item(text, entry, lambda v=fetched: v, size, tags[text]), ticket, 0.0, math.inf, True)
            local.alias(text, fast, int(text))
        elif step < 0.9:
            if item := fast.get(int(text)):
                item.count_read()
                hits += 1
        elif step < 0.93:
            local.drop(changed([text]))
        elif step < 0.95:
            local.recheck(changed([text]))
        elif step < 0.97:
            local.mark(Mark(1e9, chance.choice([None, 2e9]), soft=True), 0.0, changed([text]))
        elif step < 0.99:
            changed([each for each in version if tags[text][0] in tags[each]])
            local.drop(tags=tags[text][:1])
        elif step < 0.995:
            changed(list(version))
            local.drop_all()
        else:
            local.subscription_changed(False)
            changed([text])
            local.subscription_changed(True)

        items = list(local.items.values())
        for item in items:
            if time.monotonic() < item.until:
                assert item.copy() == version[item.text]
                served += 1
        assert all(item is local.items[str(alias)] for alias, item in fast.items())
        assert len(items) <= settings.size
        assert sum(not item.found for item in items) <= settings.size // 10
        assert local.memory == sum(item.weight for item in items) <= settings.memory
    assert local.collect()[0] == hits > 0
    assert served > 1500
