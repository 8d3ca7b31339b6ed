"""Every way to change a key is fenced, and reaches every reader (P6)."""

import pytest

import warmer
from tests.reader.rig import announcements, comes_to, fetching, hold_locally, seen
from tests.support import Proxy, wait_until

TAGS = {"tags": ["item:{id}", "all"]}
CHANGES = {
    "invalidate": lambda reader: reader.cache("item").invalidate(1),
    "soft": lambda reader: reader.cache("item").invalidate(1, soft=True),
    "many": lambda reader: reader.cache("item").invalidate_many(range(-700, 2)),
    "set": lambda reader: reader.cache("item").set(1, "v2"),
    "clear": lambda reader: reader.cache("item").clear(),
    "tag": lambda reader: reader.invalidate_tag("other", "item:1"),
}
each_change = pytest.mark.parametrize("how", CHANGES)


@each_change
def test_a_change_is_seen_by_the_callers_next_read_and_then_by_other_readers(rig, origin, how):
    reader, there = rig.reader(**TAGS), rig.cache(**TAGS)
    here = reader.cache("item")
    hold_locally(here, 1, 2)
    hold_locally(there, 1, 2)
    origin.rows[1] = "v2"
    assert CHANGES[how](reader) is True
    assert here.get(1) == "v2"
    comes_to(there, 1, "v2")
    assert [here.get(2), there.get(2)] == ["v1", "v1"]
    assert (origin.loads(1), origin.loads(2)) == (1 if how == "set" else 2, 2 if how == "clear" else 1)


@each_change
def test_a_load_that_began_before_a_change_elsewhere_is_never_stored(rig, origin, how):
    loader, writer = rig.cache(**TAGS), rig.reader(**TAGS)
    with origin.paused() as pause:
        read = rig.spawn(loader.get, 1)
        pause.wait()
        origin.rows[1] = "v2"
        assert CHANGES[how](writer)
    read.result()
    assert [loader.get(1), writer.cache("item").get(1)] == ["v2", "v2"]
    assert origin.loads() == (1 if how == "set" else 2)


@each_change
def test_a_read_after_a_change_does_not_join_an_older_load_nor_is_overwritten_by_it(rig, origin, how):
    reader = rig.reader(**TAGS)
    cache = reader.cache("item")
    with origin.paused() as pause:
        earlier = rig.spawn(cache.get, 1)
        pause.wait()
        origin.let_others_pass()
        origin.rows[1] = "v2"
        CHANGES[how](reader)
        assert rig.spawn(cache.get, 1).result(10) == "v2"
    earlier.result()
    assert [cache.get(1), rig.cache(**TAGS).get(1)] == ["v2", "v2"]


def test_a_soft_invalidation_keeps_the_value_only_for_when_the_origin_fails(rig, origin):
    cache, other = rig.cache(default="none"), rig.cache(default="none")
    hold_locally(cache, 1, 2)
    hold_locally(other, 1)
    origin.error = ValueError("down")
    assert cache.invalidate_many([1], soft=True) and cache.invalidate(2)
    assert [seen(cache, 1), seen(cache, 2)] == [("v1", "redis", "stale"), ("none", "default")]
    wait_until(lambda: other.lookup(1).stale)


def test_set_can_store_absence_and_ends_a_shared_failure(rig, origin):
    origin.error = ValueError("down")
    cache = rig.cache(default="none")
    assert [cache.get(1), cache.set(1, "given"), cache.get(1)] == ["none", True, "given"]
    assert cache.set(1, warmer.ABSENT)
    assert (cache.lookup(1).found, cache.get(1), origin.loads()) == (False, None, 1)


