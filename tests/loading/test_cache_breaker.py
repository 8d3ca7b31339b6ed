"""Each cache's own breaker, and the trial that opens it (P12)."""

import contextlib
import sqlite3

import httpx
import pytest
from django.http import Http404
from fastapi import HTTPException

import warmer
from tests.loading.test_failures import failing_for, reason
from tests.support import wait_until
from tests.warming.rig import Origin, fail, sleep_until
from warmer.monitor.incidents import incidents
from warmer.monitor.observer import Observer

SERVER_ERROR = httpx.HTTPStatusError("", request=None, response=httpx.Response(500))


def opened(rig):
    """Until when the one tripped breaker is open."""
    (tripped,) = wait_until(lambda: rig.breaker().breakers).values()
    return tripped.open_until


@pytest.mark.parametrize("error", [TimeoutError(), SERVER_ERROR, RuntimeError()], ids=repr)
def test_it_opens_for_the_fleet_once_a_good_key_fails_too_and_spares_the_origins_other_caches(
    rig, origin, error
):
    rig.define(item=origin.cache(), other=Origin().cache())
    assert rig.reader().cache("item").get(0)  # another process knows the good key
    origin.answer = fail(error)
    cache = rig.reader().cache("item")
    assert "breaker" not in [reason(cache, key) for key in range(1, 6)]
    opened(rig)
    fresh = rig.reader()
    assert (reason(cache, 6), reason(fresh.cache("item"), 7)) == ("breaker", "breaker")
    assert origin.keys() == [0, 1, 2, 3, 4, 5, 0]
    assert [reason(fresh.cache("other"), key) for key in range(10)] == [None] * 10


@pytest.mark.parametrize("error", [TimeoutError(), SERVER_ERROR, KeyError()], ids=repr)
def test_failing_keys_do_not_open_it_while_a_good_key_loads(rig, origin, error):
    rig.define(item=origin.cache())
    origin.answer = failing_for(range(1, 100), error)
    cache = rig.reader().cache("item")
    assert cache.get(0) == 0
    assert "breaker" not in [reason(cache, key) for key in range(1, 40)]
    assert origin.keys().count(0) > 1
    assert (cache.get(100), rig.breaker().breakers) == (100, {})


def test_one_key_that_times_out_again_and_again_opens_nothing_though_none_has_loaded(rig, origin):
    rig.define(item=origin.cache())
    origin.answer = failing_for({7}, TimeoutError())
    cache = rig.reader().cache("item")
    for _ in range(25):
        assert reason(cache, 7) == "timeout"
        cache.invalidate(7)
    assert cache.get(8) == 8


def test_a_missing_column_opens_only_its_own_caches_and_status_names_it(rig, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.execute("CREATE TABLE items AS SELECT 1 id")
    broken, healthy = (
        {
            "origin": "db",
            "key": {"id": "int"},
            "ttl": "1h",
            "sql": f"SELECT {columns} FROM items WHERE id IN :keys",
        }
        for columns in ("id, gone", "id")
    )
    rig.define(db={"url": f"sqlite:///{tmp_path}/shop.db"}, broken=broken, healthy=healthy)
    reader, observer = rig.reader(), rig.own(Observer(rig.schedule))
    assert [reason(reader.cache("broken"), key) for key in range(7)] == ["error"] * 5 + ["breaker"] * 2
    opened(rig)
    assert observer.snapshot().origins[0].breaker == "open"  # as those of all its active caches are

    assert [reason(reader.cache("healthy"), key) for key in range(20)] == [None] * 20
    wait_until(lambda: observer.snapshot().origins[0].breaker == "closed")
    problems = [each.cause for each in incidents(observer.snapshot()) if each.cause.subject]
    assert [(each.kind, each.subject) for each in problems] == [("cache_failing", "broken")]
    assert "no such column: gone" in problems[0].message


def test_after_recovery_a_failure_opens_it_again_and_good_calls_close_it_everywhere(rig, origin):
    rig.define(db={"breaker": {"recovery": "400ms"}}, item=origin.cache())
    origin.answer = fail(TimeoutError())
    here, there = rig.reader().cache("item"), rig.reader().cache("item")
    assert [reason(here, key) for key in range(5)] == ["timeout"] * 5
    sleep_until((first := opened(rig)) + 0.01)
    assert reason(there, 5) == "timeout"
    wait_until(lambda: opened(rig) > first)
    origin.answer = str
    sleep_until(opened(rig) + 0.01)
    assert [here.get(key) for key in (6, 7, 8)] == ["6", "7", "8"]
    wait_until(lambda: not rig.breaker().breakers)
    assert len(there.get_many(range(10, 30))) == 20


def test_workers_leave_a_broken_cache_alone_and_warm_it_when_it_is_mended(rig, origin):
    keys = list(range(100))
    rig.define(db={"concurrency": 2, "breaker": {"recovery": "1s"}}, item=origin.cache(keep=keys))
    origin.answer = fail(ImportError())
    rig.start()
    opened(rig)
    assert len(origin.calls) < 20
    origin.answer = str
    rig.wait_warm("item", keys)


@pytest.mark.parametrize("batch", [{}, {"batch": 50}], ids=["single", "batch"])
def test_for_a_schedules_cache_not_found_is_absence_and_another_answer_a_failed_key(rig, origin, batch):
    def answer(key):
        if key % 3:
            raise Http404() if key % 3 == 1 else HTTPException(403)
        return key

    rig.define(item=origin.cache(default="failed", **batch))
    origin.answer = answer
    cache = rig.reader().cache("item")
    assert cache.get_many(range(30)) == {
        key: "failed" if key % 3 else key for key in range(30) if key % 3 != 1
    }
    assert (cache.lookup(1).found, cache.lookup(1).source) == (False, "local")
    assert not rig.breaker().breakers and not rig.breaker().streak


def test_a_cache_may_have_a_timeout_of_its_own(rig, origin):
    rig.define(db={"timeout": "50ms"}, quick=origin.cache(), slow=origin.cache(timeout="20s"))
    origin.delay = 0.3
    reader = rig.reader()
    with pytest.raises(warmer.Unavailable, match=r"0\.05s"):
        reader.cache("quick").get(1)
    assert reader.cache("slow").get(1) == "value 1"
    assert rig.schedule.origins["db"].timeout == 0.05
