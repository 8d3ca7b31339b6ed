"""Replica reads and failovers."""

import random

import pytest

from tests.reader.rig import Rig, comes_to, hold_locally, pass_time, seen
from tests.support import SentinelGroup, free_port, wait_until


def fetches(server):
    return server.admin.info("commandstats").get("cmdstat_mget", {}).get("calls", 0)


@pytest.fixture
def group():
    """It never fails over by itself, so each test decides when."""
    with SentinelGroup(sentinels=1, down_after=60) as group:
        watcher = group.sentinels[0].admin
        wait_until(
            lambda: watcher.sentinel_slaves(group.master)[0]["flags"] == "slave", what="a usable replica"
        )
        group.primary().admin.pipeline(False).set("streaming", 1).wait(1, 5000).execute()
        yield group


@pytest.fixture
def rig(group):
    with Rig(group) as rig:
        yield rig


def replicated(rig, *keys):
    [replica] = rig.server.replicas()
    wait_until(lambda: replica.admin.exists(*map(rig.name, keys)) == len(keys))
    return replica


def stop_replication(primary):
    """The replica keeps what it has, and cannot catch up."""
    primary.admin.execute_command("ACL SETUSER default -psync -sync")
    primary.admin.client_kill_filter(_type="slave")


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_reads_fall_back_from_the_primary_to_a_replica_and_the_other_way(group, flavour):
    with Rig(group, flavour) as rig:
        usual, primary = rig.cache(local=False), group.primary()
        eager = rig.cache(local=False, redis=group.setting | {"read_from": "replica"})
        usual.get(1)
        replica = replicated(rig, 1)
        before = fetches(primary)
        assert [seen(eager, 1), seen(eager, 1), seen(usual, 1)] == [("v1", "redis")] * 3
        assert (fetches(primary) - before, fetches(replica)) == (1, 2)

        primary.admin.config_set("port", 0)
        primary.admin.client_kill_filter(_type="normal")
        assert [seen(usual, 1) for _ in range(3)] == [("v1", "redis")] * 3
        assert fetches(replica) == 5

        primary.admin.config_set("port", primary.port)
        wait_until(lambda: eager.set(2, "v"))
        replica.kill()
        assert [seen(eager, 1) for _ in range(3)] == [("v1", "redis")] * 3
        assert rig.origin.loads() == 1


def test_a_lagging_replica_hides_no_change_from_its_maker_and_causes_no_second_load(group, rig):
    cache = rig.cache(redis=group.setting | {"read_from": "replica"}, local=False, tags=["item:{id}"])
    cache.get_many([1, 2])
    replicated(rig, 1, 2)
    stop_replication(group.primary())
    rig.origin.rows[1] = "v2"
    assert cache.invalidate(1) and cache.set(2, "v2")
    assert [cache.get(key) for key in (1, 2, 3, 3, 3)] == ["v2", "v2", "v1", "v1", "v1"]
    assert rig.origin.loads(3) == 1


def test_what_a_lagging_replica_said_is_not_kept_locally_once_it_catches_up(group, rig):
    writer, primary = rig.cache(), group.primary()
    writer.get(1)
    replicated(rig, 1)
    stop_replication(primary)
    writer.set(1, "v2")
    cache = rig.cache(redis=group.setting | {"read_from": "replica"})
    assert cache.get(1) == "v1"
    primary.admin.execute_command("ACL SETUSER default +@all")
    comes_to(cache, 1, "v2")


def test_writes_and_messages_move_to_the_new_primary_while_the_old_one_lives(group, rig):
    writer, there = rig.cache(), rig.cache()
    hold_locally(there, 1, 2)
    writer.get(1)
    replicated(rig, 1, 2)
    new = group.failover()
    rig.origin.rows[1] = "v2"
    writer.invalidate(1)  # it may still go to the old primary, which accepts it
    wait_until(lambda: not new.admin.exists(rig.name(1)))
    comes_to(there, 1, "v2")
    wait_until(lambda: writer.set(3, "v3") and new.admin.exists(rig.name(3)))
    wait_until(lambda: new.admin.pubsub_numsub("warmer:changes:0")[0][1] == 2)
    hold_locally(there, 3)
    writer.set(3, "v4")
    comes_to(there, 3, "v4")
    assert (there.get(2), rig.origin.loads(2)) == ("v1", 1)


