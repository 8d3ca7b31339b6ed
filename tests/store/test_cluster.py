"""Shards that die, and slots that move."""

import itertools
import threading
import time

import pytest

from tests.reader.rig import Rig, comes_to, pass_time, seen
from tests.support import Cluster, wait_until
from warmer.config import build_schedule
from warmer.store.layout import Layout

KEYS = range(200)


@pytest.fixture
def cluster():
    with Cluster(node_timeout=60) as cluster:
        yield cluster


@pytest.fixture
def rig(cluster):
    with Rig(cluster) as rig:
        yield rig


def slots(rig):
    layout = Layout(build_schedule(rig.settings()))
    return {key: layout.slots[layout.shard("item", str(key))] for key in KEYS}


def keys_by_fate(rig, doomed):
    of_key = slots(rig)
    owners = {slot: rig.server.owner(slot) for slot in set(of_key.values())}
    lost = [key for key in KEYS if owners[of_key[key]] is doomed]
    assert 40 < len(lost) < 100, "keys should spread evenly over the nodes"
    return lost, [key for key in KEYS if key not in lost]


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_a_frozen_node_fails_no_read_and_does_not_slow_the_others(cluster, flavour):
    with Rig(cluster, flavour) as rig:
        rig.cache(batch=500).get_many(KEYS)
        cache = rig.cache(batch=500, local=False, top={"redis_timeout": "700ms"})
        lost, safe = keys_by_fate(rig, cluster.servers[0])
        cache.get_many(KEYS)
        cluster.servers[0].freeze()
        rig.callback(cluster.servers[0].thaw)
        assert cache.get_many(KEYS) == dict.fromkeys(KEYS, "v1")
        assert rig.origin.calls[1:] == [lost]
        slow = 0
        for key in safe:
            began = time.monotonic()
            assert seen(cache, key) == ("v1", "redis")
            slow += time.monotonic() - began >= 0.7
        assert slow <= 1
        assert [cache.invalidate(safe[0]), cache.invalidate(lost[0])] == [True, False]


def test_a_clear_that_waits_for_a_dead_node_is_not_repeated_on_the_others(cluster, rig):
    writer, other = rig.cache(local=False), rig.cache(local=False)
    _, [safe, *_] = keys_by_fate(rig, cluster.servers[0])
    assert [writer.get(safe), other.get(safe)] == ["v1", "v1"]
    cluster.servers[0].kill()
    rig.origin.rows[safe] = "v2"
    assert (writer.clear(), seen(other, safe)) == (False, ("v2", "origin"))
    pass_time(0.5)  # two rounds of replay
    assert [seen(other, safe), seen(writer, safe)] == [("v2", "redis")] * 2


def test_a_replica_takes_over_a_dead_nodes_keys_and_its_queued_invalidations():
    by_order_only = {"cluster-replica-no-failover": "yes"}
    with Cluster(replicas=1, node_timeout=3, config=by_order_only) as cluster, Rig(cluster) as rig:
        cache, doomed, heir = rig.cache(batch=500, local=False), cluster.servers[0], cluster.servers[3]
        cache.get_many(KEYS)
        [changed, same, *_], _ = keys_by_fate(rig, doomed)
        wait_until(lambda: len(heir.admin.keys("*:v:*")) == len(doomed.admin.keys("*:v:*")))
        doomed.kill()
        rig.origin.rows[changed] = "v2"
        assert not cache.invalidate(changed)
        heir.admin.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
        wait_until(lambda: seen(cache, same) == ("v1", "redis"))
        comes_to(rig.cache(batch=500, local=False), changed, "v2")


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_while_slots_move_no_read_fails_and_a_writer_sees_each_of_its_changes(cluster, flavour):
    with Rig(cluster, flavour) as rig:
        cache, there = rig.cache(batch=500, local=False), rig.cache(batch=500)
        rows = rig.origin.rows = dict.fromkeys(KEYS, 0)
        there.get_many(KEYS)
        moving = sorted(set(slots(rig).values()))[:4]
        busy = [key for key, slot in slots(rig).items() if slot in moving]
        stop, rounds = threading.Event(), [0]
        rig.callback(stop.set)

        def traffic():
            for number, key in zip(range(1, 20_000), itertools.cycle(busy)):
                rows[key] = number
                if number % 2:
                    cache.invalidate(key)
                else:
                    cache.set(key, number)
                assert cache.get_many(busy) == {each: rows[each] for each in busy}
                rounds[0] = number
                if stop.is_set():
                    return

        def some_traffic():
            target = rounds[0] + 5
            wait_until(lambda: rounds[0] >= target or load.done())

        load = rig.spawn(traffic)
        for slot in moving:
            cluster.move_slot(slot, cluster.servers[1], midway=some_traffic)
            some_traffic()
        stop.set()
        load.result()
        wait_until(lambda: there.get_many(KEYS) == cache.get_many(KEYS) == rows)
        wait_until(lambda: {cache.lookup(key).source for key in KEYS} == {"redis"})
        assert {rig.origin.loads(key) for key in KEYS if key not in busy} == {1}
