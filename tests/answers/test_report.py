import contextlib
import itertools
import random
from collections import Counter, defaultdict

import pytest

import warmer
from tests.reader.rig import comes_to
from tests.support import wait_until
from warmer.loading import Runtime
from warmer.monitor.answers import report
from warmer.store import memory, sample
from warmer.store.clock import Clock
from warmer.store.entry import Entry
from warmer.store.ledger import Ledger, bucket_of
from warmer.warming.reload import reload


@contextlib.contextmanager
def worker(reader):
    with contextlib.closing(Runtime.connect(reader.schedule, "tool")) as runtime:
        runtime.fleet.beat()
        yield runtime.bind(reader.schedule.caches["item"])


def warm(reader, *ids):
    with worker(reader) as cache:
        list(reload(cache, cache.parse([str(id) for id in ids]), cache.clock.now() + 0.001))


def tell(reader):
    """What the reader's upkeep would do in a while."""
    reader.stats()
    reader._runtime().store.send_ledgers()


class SetClock(Clock):
    instant = 0.0

    def now(self):
        return self.instant


def test_the_estimates_of_a_skewed_load_over_four_processes_are_within_a_tenth(rig):
    """Zipf's law over 30,000 keys, of which the first 3,000 are kept. Time is simulated."""
    ttl, cycle, kept, steps, chance = 100.0, 70.0, 3000, 200, random.Random(1)
    ids = chance.sample(range(10**6), 30_000)
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(ids) + 1)))
    phases = {id: chance.random() * cycle for id in ids[:kept]}
    aside, loaded, read, exact = defaultdict(float), defaultdict(float), set(), Counter()
    with worker(rig.reader(ttl=ttl)) as cache:
        clock, start = SetClock(), cache.clock.now()
        ledgers = [Ledger(cache.shards, clock) for _ in range(4)]
        for step, ledger in itertools.product(range(steps), ledgers):
            now = clock.instant = start + 5 * step + chance.random()
            uses, tally = Counter(), Counter()
            for id in chance.choices(ids, cum_weights=weights, k=100):
                if now >= aside[id]:
                    aside[id], exact["aside"] = now + ttl, exact["aside"] + 1
                waits = id not in phases and now >= loaded[id] + ttl
                if waits:
                    loaded[id], exact["waits"] = now, exact["waits"] + 1
                    ledger.called({str(id): Entry(b"", 0, now, now, now + ttl, 0)}, 0.0, bucket_of(0.0), True)
                elif id in phases:
                    loaded[id] = start + (now - start - phases[id]) // cycle * cycle + phases[id]
                    read.add((id, loaded[id]))
                uses[str(id), loaded[id], sample.WAITED * waits] += 1
                tally["origin" if waits else "local"] += 1
            ledger.read(tally, uses, 0.0)
            ledger.send()
        reloads = sum(2 + int((now - start - phase) // cycle) for phase in phases.values())
        ledger.reloaded(reloads, 0)
        ledger.send()
    found = rig.ask(report)
    assert found.sampled_share < 0.2 and found.waits == exact["waits"]
    assert found.waits_saved == pytest.approx(exact["aside"] - exact["waits"], rel=0.1)
    assert found.unread_reloads == pytest.approx(reloads - len(read), rel=0.1)
    assert rig.server.admin.hlen("warmer:{0}:item:ledger:sample") <= sample.SIZE + 1
    assert sum(map(rig.server.admin.memory_usage, rig.server.admin.keys("*:ledger:*"))) < 300_000


def test_a_reload_is_unread_until_some_process_reads_it_and_unchanged_if_its_value_is(rig):
    one, other = rig.reader(), rig.reader(local=False)
    warm(one, 1, 2, 3)
    rig.origin.rows[3] = "v2"
    warm(one, 1, 2, 3)
    for reader, id in (one, 1), (one, 1), (other, 1), (other, 2), (one, 4):
        reader.cache("item").get(id)
    found = rig.ask(report)
    assert (found.reloads, found.unread_reloads, found.unchanged_reloads) == (6, 4, 2)
    assert (found.waits, found.waits_saved, found.sampled_share) == (1, 2, 1)


INVALIDATIONS = {
    "a key": lambda reader, **how: reader.cache("item").invalidate(1, **how),
    "a tag": lambda reader, **how: reader.invalidate_tag("item:1", **how),
    "the cache": lambda reader, **how: reader.cache("item").clear(**how),
}


@pytest.mark.parametrize("how", [{}, {"soft": True}, {"within": "1h"}], ids=str)
@pytest.mark.parametrize("what", INVALIDATIONS)
def test_each_invalidation_costs_cache_aside_a_wait_and_a_routine_reload_does_not(rig, what, how):
    reader = rig.reader(tags=["item:{id}"], local=False)
    for invalidate in False, True, False, True:
        if invalidate:
            INVALIDATIONS[what](reader, **how)
        warm(reader, 1)
        assert reader.cache("item").lookup(1).source == "redis"
        tell(reader)
    assert rig.ask(report).waits_saved == 3


def test_a_stale_value_that_is_served_while_it_is_replaced_saves_one_wait(rig):
    reader = rig.reader()
    cache = reader.cache("item")
    cache.get(1)
    tell(reader)
    rig.origin.rows[1] = "v2"
    cache.invalidate(1, within="1h")
    comes_to(cache, 1, "v2")
    found = rig.ask(report)
    assert (found.waits, found.waits_saved, found.reloads, found.unread_reloads) == (1, 1, 1, 0)


def test_a_cache_that_is_only_filled_by_reads_and_sets_saves_nothing(rig):
    reader = rig.reader()
    cache = reader.cache("item")
    rig.origin.rows[3] = warmer.ABSENT
    for _ in range(3):
        cache.set(2, "mine")
        assert [cache.get(id) for id in (1, 1, 2, 3)] == ["v1", "v1", "mine", None]
        tell(reader)
        cache.invalidate(1)
    found = rig.ask(report)
    assert (found.waits, found.waits_saved, found.reloads, found.pays) == (4, 0, 0, None)


def test_reads_that_would_have_arrived_during_a_slow_load_count_as_saved(rig):
    reader = rig.reader(ttl=90)
    warm(reader, 1)
    for _ in range(1001):
        reader.cache("item").get(1)
    with worker(reader) as cache:
        cache.ledger.called(
            {"1": Entry(b"", 0, 0, 0, 0, 0)}, 20.0, bucket_of(20.0), False
        )  # with the quick one, ten seconds a load
    assert rig.ask(report).waits_saved == 1 + 100


def test_warming_that_nobody_reads_is_judged_only_after_two_ttls(rig):
    warm(rig.reader(), 1)
    assert rig.ask(report).verdict == "It is too early to say whether warming pays."
    warm(rig.reader(ttl=0.05), 1)
    wait_until(lambda: rig.ask(report).pays is False)
    assert (
        rig.ask(report).verdict == "Warming does not pay: it made 2 origin calls, and nobody read the cache."
    )


def test_memory_is_estimated_from_part_of_a_large_redis(rig, monkeypatch):
    monkeypatch.setattr(memory, "SCANNED", 3000)
    admin = rig.server.admin
    rig.cache(batch=500).get_many(range(3000))
    admin.mset({f"somebody else's {n}": "x" * 100 for n in range(6000)})
    found = rig.ask(report)
    lasting = [key for key in admin.keys("*:item:*") if ":late:" not in key]  # those go within a second
    assert found.memory_bytes == pytest.approx(sum(admin.memory_usage(key) or 0 for key in lasting), rel=0.1)


def test_a_redis_that_forbids_the_memory_command_still_gives_the_rest(rig):
    rig.cache().get(1)
    rig.server.admin.execute_command("ACL", "SETUSER", "default", "-memory")
    found = rig.ask(report)
    assert (found.reads, found.memory_bytes) == (1, None)
