"""Two versions of a schedule on one Redis and one broker."""

import queue
import time
from collections import Counter

import pytest

import warmer
from tests.support import wait_until
from tests.warming.rig import Origin, fail
from warmer.store.connection import scripts
from warmer.warming import Nudge
from warmer.warming.agenda import RESOLVE_SLOTS

KEYS = list(range(10))
BRIEF = {"ttl": "3s", "refresh_ahead": "1700ms"}  # a cycle of a second
RARELY = "1000d"


def resolve(worker):
    for slot in RESOLVE_SLOTS:
        worker.run(Nudge("resolve", "item", slot))


def indexes(rig):
    """The names of the keys of every index."""
    parts = ("due", "sources", "in:*", "indexes", "tagged")
    return {name for part in parts for name in rig.redis.admin.keys(f"*:{part}")}


CHANGES = {
    "definition": {"version": "2"},
    "shorter ttl": {"ttl": "2500ms"},
    "longer ttl": {"ttl": RARELY, "refresh_ahead": "1d"},
    "kept keys": {"keep": list(range(5, 15))},
    "key fields": {"key": {"name": "str"}, "keep": ["a", "b"]},
}


@pytest.mark.parametrize("beats", ["old", "new", "old new"])
def test_the_kept_keys_of_both_versions_stay_fresh_whatever_changes_and_whichever_beat_runs(
    rig, origin, beats
):
    before = {name.replace(" ", "-"): origin.cache(keep=KEYS, **BRIEF) for name in [*CHANGES, "removed"]}
    after = {name.replace(" ", "-"): before["removed"] | change for name, change in CHANGES.items()}
    old, new, broker = rig.version(**before), rig.version(**after, added=before["removed"]), queue.Queue()
    old.start(broker=broker, beat="old" in beats)
    new.start(broker=broker, beat="new" in beats)
    kept = [(each, name, c.keep.keys) for each in (old, new) for name, c in each.schedule.caches.items()]
    for version, name, keys in kept:
        version.wait_warm(name, keys)
    since = time.time()
    while time.time() < since + 5:
        assert [name for each, name, keys in kept if len(each.stored(name, keys)) < len(keys)] == []
        time.sleep(0.1)
    loads = Counter(call.cache for call in origin.calls if call.at > since)
    assert max(loads.values()) <= 3 * len(KEYS) * (time.time() - since + 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda reader: reader.cache("item").invalidate(1),
        lambda reader: reader.cache("item").invalidate(1, soft=True),
        lambda reader: reader.cache("item").set(1, "changed"),
        lambda reader: reader.cache("item").clear(),
        lambda reader: reader.invalidate_tag("item:1"),
    ],
    ids=["invalidate", "soft", "set", "clear", "tag"],
)
def test_a_change_has_the_key_reloaded_for_every_definition(rig, origin, change):
    item = origin.cache(keep=[1, 2], ttl=RARELY, tags=["item:{id}"])
    versions = [rig.version(item=item | {"version": name}) for name in "abc"]
    for each in versions:
        each.start()
        each.wait_warm("item", [1, 2])
    origin.answer = lambda key: "changed"
    change(versions[1].reader())
    for each in versions:
        each.wait_warm("item", [1], "changed")


def test_a_failure_of_one_definition_does_not_fail_the_other(rig, origin):
    broken = rig.version(item=Origin(fail(ValueError("no such column"))).cache(version="2"))
    sound = rig.version(item=origin.cache()).reader().cache("item")
    with pytest.raises(warmer.Unavailable):
        broken.reader().cache("item").get(1)
    assert sound.get(1) == "value 1"


def test_workers_load_what_a_reader_of_their_own_definition_wants(rig):
    versions = {
        name: rig.version(item=Origin(lambda key, name=name: name).cache(version=name, on_miss="background"))
        for name in ("old", "new")
    }
    for each in versions.values():
        each.start()
    wait_until(lambda: rig.redis.admin.hlen("warmer:{0}:item:indexes") == 2)
    assert [each.reader().cache("item").get(1) for each in versions.values()] == list(versions)


@pytest.mark.parametrize("change", [{"ttl": "2000d"}, {"ttl": "500d"}, {"keep": [*KEYS, 99]}], ids=str)
def test_a_deploy_that_keeps_the_definition_reloads_nothing_that_is_fresh(rig, origin, change):
    item, events = origin.cache(keep=KEYS, ttl=RARELY), {"import": {"warm": {"item": [1000]}}}
    old, new = rig.version(item=item, events=events), rig.version(item=item | change, events=events)
    old.start()
    old.reader().trigger("import")
    old.wait_warm("item", [*KEYS, 1000])
    old.wait_kept("item", KEYS)
    old.reader().cache("item").invalidate(1000)
    since, worker = time.time(), new.worker()
    resolve(worker)
    worker.run(Nudge("refresh", "item"))
    assert new.kept("item") >= set(KEYS) and len(new.stored("item", KEYS)) == len(KEYS)
    assert set(origin.keys(since)) <= {99}


