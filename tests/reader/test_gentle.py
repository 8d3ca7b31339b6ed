"""`soft` and `within`, alike for a key, a tag and a whole cache."""

import pytest

import warmer
from tests.reader.rig import comes_to, cut_off, hold_locally, seen
from tests.support import wait_until

TAGGED = {"tags": ["group:{id}"], "keep": "none"}


@pytest.fixture(params=["key", "tag", "cache"])
def invalidate(request):
    """Invalidates key 1 through a reader."""
    return {
        "key": lambda reader, **terms: reader.cache("item").invalidate(1, **terms),
        "tag": lambda reader, **terms: reader.invalidate_tag("group:1", **terms),
        "cache": lambda reader, **terms: reader.cache("item").clear(**terms),
    }[request.param]


def stored(rig):
    """Key 1's entry, as a process without a local copy finds it."""
    reader = rig.reader(**TAGGED)
    return reader.cache("item")._open().reads.fetch(["1"])["1"]


def test_within_serves_the_old_value_marked_stale_while_it_is_replaced(rig, origin, invalidate):
    writer, other = rig.reader(**TAGGED), rig.cache(**TAGGED)
    hold_locally(writer.cache("item"), 1)
    hold_locally(other, 1)
    origin.rows[1] = "v2"
    with origin.paused() as pause:
        assert invalidate(writer, within="1h") is True
        assert seen(writer.cache("item"), 1) == ("v1", "redis", "stale")
        pause.wait()
        wait_until(lambda: seen(other, 1) == ("v1", "redis", "stale"))
        assert seen(rig.cache(**TAGGED), 1) == ("v1", "redis", "stale")
    comes_to(other, 1, "v2")
    assert (other.lookup(1).stale, origin.loads(1)) == (False, 2)


@pytest.mark.parametrize(("soft", "within"), [(True, None), (True, "1ms"), (False, "1ms")])
def test_past_its_deadline_a_value_stands_in_for_a_failing_origin_only_if_soft(
    rig, origin, invalidate, soft, within
):
    reader = rig.reader(**TAGGED)
    cache = reader.cache("item")
    hold_locally(cache, 1)
    origin.error = TimeoutError()
    invalidate(reader, soft=soft, within=within)
    if soft:
        wait_until(lambda: cache.lookup(1).stale and origin.loads(1) > 1)
        assert seen(rig.cache(**TAGGED), 1) == ("v1", "redis", "stale")
    else:
        with pytest.raises(warmer.Unavailable):
            wait_until(lambda: cache.get(1) is None)


def test_after_soft_the_next_read_waits_for_the_new_value(rig, origin, invalidate):
    reader = rig.reader(**TAGGED)
    hold_locally(reader.cache("item"), 1)
    origin.rows[1] = "v2"
    invalidate(reader, soft=True)
    assert seen(reader.cache("item"), 1) == ("v2", "origin")


def test_soft_fences_a_load_in_progress(sync_rig, origin, invalidate):
    with origin.paused() as pause:
        loading = sync_rig.spawn(sync_rig.cache(**TAGGED).get, 1)
        pause.wait()
        invalidate(sync_rig.reader(**TAGGED), soft=True)
    assert (loading.result(), stored(sync_rig)) == ("v1", None)


def test_within_lets_a_load_in_progress_be_stored_stale_and_one_more_follows(sync_rig, origin, invalidate):
    cache, writer = sync_rig.cache(**TAGGED), sync_rig.reader(**TAGGED)
    with origin.paused() as pause:
        loading = sync_rig.spawn(seen, cache, 1)
        pause.wait()
        origin.rows[1] = "v2"
        invalidate(writer, within="10m")
        invalidate(writer, within="20m")
    assert loading.result() == ("v1", "origin", "stale")
    entry = stored(sync_rig)
    assert entry.outdated
    assert entry.margin == pytest.approx(600)
    comes_to(cache, 1, "v2")
    assert origin.loads(1) == 2


def test_a_later_invalidation_can_bring_the_deadline_nearer_and_never_extends_it(sync_rig, invalidate):
    reader = sync_rig.reader(**TAGGED)
    reader.cache("item").get(1)
    invalidate(reader, within="10m")
    first = stored(sync_rig).mark
    invalidate(reader, within="20m", soft=True)
    assert stored(sync_rig).mark == first
    invalidate(reader, within="1m")
    assert stored(sync_rig).margin == pytest.approx(60, abs=20)
    invalidate(reader)
    assert stored(sync_rig) is None


