"""`batch`, `key_by`, `refresh` and `expires_in`."""

import asyncio
import types

import pytest

import warmer
from tests.reader.rig import seen
from tests.support import wait_until
from tests.warming.rig import Staff
from warmer.loading import discover

both_places = pytest.mark.parametrize("place", [{}, {"background": True}], ids=["caller", "background"])


@both_places
def test_a_batch_function_is_called_for_the_missing_ids_only(reader, place):
    calls = []

    @reader.cached(ttl="1h", batch=3, ignore="client", **place)
    def names(client, lang: str, ids: list[int]) -> dict[int, str]:
        calls.append((client, lang, ids))
        return {id: f"{lang}{id}" for id in [*ids, 99] if id}

    assert names("a", "de", [1, 2]) == {1: "de1", 2: "de2"}
    assert list(names("b", "de", [3, 2, 0, 3, 1]).items()) == [(3, "de3"), (2, "de2"), (1, "de1")]
    assert names("c", "en", [1]) == {1: "en1"} and names("c", "de", [0]) == names("c", "de", []) == {}
    assert calls == [("a", "de", [1, 2]), ("b", "de", [3, 0]), ("c", "en", [1])]
    names.invalidate(None, "de", [1, 2])
    assert len(names("d", "de", range(1, 8))) == 7
    assert sorted(ids for *_, ids in calls[3:]) == [[1, 2, 4], [5, 6, 7]]
    assert seen(names, "e", "de", [1, 2]) == ({1: "de1", 2: "de2"}, "local")
    with pytest.raises(warmer.InvalidKey, match="put it in a list"):
        names("e", "de", 1)


def test_a_batch_function_gets_the_kind_of_collection_and_the_ids_that_were_passed(reader):
    @reader.cached(ttl="1h", batch=10)
    async def kinds(ids: set[int]):
        return {id: (type(ids).__name__, type(id).__name__) for id in ids}

    assert asyncio.run(kinds({1})) == {1: ("set", "int")}
    assert asyncio.run(kinds(("1",))) == {"1": ("tuple", "str")}


def test_overlapping_batches_load_each_id_once(sync_rig, reader, origin):
    names = reader.cached(ttl="1h", name="item", batch=10)(lambda ids: origin.load_many(ids))
    with origin.paused() as pause:
        first = sync_rig.spawn(names, [1, 2])
        pause.wait()
        second = sync_rig.spawn(names, [2, 3])
        wait_until(lambda: origin.loads() == 2)
    assert (list(first.result()), list(second.result()), origin.calls) == ([1, 2], [2, 3], [[1, 2], [3]])


def test_workers_keep_a_batch_function_warm_with_one_call_for_each_value_of_its_other_fields(sync_rig):
    reader, calls = sync_rig.process(imports=["os"], namespace="batches"), []

    @reader.cached(ttl="1h", name="names", batch=10, keep={"keys": [[1, "de"], [2, "de"], [1, "en"]]})
    def names(ids: list[int], lang: str) -> dict[int, str]:
        calls.append((sorted(ids), lang))
        return {id: f"{lang}{id}" for id in ids}

    sync_rig.callback(Staff(discover(reader.schedule)).close)
    wait_until(lambda: len(calls) == 2)
    assert names([1, 2], "de") == {1: "de1", 2: "de2"}
    assert sorted(calls) == [([1], "en"), ([1, 2], "de")]


@both_places
def test_key_by_makes_the_key_from_arguments_that_cannot_be_one(reader, place):
    @reader.cached(ttl="1h", key_by=lambda user, query, page: (user.id, query, page), **place)
    def search(user, query, page=1):
        return user.name, query, page

    ann, renamed, bob = (
        types.SimpleNamespace(id=id, name=name) for id, name in [(1, "ann"), (1, "an"), (2, "bob")]
    )
    assert search(ann, "tea") == search(renamed, query="tea", page=1) == ("ann", "tea", 1)
    assert search(bob, "tea") == ("bob", "tea", 1)
    search.invalidate(ann, "tea")
    assert search(renamed, "tea") == ("an", "tea", 1)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"key_by": str, "keep": {"hot": 5}}, "workers cannot load it"),
        ({"key_by": str, "ignore": "ids"}, "remove ignore="),
        ({"key_by": "ids"}, "must be a function"),
        ({"key_by": str, "batch": 5}, "without key_by="),
        ({"background": False, "keep": {"hot": 5}}, "runs in the background"),
        ({"outage_on": TimeoutError()}, "not an exception class"),
    ],
)
def test_options_that_cannot_work_fail_at_import(reader, options, complaint):
    with pytest.raises(warmer.ScheduleError, match=complaint):
        reader.cached(ttl="1h", name="f", **options)(lambda ids: None)