def test_a_shortened_ttl_does_not_make_every_read_a_reload(rig, origin):
    rig.version(item=origin.cache(ttl="1d")).reader().cache("item").get(1)
    with rig.version(item=origin.cache(ttl="1h")).reader() as reader:
        assert reader.cache("item").lookup(1).source == "redis"
    assert len(origin.calls) == 1


def test_a_value_that_a_reader_stores_with_a_shorter_ttl_is_reloaded_in_time(rig, origin):
    rig.define(item=origin.cache(keep=[1], ttl=RARELY))
    rig.start()
    rig.wait_warm("item", [1])
    rig.version(item=origin.cache(**BRIEF)).reader().cache("item").set(1, "brief")
    rig.wait_warm("item", [1], "value 1", at=time.time() + 3600, timeout=8)


def test_read_counts_are_comparable_across_a_changed_ttl(rig, origin):
    old, new = (rig.version(item=origin.cache(ttl=ttl)).bound("item").index.hot for ttl in ("1h", "1d"))
    old.count({"1": 2, "3": 50}, most=10)
    new.count({"2": 10}, most=10)
    assert old.hottest(3) == new.hottest(3) == ["3", "2", "1"]


def test_a_definition_that_nobody_runs_costs_no_loads_and_its_index_goes(rig):
    before, after = Origin(), Origin()
    old = rig.version(item=before.cache(keep=KEYS, tags=["t:{id}"], **BRIEF))
    new = rig.version(item=after.cache(keep=KEYS, tags=["t:{id}"], version="2", ttl=RARELY))
    staff = old.start()
    old.wait_warm("item", KEYS)
    alone = indexes(rig)
    heir = new.start()
    new.wait_warm("item", KEYS)
    assert indexes(rig) > alone
    staff.close()
    stopped = time.time()
    wait_until(lambda: indexes(rig) == alone and rig.redis.admin.hlen("warmer:{0}:item:indexes") == 1)
    assert not rig.redis.admin.keys("*:item:i:*")
    assert (before.keys(stopped), sorted(after.keys()), new.kept("item")) == ([], KEYS, set(KEYS))

    def beat_sends_again():
        sent = len(heir.sent)
        new.bound("item").invalidate(["1"])
        new.wait_warm("item", [1])
        return len(heir.sent) > sent

    wait_until(beat_sends_again)


def test_the_index_of_a_removed_cache_goes(rig, origin):
    item = origin.cache(keep=KEYS, ttl=RARELY)
    old, new = rig.version(item=item, removed=item), rig.version(item=item)
    staff = old.start()
    old.wait_warm("removed", KEYS)
    staff.close()
    new.start()
    client, key = rig.redis.client(), "warmer:{0}:@fleet:schedules"

    def a_minute_on():
        for version, packed in client.hgetall(key).items():
            row = scripts.decode(packed)
            earlier = b"seen" if b"removed" in row[b"caches"] else b"back"
            client.hset(key, version, scripts.encode(row | {earlier: row[earlier] - 60}))
        return client.hlen(key) == 1 and not [name for name in indexes(rig) if ":removed:" in name]

    wait_until(a_minute_on)
    assert new.kept("item") == set(KEYS)


def test_a_definition_that_changes_in_a_running_process_gets_an_index_of_its_own(rig, origin):
    rig.define(item=origin.cache(keep=[1]))
    bound = rig.bound("item")
    bound.index.poll()
    bound.shards.definition = b"other!"
    bound.index.poll()
    assert rig.redis.admin.hlen("warmer:{0}:item:indexes") == 2


def test_a_kept_key_that_a_reader_finds_absent_is_reloaded_before_its_absence_ends(rig, origin):
    rig.define(item=origin.cache(keep=[1], ttl=RARELY, missing_ttl="1s"))
    rig.start()
    rig.wait_warm("item", [1])
    origin.answer = lambda key: warmer.ABSENT
    rig.redis.admin.delete("warmer:{0}:item:v:1")  # evicted
    assert not rig.reader().cache("item").lookup(1).found
    origin.answer = lambda key: "back"
    rig.wait_warm("item", [1], "back", timeout=8)
