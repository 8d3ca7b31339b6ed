"""After a run of misses, a function's next miss asks for its lease without reading first."""

import pytest

from tests.reader.rig import PATIENCE, Rig, seen
from tests.support import wait_until
from warmer.store.entries import Entries

RUN = range(100, 110)


@pytest.fixture
def rig(redis_server):
    with Rig(redis_server) as rig:
        yield rig


def cached(rig, **options):
    @rig.open({"redis": rig.server.url}).cached(ttl="1h", name="item", **options)
    def item(id: int):
        return rig.origin.load(id)

    return item


def cold(rig, **options):
    item = cached(rig, **options)
    assert [item(key) for key in RUN] == ["v1"] * len(RUN)
    return item


@pytest.mark.parametrize("local", [{}, False])
def test_the_read_is_saved_until_a_key_turns_out_to_be_stored(rig, local):
    assert cached(rig)(1) == "v1"
    item, before = cold(rig, local=local), rig.fetches()
    assert seen(item, 2) == ("v1", "origin")
    saved = rig.fetches() - before
    assert seen(item, 1) == ("v1", "redis")
    before = rig.fetches()
    assert seen(item, 3) == ("v1", "origin")
    assert rig.fetches() - before == saved + 1
    assert rig.origin.loads(1) == 1


def test_an_expired_value_still_stands_in_for_a_failed_load(rig):
    assert cached(rig)(1) == "v1"
    rig.age(1, 5400)
    item = cold(rig)
    rig.origin.error = ConnectionError()
    assert seen(item, 1) == ("v1", "redis", "stale")


def test_callers_still_share_one_load(rig):
    here, there = cold(rig), cached(rig)
    with rig.origin.paused() as pause:
        reads = [rig.spawn(there, 1)]
        pause.wait()
        reads += [rig.spawn(here, 1) for _ in range(5)]
        wait_until(lambda: rig.server.admin.exists("warmer:{0}:item:late:1"), what="the others to wait")
    assert [read.result(PATIENCE) for read in reads] == ["v1"] * 6
    assert rig.origin.loads(1) == 1


def test_without_redis_the_function_is_called(rig):
    item = cold(rig)
    rig.server.kill()
    assert seen(item, 1) == ("v1", "origin")


def test_a_redis_that_refuses_writes_still_gives_its_values(rig):
    assert cached(rig)(1) == "v1"
    item = cold(rig)
    rig.server.admin.config_set("min-replicas-to-write", 1)
    assert (seen(item, 1), rig.origin.loads(1)) == (("v1", "redis"), 1)


def test_after_a_clear_most_misses_ask_for_one_lease(rig, monkeypatch):
    item, keys, asked, lease = cached(rig), range(45), [], Entries.lease
    assert [item(key) for key in keys] and item.clear()
    monkeypatch.setattr(Entries, "lease", lambda *given, **more: asked.append(1) or lease(*given, **more))
    assert {seen(item, key) for key in keys} == {("v1", "origin")}
    assert len(asked) <= len(keys) + len(keys) // 8