def test_a_value_loaded_between_two_invalidations_has_the_deadline_of_the_second(
    sync_rig, origin, invalidate
):
    reader = sync_rig.reader(**TAGGED)
    reader.cache("item").get(1)
    invalidate(reader, within="1m")
    origin.rows[1] = "v2"
    comes_to(reader.cache("item"), 1, "v2")
    invalidate(reader, within="20m")
    assert stored(sync_rig).margin == pytest.approx(1200)


def test_within_never_serves_a_value_past_the_end_that_it_had(sync_rig, invalidate):
    reader = sync_rig.reader(**TAGGED)
    reader.cache("item").get(1)
    expires_at = stored(sync_rig).expires_at
    invalidate(reader, within="1w")
    assert stored(sync_rig).mark.deadline == pytest.approx(expires_at + 360, abs=0.01)


def test_an_absence_is_served_within_the_deadline_too(sync_rig, origin, invalidate):
    reader, origin.rows[1] = sync_rig.reader(**TAGGED), warmer.ABSENT
    reader.cache("item").get(1)
    origin.rows[1] = "v2"
    invalidate(reader, within="30s")
    assert seen(reader.cache("item"), 1) == (None, "redis", "stale")
    comes_to(reader.cache("item"), 1, "v2")


@pytest.mark.parametrize("lost", ["*@was:*", "*:guard", "*@tag:group:1"])
def test_eviction_turns_a_gently_invalidated_value_into_a_miss(sync_rig, redis_server, lost):
    reader = sync_rig.reader(**TAGGED)
    reader.cache("item").get(1)
    reader.cache("item").clear(within="10m")
    reader.invalidate_tag("group:1", within="10m")
    assert stored(sync_rig).outdated
    assert redis_server.admin.delete(*redis_server.admin.keys(lost))
    assert stored(sync_rig) is None


def test_a_history_is_bounded_and_an_unused_tag_has_none(sync_rig, redis_server):
    reader = sync_rig.reader(**TAGGED)
    reader.cache("item").get(1)
    for _ in range(1300):
        reader.invalidate_tag("group:1", "unused", within="10m")
    (key,) = redis_server.admin.keys("*@was:*")
    assert redis_server.admin.strlen(key) < 32_000
    assert stored(sync_rig) is None


def test_without_redis_the_process_marks_its_copy_and_sends_the_terms_later(
    sync_rig, origin, proxy, invalidate
):
    reader = sync_rig.reader(redis=proxy.setting, **TAGGED)
    hold_locally(reader.cache("item"), 1)
    origin.error = TimeoutError()
    with cut_off(proxy):
        assert invalidate(reader, within="10m") is False
        assert seen(reader.cache("item"), 1) == ("v1", "local", "stale")
    wait_until(lambda: stored(sync_rig).outdated)
    assert stored(sync_rig).margin == pytest.approx(600)


@pytest.mark.parametrize("within", ["soon", -1, True, float("nan")])
def test_a_wrong_duration_is_refused(sync_rig, invalidate, within):
    with pytest.raises((ValueError, TypeError), match=r"duration|between"):
        invalidate(sync_rig.reader(**TAGGED), within=within)


def test_a_function_takes_the_terms_unless_it_has_parameters_of_their_names(sync_rig):
    reader, version = sync_rig.reader(), [1]

    @reader.cached(ttl="1h")
    def price(id: int):
        if version[0] is None:
            raise TimeoutError
        return version[0]

    @reader.cached(ttl="1h")
    def nearby(id: int, within: int):
        return version[0]

    @reader.cached(ttl="1h")
    def search(**filters):
        return version[0]

    assert [price(1), price(2), nearby(1, within=5), search(within="5km"), search(soft=True), search()] == [
        1
    ] * 6
    version[0] = 2
    nearby.invalidate(1, within=5)
    search.invalidate(within="5km")
    search.invalidate(soft=True)
    assert [nearby(1, within=5), search(within="5km"), search(soft=True), search()] == [2] * 4

    version[0] = None
    price.invalidate(1, within="1m")
    assert seen(price, 1) == (1, "redis", "stale")
    price.clear(soft=True)
    assert seen(price, 2) == (1, "redis", "stale")