def test_a_promoted_replica_that_missed_invalidations_is_told_of_them(group, rig):
    writer, primary = rig.reader(tags=["item:{id}"]), group.primary()
    cache = writer.cache("item")
    cache.get_many([1, 2, 3, 4])
    replica = replicated(rig, 1, 2, 3, 4)
    stop_replication(primary)
    rig.origin.rows = dict.fromkeys([1, 2, 3, 4], "v2")
    assert cache.invalidate(1) and cache.set(2, "v2") and writer.invalidate_tag("item:3")
    assert replica.admin.exists(rig.name(1))
    primary.kill()
    assert [cache.get(key) for key in (1, 2, 3)] == ["v2"] * 3
    assert group.failover() is replica
    there = rig.cache(tags=["item:{id}"])
    for key in (1, 2, 3):
        assert cache.get(key) == "v2"
        comes_to(there, key, "v2")
    assert (there.get(4), rig.origin.loads(4)) == ("v1", 1)


def test_a_dead_sentinel_is_passed_over_and_without_any_the_primary_stays_in_use(group, rig):
    listed = [f"127.0.0.1:{free_port()}", *group.setting["sentinels"]]
    cache = rig.cache(redis=group.setting | {"sentinels": listed}, local=False)
    assert cache.set(1, "given")
    group.sentinels[0].kill()
    assert (cache.set(1, "again"), seen(cache, 1)) == (True, ("again", "redis"))


def test_a_master_name_that_the_sentinels_do_not_know_is_logged(group, rig, caplog):
    assert rig.cache(redis=group.setting | {"master": "typo"}).get(1) == "v1"
    wait_until(lambda: "typo" in caplog.text or "No such master" in caplog.text)


def test_a_large_value_is_served_without_a_load_while_the_primary_is_away(group, rig):
    rig.origin.rows[1] = value = random.Random(1).randbytes(300_000)
    cache, direct = rig.cache(local={"ttl": "1ms"}), rig.cache(local=False)
    assert cache.get(1) == direct.get(1) == value
    replicated(rig, 1)
    group.primary().kill()
    assert [each.get(1) == value for each in (cache, direct) * 3] == [True] * 6
    assert rig.origin.loads() == 1


def test_a_replay_that_reaches_the_old_primary_at_the_last_moment_is_sent_to_the_new_one_too(group, rig):
    cache = rig.cache(local=False)
    cache.get(1)
    replicated(rig, 1)
    stop_replication(group.primary())
    assert cache.invalidate(1)
    runtime = cache._reader._runtime()

    def doubt_and_replay(shards):
        runtime.store.invalidations.doubt(shards)
        runtime.store.invalidations.replay()

    runtime.store.link.topology.on_doubt = doubt_and_replay
    new = group.failover()
    wait_until(lambda: not new.admin.exists(rig.name(1)), 10, "the invalidation to reach the new primary")


def test_a_replica_that_has_lost_its_primary_is_not_used(group, rig):
    cache, writer = rig.cache(redis=group.setting | {"read_from": "replica"}, local=False), rig.cache()
    writer.get(1)
    replica = replicated(rig, 1)
    wait_until(lambda: cache.get(1) and fetches(replica), what="a read from the replica")
    stop_replication(group.primary())
    rig.origin.rows[1] = "v2"
    assert writer.invalidate(1)
    pass_time(2)
    before = fetches(replica)
    assert (cache.get(1), fetches(replica)) == ("v2", before)

    (primary := group.primary()).freeze()
    rig.origin.rows[1] = "v3"
    assert [each.get(1) for each in (cache, rig.cache(local=False)) * 3] == ["v3"] * 6
    primary.thaw()


def test_a_page_that_is_built_on_what_a_lagging_replica_said_is_not_stored(group, rig):
    writer, reader = rig.reader(), rig.reader(redis=group.setting | {"read_from": "replica"})
    pages = (
        reader.cached(ttl="1h", name="page")(lambda: reader.cache("item").get(1)),
        writer.cached(ttl="1h", name="page")(lambda: writer.cache("item").get(1)),
    )
    writer.cache("item").get(1)
    replicated(rig, 1)
    stop_replication(group.primary())
    writer.cache("item").set(1, "v2")
    pages[0]()
    assert pages[1]() == "v2"