def test_a_tag_reaches_every_cache_that_has_it_and_clear_only_its_own(rig, origin):
    settings = rig.settings(**TAGS)
    item = settings["caches"]["item"]
    settings["caches"] |= {"twin": item, "plain": item | {"tags": None}}
    reader = rig.open(settings)
    caches = [reader.cache(name) for name in ("item", "twin", "plain")]
    assert [cache.get(1) for cache in caches] == ["v1"] * 3
    origin.rows[1] = "v2"
    assert rig.open(settings).invalidate_tag("all") and reader.invalidate_tag("all")
    assert [cache.get(1) for cache in caches] == ["v2", "v2", "v1"]
    origin.rows[1] = "v3"
    caches[0].clear()
    assert [cache.get(1) for cache in caches] == ["v3", "v2", "v1"]
    with pytest.raises(TypeError, match="a tag is a string"):
        reader.invalidate_tag(["all"])


def test_a_reload_elsewhere_replaces_a_local_copy(rig, origin):
    there = rig.cache(jitter=0)
    hold_locally(there, 1)
    rig.age(1, 5000)
    origin.rows[1] = "v2"
    assert rig.cache(local=False).get(1) == "v2"
    comes_to(there, 1, "v2")
    assert origin.loads() == 2


def test_a_reload_that_changes_nothing_is_not_announced(sync_rig, origin):
    cache = sync_rig.cache(local=False)
    with announcements(sync_rig.server) as heard:
        cache.get(1)
        sync_rig.age(1, 5000)
        assert (seen(cache, 1), origin.loads()) == (("v1", "origin"), 2)
        cache.invalidate(2)
        assert next(heard)[1:] == [b"dropped", b"item", [b"2"]]


@pytest.mark.parametrize("own", [True, False])
def test_a_reply_delayed_across_an_invalidation_is_not_kept_locally(proxy, rig, origin, own):
    slow, other = rig.cache(redis=proxy.url, top={"redis_timeout": "20s"}), rig.cache()
    other.get(1)
    hold_locally(slow, 2)
    with proxy.hold_replies(fetching(1)) as gate:
        read = rig.spawn(slow.get, 1)
        gate.wait()
        origin.rows |= {1: "v2", 2: "v2"}
        (slow if own else other).invalidate_many([1, 2])
        comes_to(slow, 2, "v2")
    assert (read.result(), slow.get(1)) == ("v1", "v2")


def test_a_change_made_while_the_subscription_was_cut_is_seen_and_later_ones_arrive(proxy, rig, origin):
    cache, writer = rig.cache(redis=proxy.url), rig.cache()
    hold_locally(cache, 1, 2)
    with proxy.hold_requests(Proxy.subscribers):
        proxy.cut(Proxy.subscribers)
        origin.rows[1] = "v2"
        writer.invalidate(1)
    comes_to(cache, 1, "v2")
    hold_locally(cache, 1, 2)
    writer.set(1, "v3")
    comes_to(cache, 1, "v3")
    assert (origin.loads(1), origin.loads(2)) == (2, 1)


def test_while_the_subscription_is_half_open_local_copies_are_checked_against_redis(proxy, sync_rig):
    cache, writer = sync_rig.cache(redis=proxy.url), sync_rig.cache()
    hold_locally(cache, 1)
    with proxy.black_hole(Proxy.subscribers):
        writer.set(1, "v2")
        comes_to(cache, 1, "v2")
        writer.set(1, "v3")
        assert seen(cache, 1) == ("v3", "redis")


def test_a_refused_subscription_makes_every_read_ask_redis(sync_rig, caplog):
    sync_rig.server.admin.execute_command("ACL SETUSER deaf on >secret ~* &* +@all -subscribe")
    cache, writer = sync_rig.cache(redis=f"redis://deaf:secret@{sync_rig.server.address}"), sync_rig.cache()
    for value in ("a", "b", "c"):
        writer.set(1, value)
        assert seen(cache, 1) == (value, "redis")
    assert "refused the subscription" in caplog.text


def test_messages_of_strangers_on_the_channel_are_ignored(sync_rig):
    cache = sync_rig.cache()
    hold_locally(cache, 1, 2)
    for message in (b"", b"hello", b"\xc1", b"\x94\x01\x02\x03\x04", b"\x90"):
        assert sync_rig.server.admin.publish("warmer:changes:0", message) == 1
    sync_rig.cache().set(1, "v2")
    comes_to(cache, 1, "v2")
    assert seen(cache, 2) == ("v1", "local")
