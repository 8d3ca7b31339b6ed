"""What tags cost in Redis."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import warmer
from tests.support import wait_until
from warmer.warming import Nudge

KEYS = list(range(3000))
TAGGED = "warmer:{0}:item:tagged"


@pytest.fixture
def audit(rig, origin):
    """Runs an audit and the reloads that follow, and gives (keys looked at, keys reloaded)."""
    item = origin.cache(keep=KEYS, batch=500, ttl="1000d", refresh_ahead=1, tags=["item:{id}", "all"])
    rig.define(item=item, plain=origin.cache(keep=[1], ttl="1000d"))
    worker = rig.worker()
    for name, keys in (("item", KEYS), ("plain", [1])):
        worker.run(Nudge("resolve", name, 0))
        wait_until(lambda n=name, k=keys: worker.run(Nudge("refresh", n)) and len(rig.stored(n, k)) == len(k))

    def run():
        since = time.time()
        assert "audited" not in worker.run(Nudge("resolve", "plain", 2))
        looked_at = wait_until(lambda: worker.run(Nudge("resolve", "item", 2)).get("audited"))
        wait_until(
            lambda: worker.run(Nudge("refresh", "item")) and len(rig.stored("item", KEYS)) == len(KEYS)
        )
        return looked_at, len(origin.keys(since))

    return run


def test_an_invalidated_tag_costs_only_the_keys_that_have_it(rig, audit):
    reader = rig.reader()
    reader.invalidate_tag("item:1", "unknown")
    assert audit() == (1, 1)
    reader.invalidate_tag(*(f"item:{key}" for key in range(100, 1800)))
    looked_at, reloaded = audit()
    assert reloaded == 1700 <= looked_at < len(KEYS)
    reader.invalidate_tag("all")
    assert audit() == (3000, 3000)
    assert not rig.redis.admin.exists("warmer:{0}:plain:tagged")


@pytest.mark.parametrize("lost", [TAGGED, "warmer:{0}:@voided:tags"])
def test_after_an_eviction_all_keys_are_looked_at_once(rig, audit, lost):
    reader = rig.reader()
    reader.invalidate_tag("item:1")
    assert rig.redis.admin.delete(lost)
    reader.invalidate_tag("item:2")
    assert audit() == (3000, 2)
    reader.invalidate_tag("item:3")
    assert audit() == (1, 1)


def test_a_key_that_is_no_longer_kept_is_not_listed_by_tag(rig, origin):
    keys = [1, 2]
    rig.define(item=origin.cache(keep={"python": lambda: list(keys), "every": "200ms"}, tags=["t:{id}"]))
    rig.start()
    rig.wait_kept("item", [1, 2])
    keys.remove(2)
    wait_until(lambda: rig.redis.admin.zrange(TAGGED, 1, -1) == ["t:1\x001"])


@pytest.mark.parametrize("stale_if_error", ["1h", "forever"])
def test_generations_last_as_long_as_their_values_and_no_longer(rig, origin, stale_if_error):
    origin.answer = lambda key: "here" if key == 0 else warmer.ABSENT
    rig.define(item=origin.cache(batch=500, tags=["t:{id}", "all"], stale_if_error=stale_if_error))
    cache, admin = rig.reader().cache("item"), rig.redis.admin
    cache.get_many(range(200))
    cache.set(200, "set")
    for key in range(201):
        generation, value = admin.pttl(f"warmer:{{0}}:@tag:t:{key}"), admin.pttl(f"warmer:{{0}}:item:v:{key}")
        assert value < generation < value + 5000
    assert admin.pttl("warmer:{0}:@tag:all") > admin.pttl("warmer:{0}:item:v:0") > 3600_000


def test_a_generation_outlasts_a_slow_load(rig, origin):
    rig.define(db={"timeout": "60s"}, item=origin.cache(tags=["t:{id}"], wait="60s"))
    origin.gate.clear()
    admin, generation = rig.redis.admin, "warmer:{0}:@tag:t:1"
    with ThreadPoolExecutor() as pool:
        read = pool.submit(rig.reader().cache("item").get, 1)
        wait_until(lambda: origin.active)
        first_end = time.time() + admin.pttl(generation) / 1000
        wait_until(lambda: time.time() + admin.pttl(generation) / 1000 > first_end + 1)
        origin.gate.set()
    assert (read.result(), rig.stored("item", [1])) == ("value 1", {1: "value 1"})
