import asyncio
import threading
from unittest import mock

import pytest

import warmer
from tests.monitor import loaders
from tests.monitor.rig import LOADERS, Rig, cache, kinds, write_schedule
from tests.support import Cluster, HttpOrigin, wait_until
from warmer.config import load_schedule
from warmer.loading import discover
from warmer.monitor.explain import explain
from warmer.monitor.observer import Observer, SharedObserver
from warmer.monitor.words import verdict
from warmer.store.survey import SAMPLE


def test_fresh_keys_are_counted_exactly_through_every_kind_of_invalidation(make_rig):
    rig = make_rig(caches={"item": cache(["a", "b", "c", "d", "gone"], tags=["t:{id}"])})
    rig.run("resolve")
    assert (rig.look().caches[0].kept, rig.look().caches[0].fresh) == (5, 0)
    rig.run("refresh")
    with warmer.Reader(rig.path) as reader:
        items, counts = reader.cache("item"), [rig.look().caches[0].fresh]
        for change in (
            lambda: items.invalidate("a"),
            lambda: items.invalidate("b", soft=True),
            lambda: reader.invalidate_tag("t:c"),
            items.clear,
        ):
            change()
            counts.append(rig.look().caches[0].fresh)
    assert counts == [5, 4, 3, 2, 0]
    assert not rig.look().caches[0].estimated


def test_a_large_cache_on_a_cluster_is_estimated_from_a_bounded_sample(tmp_path, redis_server):
    caches = {"item": cache(loader="items", batch=500, keep={"python": f"{LOADERS}:many_keys"})}
    with (
        Cluster() as cluster,
        Rig(write_schedule(tmp_path, cluster, broker=redis_server.url, caches=caches)) as rig,
        warmer.Reader(rig.path) as reader,
    ):
        rig.run("resolve")
        rig.refresh_until(lambda snapshot: not snapshot.caches[0].kept - snapshot.caches[0].fresh)
        reader.cache("item").invalidate_many(map(str, range(1500)))
        (status,) = rig.look().caches
        watch = rig.observer._watches["item"]
        drawn = watch.sample(None, {shard: state.kept for shard, state in watch.states.items()})
    assert (status.kept, status.estimated) == (3000, True)
    assert 1250 < status.fresh < 1750  # six standard deviations
    assert SAMPLE <= len(drawn) <= SAMPLE + 2 * 32


def test_watching_changes_nothing_of_a_cache(make_rig, redis_server):
    rig = make_rig(caches={"item": cache(tags=["t:{id}"])})
    rig.warm()
    redis_server.admin.delete(*redis_server.admin.keys("*item:in:keep"), *redis_server.admin.keys("*guard"))
    raw = redis_server.client()
    before = {key: raw.dump(key) for key in raw.keys("*item:*")}
    rig.look()
    assert {key: raw.dump(key) for key in raw.keys("*item:*")} == before


def test_due_keys_become_overdue_only_after_their_grace_and_not_while_paused(make_rig):
    rig = make_rig(caches={"item": cache(keep={"keys": ["a", "b", "c"], "every": "1h"})})
    rig.run("resolve")
    assert kinds(rig.look()) == []
    late = rig.look(after=120)
    assert kinds(late) == ["overdue"]
    assert "Cache item has 3 keys overdue, by up to 2m" in late.problems[0].message
    rig.pause("origin:db")
    paused = rig.look(after=120)
    assert (kinds(paused), paused.caches[0].overdue, bool(paused.caches[0].paused_until)) == ([], 3, True)


def test_overdue_keys_that_a_worker_is_at_are_a_backlog_and_no_stall(make_rig):
    rig = make_rig(caches={"item": cache(keep={"keys": ["a", "b", "c"], "every": "1h"})})
    rig.run("resolve")
    now = rig.tool.clock.now()
    rig.tool.bind(rig.schedule.caches["item"]).index.claim("due", {0: 1}, now + 1, now)
    snapshot = rig.look(after=120)
    assert kinds(snapshot) == ["backlog"]
    assert "workers are behind (db allows 1,000/s, 16 at once)" in snapshot.problems[0].message


def test_a_cache_is_warming_in_its_first_seconds_and_then_cold(make_rig):
    rig = make_rig(caches={"item": cache()})
    assert (kinds(rig.look()), verdict(rig.look()).text) == ([], "Warming item")
    rig.run("resolve")
    assert (kinds(rig.look()), rig.look().as_json()["warming"]) == ([], ["item"])
    (problem,) = rig.look(after=12).problems
    assert (problem.kind, problem.subject) == ("cold", "item")
    assert "no fresh value for 3 of its 3 kept keys" in problem.message
    rig.run("refresh")
    assert (kinds(rig.look(after=12)), verdict(rig.look()).text) == ([], "No problems")


@pytest.mark.parametrize("change", [lambda r: r.cache("item").clear(), lambda r: r.invalidate_tag("t:a")])
def test_keys_that_await_an_audit_are_warming_and_then_cold(make_rig, change):
    rig = make_rig(caches={"item": cache(tags=["t:{id}"], ttl="1000d")})
    rig.warm()
    with warmer.Reader(rig.path) as reader:
        change(reader)
    assert (kinds(rig.look()), verdict(rig.look()).text) == ([], "Warming item")
    assert kinds(rig.look(after=12)) == ["cold"]


