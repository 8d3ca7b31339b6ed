"""What a removed cache left in Redis goes after a week in which no process named it."""

import contextlib
import time

import pytest

import warmer
from tests.support import Cluster, wait_until
from tests.warming.rig import Origin, Rig
from warmer.store import sweeper
from warmer.store.connection import scripts
from warmer.store.sweeper import Sweeper

WEEK = 7 * 86400
CACHE = Origin().cache(keep=list(range(30)), stale_if_error="forever", batch=30)


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(sweeper, "FIRST_LOOK", 0.0)
    monkeypatch.setattr(sweeper, "LOOK_EVERY", 0.0)


@pytest.fixture
def rig(redis_server):
    with contextlib.ExitStack() as stack:
        yield Rig(redis_server, stack)


def use(rig, namespace, *names):
    """A fleet runs these caches, and stops."""
    version = rig.version(top={"namespace": namespace}, **dict.fromkeys(names, CACHE))
    staff = version.start()
    for name in names:
        version.wait_warm(name, range(30))
    staff.close()
    return version.observer.store


def age(store, name, seconds):
    """As if so long had passed since it was last named and written."""
    store.census.unnamed(WEEK, 1)
    shard, key = store.layout.shared("fleet")
    calls = [scripts.command(shard, "ZADD", f"{key}:caches", time.time() - seconds, name)]
    for shard, prefix in enumerate(store.layout.prefixes):
        calls.append(
            scripts.command(shard, "HSET", f"{prefix}{name}:meta", "out_of_turn", time.time() - seconds)
        )
    store.link.require(calls)


def lasting(client, pattern="*"):
    """Less those that are about to expire anyway."""
    return {
        key.decode() for key in client.scan_iter(pattern, 1000) if (ttl := client.ttl(key)) == -1 or ttl > 600
    }


def test_beat_deletes_all_of_a_removed_cache_and_nothing_else(rig):
    store, client = use(rig, "shop", "item", "item.v2", "items", "recent"), rig.redis.client()
    use(rig, "shop:item", "item")
    client.mset(dict.fromkeys(["shop:item:v:1", "shop:{0}:items:v:a}:item:b", "shop:{x}:item:v:1"], 1))
    age(store, "recent", WEEK - 60)
    age(store, "item", WEEK + 60)
    others = lasting(client) - lasting(client, "shop:{0}:item:*")
    assert "item" in store.fleet.counters()
    rig.version(top={"namespace": "shop"}, items=CACHE).start(workers=0)
    wait_until(lambda: client.zscore("shop:{0}:@fleet:caches", "item") is None)
    assert client.keys("shop:{0}:item:*") == [] and others <= lasting(client)
    assert store.fleet.counters().keys() == {"item.v2", "items", "recent"}


def test_on_a_cluster_it_goes_from_every_server_in_bounded_steps(monkeypatch):
    monkeypatch.setattr(sweeper, "STEP", 10)
    with Cluster() as cluster, contextlib.ExitStack() as stack:
        store, client = use(Rig(cluster, stack), "shop", "item", "other"), cluster.client()
        age(store, "item", WEEK + 60)
        others, sizes, broom = (
            lasting(client, "*:other:*"),
            [len(lasting(client, "*}:item:*"))],
            Sweeper(store),
        )
        while "item" in store.fleet.counters():
            broom.step()
            sizes.append(len(list(client.scan_iter("*}:item:*", 1000))))
            assert len(sizes) < 500
        assert sizes[-1] == 0 and len(set(sizes)) > 5 and lasting(client, "*:other:*") == others


def test_a_cache_that_is_named_in_mid_sweep_is_left_alone_from_then_on(rig, monkeypatch):
    monkeypatch.setattr(sweeper, "STEP", 5)
    store, client = use(rig, "shop", "item"), rig.redis.client()
    age(store, "item", WEEK + 60)
    broom = Sweeper(store)
    wait_until(lambda: broom.step() or len(client.keys("*:item:v:*")) < 30)
    rig.version(top={"namespace": "shop"}, item=CACHE).observer.store.heartbeat()
    left = lasting(client, "*:item:v:*")
    for _ in range(50):
        broom.step()
    assert left and lasting(client, "*:item:v:*") == left


def test_a_reader_names_a_function_that_it_has_not_called(rig):
    store = use(rig, "named", "seldom")
    age(store, "seldom", WEEK + 60)
    assert store.census.unnamed(WEEK, 9) == {"seldom"}
    with warmer.Reader(rig.define(top={"namespace": "named"})) as reader:
        seldom = reader.cached(ttl="30d", name="seldom")(lambda: 1)
        reader.cached(ttl="1h", name="often")(lambda: 2)()
        wait_until(lambda: not store.census.unnamed(WEEK, 9))
        assert seldom
