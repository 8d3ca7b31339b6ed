"""Two releases side by side, and entries that this one cannot read."""

import pytest

from tests.reader.rig import comes_to, hold_locally, seen


def releases(rig, **settings):
    return [
        rig.cache(version=name, python=lambda id, name=name: f"{name} {rig.origin.load(id)}", **settings)
        for name in ("old", "new")
    ]


def test_two_definitions_each_get_their_own_value_and_load_it_once(rig, origin):
    old, new = releases(rig, local=False)
    assert [(old.get(1), new.get(1)) for _ in range(5)] == [("old v1", "new v1")] * 5
    assert origin.loads() == 2


def test_releases_that_differ_only_in_their_tags_do_not_thrash(sync_rig, origin):
    old, new = sync_rig.cache(local=False), sync_rig.cache(local=False, tags=["item:{id}"])
    assert [(old.get(1), new.get(1)) for _ in range(5)] == [("v1", "v1")] * 5
    assert origin.loads() <= 2


@pytest.mark.parametrize("how", ["invalidate", "soft", "clear", "set"])
def test_a_change_by_one_definition_reaches_the_other(sync_rig, origin, how):
    old, new = releases(sync_rig)
    hold_locally(old, 1)
    hold_locally(new, 1)
    origin.rows[1] = "v2"
    if how == "set":
        new.set(1, "new v2")
    elif how == "clear":
        new.clear()
    else:
        new.invalidate(1, soft=how == "soft")
    comes_to(old, 1, "old v2")
    assert (new.get(1), origin.loads()) == ("new v2", 3 if how == "set" else 4)


def test_a_shortened_ttl_applies_to_stored_values_and_a_longer_one_keeps_them(rig, origin):
    rig.cache().get(1)
    rig.age(1, 600)
    origin.rows[1] = "v2"
    assert seen(rig.cache(ttl="2h"), 1) == ("v1", "redis")
    short = rig.cache(ttl="5m", local=False)
    assert [seen(short, 1), seen(short, 1)] == [("v2", "origin"), ("v2", "redis")]
    assert origin.loads() == 2


DAMAGE = {
    "empty": lambda raw: b"",
    "header cut": lambda raw: raw[:30],
    "value cut": lambda raw: raw[:-1],
    "unknown format": lambda raw: b"\x02" + raw[1:],
    "value garbled": lambda raw: raw[:-3] + b"\xc1\xff\xff",
}


@pytest.mark.parametrize("local", [None, False])
def test_an_unreadable_entry_is_a_counted_miss_and_is_replaced(rig, origin, local):
    client, writer, reader = rig.server.client(), rig.cache(), rig.reader(local=local)
    for key, damage in enumerate(DAMAGE.values()):
        writer.get(key)
        client.set(rig.name(key), damage(client.get(rig.name(key))))
        assert (seen(reader.cache("item"), key), origin.loads(key)) == (("v1", "origin"), 2)
        assert reader.stats()["item"]["unreadable"] == key + 1
    assert rig.cache().get_many(range(5)) == dict.fromkeys(range(5), "v1")
    assert origin.loads() == 10


def test_a_key_of_another_type_in_an_entrys_place_is_replaced(sync_rig):
    sync_rig.server.admin.rpush(sync_rig.name(1), "stranger")
    cache = sync_rig.cache(local=False)
    assert [seen(cache, 1), seen(cache, 1)] == [("v1", "origin"), ("v1", "redis")]
