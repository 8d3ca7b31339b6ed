import contextlib
import time

import pytest

import warmer
from tests.answers.conftest import Asking
from tests.support import Cluster
from warmer.monitor.answers import last_hour, report, top
from warmer.store import tops
from warmer.store.ledger_reads import LedgerReads


def listed(found):
    return [(each.key, each.amount) for each in found.keys]


@pytest.mark.parametrize("local", [{}, {"local": False}])
def test_reads_are_added_up_over_processes_in_a_cache_that_keeps_nothing(rig, local):
    for cache in rig.cache(**local), rig.cache(**local):
        for id, times in (1, 3), (2, 50), (3, 10):
            for _ in range(times):
                cache.get(id)
    found = rig.ask(top, "reads", 2)
    assert (listed(found), found.estimated) == ([("2", 100), ("3", 20)], False)


def test_keys_are_listed_by_their_slowest_load_their_failures_and_their_size(rig):
    def load(id):
        time.sleep(0.2 * (id == 1))
        if id == 2:
            raise KeyError(id)
        return "x" * (5000 if id == 3 else 1)

    cache = rig.cache(python=load)
    for id in 1, 2, 3, 4:
        with contextlib.suppress(warmer.Unavailable):
            cache.get(id)
    slowest = rig.ask(top, "time", 20).keys[0]
    assert slowest.key == "1" and slowest.amount >= 0.2
    assert listed(rig.ask(top, "failures", 20)) == [("2", 1)]
    assert rig.ask(top, "bytes", 20).keys[0].key == "3"


def test_a_cached_function_is_listed_without_being_in_a_schedule(rig):
    @rig.reader().cached(ttl="1h", name="greeting")
    def greeting(name: str) -> str:
        return name

    for name in "ann", "bob", "bob":
        greeting(name)
    assert listed(rig.ask(top, "reads", 20, cache="greeting")) == [("bob", 2), ("ann", 1)]


def test_a_key_that_becomes_hot_displaces_those_that_were_counted_for_longer(rig):
    ledger = rig.cache().get(0) and next(iter(rig.readers[0]._runtime().upkeeps())).cache.bound.ledger
    tally = dict.fromkeys(("local", "redis", "origin", "default", "unavailable", "stale"), 0)

    def read(counts):
        ledger.read(tally, {(text, 1.0, 0): count for text, count in counts.items()}, 0.1)
        ledger.send()

    for _ in range(30):
        read({f"old{n}": 10 for n in range(tops.SIZE)})
    for _ in range(30):
        read({"new": 50})
    found = rig.ask(top, "reads", tops.SIZE)
    assert found.keys[0].key == "new" and 1000 < found.keys[0].amount <= 1500
    assert found.estimated and len(found.keys) == tops.SIZE


def test_the_last_hour_has_each_minutes_reads_stale_reads_and_load_times(rig):
    cache = rig.cache(local=False, stale_while_revalidate="1h")
    for id in 1, 1, 1, 2:
        cache.get(id)
    rig.age(1, 3700)
    with rig.origin.paused() as pause:
        assert cache.lookup(1).stale
        pause.wait()
    minutes = rig.ask(last_hour)
    assert [later.at - minutes[0].at for later in minutes] == list(range(0, 3600, 60))
    assert (sum(m.reads for m in minutes), sum(m.stale_reads for m in minutes)) == (5, 1)
    busy = next(minute for minute in minutes if minute.calls)
    stored = rig.ask(
        lambda runtime, name: LedgerReads(runtime.store.link, runtime.store.layout, name).minutes()
    )
    slowest = next(counts["slowest"] for counts in stored if counts["start"] == busy.at)
    assert 0 < busy.mean_seconds <= slowest and 0 < busy.p95_seconds <= slowest
    assert minutes[0].mean_seconds is None


def test_the_answers_are_the_same_on_a_cluster():
    with Cluster() as cluster, Asking(cluster) as rig:
        rig.origin.rows = dict.fromkeys(range(100), "x" * 1000)
        cache = rig.cache(batch=100)
        cache.get_many(range(100))
        cache.get(7)
        assert listed(rig.ask(top, "reads", 1)) == [("7", 2)]
        found = rig.ask(report)
        assert (found.reads, found.waits, found.waits_saved) == (101, 100, 0)
        assert 100_000 < found.memory_bytes < 200_000