@both_places
def test_refresh_loads_now_and_every_process_gets_the_value(rig, origin, place):
    here, there = rig.cached(**place), rig.cached(**place)
    assert [here(1), here(1), there(1), there(1)] == ["v1"] * 4
    origin.rows[1] = "v2"
    assert [here.refresh(1), here(1)] == ["v2"] * 2
    wait_until(lambda: there(1) == "v2")
    assert origin.loads() == 2


@both_places
def test_refresh_fences_an_earlier_load(rig, origin, place):
    item = rig.cached(**place)
    with origin.paused() as pause:
        early = rig.spawn(item, 1)
        pause.wait()
        origin.let_others_pass()
        origin.rows[1] = "v2"
        assert item.refresh(1) == "v2"
    assert (early.result(), item(1), rig.cached(**place)(1)) == ("v1", "v2", "v2")


def test_refresh_hides_no_failure_and_leaves_the_value(rig, origin):
    item = rig.cached(default="hidden")
    item(1)
    origin.error = TimeoutError()
    with pytest.raises(TimeoutError):
        item.refresh(1)
    assert item(1) == "v1"


def test_a_refresh_that_redis_missed_does_not_leave_the_old_value_there(sync_rig, origin):
    item = sync_rig.cached()
    item(1)
    sync_rig.server.freeze()
    origin.rows[1] = "v2"
    assert [item.refresh(1), item(1)] == ["v2"] * 2
    sync_rig.server.thaw()
    wait_until(lambda: sync_rig.cached()(1) == "v2")


@both_places
def test_expires_in_shortens_one_values_life_and_never_lengthens_it(sync_rig, reader, origin, place):
    @reader.cached(ttl="1h", jitter=0, name="item", **place)
    def token(id: int):
        warmer.context().expires_in({1: 30, 2: "2h"}[id])
        return origin.load(id)

    assert [token(1), token(2)] == ["v1"] * 2
    origin.rows = {1: "v2", 2: "v2"}
    for id, seconds in (1, 20), (2, 2900):
        sync_rig.age(id, seconds)
        assert seen(token, id) == ("v1", "redis")
    for id, seconds in (1, 11), (2, 2000):
        sync_rig.age(id, seconds)
        assert seen(token, id) == ("v2", "origin")


def test_workers_reload_a_kept_value_before_its_shorter_life_ends(sync_rig, origin):
    reader = sync_rig.process(imports=["os"], namespace="tokens")

    @reader.cached(ttl="1h", name="token", keep={"keys": [1]})
    def token(id: int):
        warmer.context().expires_in("1500ms")
        return origin.load(id)

    sync_rig.callback(Staff(discover(reader.schedule)).close)
    wait_until(lambda: origin.loads() == 3)
    assert token(1) == "v1"


def test_a_refresh_that_a_later_one_overtakes_still_replaces_the_older_value(sync_rig, origin):
    item = sync_rig.cached()
    item(1)
    origin.rows[1] = "v2"
    with origin.paused() as first:
        earlier = sync_rig.spawn(item.refresh, 1)
        first.wait()
        origin.rows[1] = "v3"
        with origin.paused() as second:
            later = sync_rig.spawn(item.refresh, 1)
            second.wait()
            first.over.set()
            assert [earlier.result(), item(1)] == ["v2"] * 2
    assert [later.result(), item(1)] == ["v3"] * 2


@both_places
def test_a_value_past_its_own_expiry_is_not_served_because_a_load_is_slow(sync_rig, reader, origin, place):
    @reader.cached(ttl="1h", name="item", soft_timeout=0, **place)
    def token(id: int):
        warmer.context().expires_in(30)
        return origin.load(id)

    token(1)
    sync_rig.age(1, 31)
    origin.rows[1] = "v2"
    with origin.paused() as pause:
        calls = [sync_rig.spawn(token, 1) for _ in range(2)]
        pause.wait()
        sync_rig.wait_for_waiters(1 + bool(place))
    assert [call.result() for call in calls] == ["v2"] * 2