def test_a_changed_definition_and_an_added_cache_are_cold_until_they_are_deployed(make_rig, redis_server):
    rig = make_rig(caches={"item": cache(ttl="1000d")})
    rig.warm()
    rig.heartbeats()
    caches = {"item": cache(ttl="1000d", version="2"), "added": cache()}
    with Observer(load_schedule(write_schedule(rig.path.parent, redis_server, caches=caches))) as observer:
        changed, added = observer.snapshot().problems
    assert (changed.kind, changed.subject, added.kind, added.subject) == ("cold", "item", "cold", "added")
    assert "3 of its 3 kept keys" in changed.message and "is it deployed?" in changed.message


def test_a_key_set_that_no_worker_ever_resolves_is_overdue(make_rig):
    rig = make_rig(caches={"item": cache()})
    assert kinds(rig.look()) == []
    (problem,) = rig.look(after=30).problems
    assert (problem.kind, problem.subject) == ("overdue", "item")
    assert "Resolving the kept keys of item is overdue" in problem.message


def test_a_key_set_that_cannot_be_resolved_is_named_until_it_leaves_the_schedule(make_rig):
    rig = make_rig(caches={"item": cache(keep={"python": f"{LOADERS}:broken_keys"})})
    rig.run("resolve")
    (problem,) = rig.look(after=30).problems
    assert problem.message == "Cannot resolve the kept keys of item: RuntimeError: the list is gone"
    assert kinds(make_rig(caches={"item": cache(keys=())}).look()) == []


def test_failing_keys_are_named_though_the_breaker_stays_closed(make_rig):
    rig = make_rig(
        origins={name: {"rate": "1000/s"} for name in ("db", "other", "third")},
        caches={
            "rejected": cache(validate=f"{LOADERS}:reject"),
            "some": cache(["a", "b", "bad"], origin="other"),
            "one": cache([*"abcdefghijklmnopqrs", "bad"], origin="third"),
        },
    )
    rig.run("resolve")
    snapshot = rig.refresh_until(lambda seen: [each.failing for each in seen.caches] == [3, 1, 1])
    assert {origin.breaker for origin in snapshot.origins} == {"closed"}
    assert [(each.kind, each.subject) for each in snapshot.problems] == [
        ("origin_failing", "db"),
        ("keys_failing", "some"),
        ("cold", "one"),
    ]
    assert "3 of 3 kept keys of rejected cannot be loaded" in snapshot.problems[0].message
    assert "no such item: bad" in snapshot.problems[1].message


def test_an_origin_that_fails_only_readers_is_failing_until_a_call_succeeds(make_rig):
    with HttpOrigin() as origin:
        origin.mode = "500"
        page = {"origin": "api", "key": {"id": "int"}, "http": "/{id}", "ttl": "1h", "default": 0}
        rig = make_rig(origins={"api": {"url": origin.url}}, caches={"page": page})
        with warmer.Reader(rig.path) as reader:
            assert [reader.cache("page").get(number) for number in range(3)] == [0, 0, 0]
        wait_until(lambda: kinds(rig.look()) == ["origin_failing", "reads_failing"])
        assert "Origin api is failing: 3 calls in a row failed" in rig.look().problems[0].message
        later = rig.look(after=600)
        assert (kinds(later), sum(later.origins[0].history)) == (["origin_failing"], 3)
        assert later.caches[0].reads["default"] == 3
        origin.mode = "ok"
        with warmer.Reader(rig.path) as reader:
            reader.cache("page").get(7)
        wait_until(lambda: kinds(rig.look(after=600)) == [])


def test_a_flush_is_not_taken_for_the_death_of_every_process(make_rig, redis_server):
    rig = make_rig(caches={"item": cache()})
    redis_server.admin.flushall()
    with mock.patch("warmer.monitor.observer.time") as clock:
        clock.sleep.side_effect = lambda _: rig.heartbeats()
        assert kinds(rig.observer.snapshot()) == []


def test_explain_shows_a_lease_while_the_key_loads(make_rig):
    rig = make_rig(caches={"item": cache(["slow"])})
    settings = rig.schedule.caches["item"]
    worker = threading.Thread(target=rig.warm)
    worker.start()
    try:
        assert loaders.entered.wait(20)
        assert explain(rig.tool, settings, settings.key.from_cli("slow"))["Lease"].startswith("held")
    finally:
        loaders.release.set()
        worker.join()


def test_a_frozen_redis_holds_up_no_event_loop_and_callers_share_one_snapshot(make_rig, redis_server):
    rig = make_rig(caches={"item": cache()})
    rig.look()
    shared = SharedObserver(rig.schedule)

    async def ask_while_frozen():
        redis_server.freeze()
        callers = [asyncio.create_task(shared.snapshot()) for _ in range(5)]
        await asyncio.sleep(0.05)
        callers.pop().cancel()
        redis_server.thaw()  # reached in time only if the loop is free
        return await asyncio.gather(*callers)

    try:
        first, *others = asyncio.run(ask_while_frozen())
    finally:
        shared.close()
    assert first.reachable
    assert all(other is first for other in others)


def test_an_app_of_functions_that_run_in_their_callers_needs_no_worker_and_has_no_origin(redis_server):
    with warmer.Reader(redis=redis_server.url, namespace="functions", imports=["os"]) as reader:
        assert reader.cached(ttl="1h", name="double")(lambda n: 2 * n)(2) == 4
        with Observer(discover(reader.schedule)) as observer:
            snapshot = observer.snapshot()
    assert ([cache.name for cache in snapshot.caches], snapshot.origins, snapshot.problems) == (
        ["double"],
        [],
        [],
    )
