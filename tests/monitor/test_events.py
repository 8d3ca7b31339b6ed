import pytest

import warmer
from tests.monitor.rig import LOADERS, at, cache, kinds, shown
from tests.support import wait_until
from warmer.monitor import words
from warmer.monitor.explain import explain

HOUR = 3600


@pytest.fixture
def sale(make_rig):
    def make(keys=None, starts_in=100, **settings):
        warm = {"item": keys or {"keys": ["a", "b"]}}
        event = {"at": at(starts_in), "lead": "5m", "hold": "10m", "warm": warm} | settings
        return make_rig(
            caches={"item": cache(keys=(), ttl="30d")},
            events={"sale": {name: value for name, value in event.items() if value}},
        )

    return make


def standing(rig, after=0.0):
    (event,) = rig.look(after).events
    return event.phase, event.ready, event.keys


def test_an_event_goes_from_scheduled_through_ready_to_over(sale):
    rig = sale()
    assert standing(rig, after=-HOUR) == ("scheduled", 0, 0)
    assert standing(rig) == ("warming", 0, 0)
    rig.run("resolve")
    assert standing(rig) == ("warming", 0, 2)
    rig.run("refresh")
    assert standing(rig) == ("ready", 2, 2)
    assert standing(rig, after=200) == ("running", 2, 2)
    assert standing(rig, after=HOUR) == ("over", 0, 0)
    assert not {"event_missed", "event_not_ready"} & set(kinds(rig.look(after=HOUR)))


def test_a_fresh_key_is_not_ready_for_a_cutover_until_its_value_is_staged(sale):
    rig = sale({"keys": ["a", "b"], "cutover": True})
    rig.run("resolve")
    with warmer.Reader(rig.path) as reader:
        reader.cache("item").get_many(["a", "b"])
    assert (rig.look().caches[0].fresh, standing(rig)) == (2, ("warming", 0, 2))
    rig.refresh_until(lambda snapshot: snapshot.events[0].phase == "ready")
    settings = rig.schedule.caches["item"]
    lines = explain(rig.tool, settings, settings.key.from_cli("a"))
    assert lines["Staged"].startswith("a value takes over in 1m")
    assert lines["Kept"] == "event sale holds it"


@pytest.mark.parametrize(("jobs", "lack"), [((), "no keys of item are queued"), (["resolve"], "0 of 2 keys")])
def test_an_event_that_starts_unready_is_named_unless_it_is_paused(sale, jobs, lack):
    rig = sale()
    for job in jobs:
        rig.run(job)
    problem = rig.look(after=200).problems[-1]
    assert (problem.kind, problem.subject) == ("event_not_ready", "sale")
    assert f"is not ready: {lack}" in problem.message
    rig.pause("cache:item")
    assert kinds(rig.look(after=200)) == kinds(rig.look(after=HOUR)) == []


def test_a_cutover_that_was_not_staged_by_its_start_is_not_ready(sale, redis_server):
    rig = sale({"keys": ["a", "b"], "cutover": True})
    rig.run("resolve")
    redis_server.admin.delete(*redis_server.admin.keys("*item:stage:*"))
    rig.run("refresh")
    assert (rig.look().caches[0].fresh, standing(rig, after=200)) == (2, ("not ready", 0, 2))


def test_moving_an_event_into_the_past_is_no_miss(sale, redis_server):
    sale()
    (meta,) = redis_server.admin.keys("*item:meta")
    redis_server.admin.hset(meta, "index", 1)  # the cache, and the event, have long been on the schedule
    (watched,) = redis_server.admin.keys("*fleet:events")
    redis_server.admin.hset(watched, *redis_server.admin.hkeys(watched), 1)
    assert kinds(sale(starts_in=-HOUR).look()) == []


def test_a_long_lead_is_no_backlog_while_workers_are_at_it(sale):
    rig = sale(starts_in=HOUR, lead="2h")
    rig.run("resolve")
    assert kinds(rig.look(after=120)) == ["overdue"]
    now = rig.tool.clock.now()
    rig.tool.bind(rig.schedule.caches["item"]).index.claim("urgent", {0: 1}, now, now)
    assert kinds(rig.look(after=120)) == []


def test_a_miss_is_reported_for_a_day(sale):
    rig = sale()
    (problem,) = rig.look(after=HOUR).problems
    assert problem.message.startswith("Event sale was missed: its keys were not warmed for 2")
    assert standing(rig, after=23 * HOUR)[0] == "missed"
    assert kinds(rig.look(after=25 * HOUR)) == []


def test_an_event_whose_keys_could_not_be_resolved_is_named_and_then_missed(sale):
    rig = sale({"python": f"{LOADERS}:broken_keys"})
    rig.run("resolve")
    assert "Cannot resolve event sale's keys of item" in rig.look().problems[0].message
    assert kinds(rig.look(after=HOUR)) == ["event_missed"]


def test_records_that_begin_after_the_window_show_no_miss(sale):
    """As after a flush, or on the first deployment."""
    rig = sale(starts_in=-HOUR)
    assert (standing(rig)[0], kinds(rig.look())) == ("over", [])


def test_a_triggered_event_is_followed_like_any_other(sale):
    rig = sale(at=None)
    assert standing(rig) == ("on trigger", 0, 0)
    with warmer.Reader(rig.path) as reader:
        reader.trigger("sale")
    assert standing(rig) == ("warming", 0, 0)
    rig.warm()
    assert standing(rig) == ("ready", 2, 2)


def test_an_event_that_overruns_is_at_risk_from_the_first_and_its_count_only_rises(make_rig):
    event = {"at": at(4), "lead": "50s", "warm": {"item": {"keys": list(map(str, range(200)))}}}
    rig = make_rig(origins={"db": {"rate": "5/s"}}, caches={"item": cache(keys=())}, events={"sale": event})
    rig.run("resolve")
    early = rig.look(after=-30)
    (problem,) = early.problems
    assert (problem.kind, words.event_label(early.events[0]).text) == ("event_at_risk", "at risk")
    assert "need at least 40s more: 0 of 200 keys ready" in problem.message
    assert kinds(rig.look(after=-45)) == []
    rig.run("refresh")
    _, before, _ = standing(rig, after=-30)
    wait_until(lambda: rig.run("resolve") or not rig.look().caches[0].kept)
    phase, ready, keys = standing(rig)
    assert (phase, keys, 0 < before <= ready < 200) == ("not ready", 200, True)
    assert standing(rig, after=300) == (phase, ready, keys)


def test_an_event_whose_query_finds_no_keys_says_so(sale):
    rig = sale({"python": f"{LOADERS}:no_keys"})
    rig.run("resolve")
    for after in (0, 200):
        snapshot = rig.look(after)
        assert words.event_label(snapshot.events[0]) == ("no keys", "warn")
        assert "no keys of item were found" in shown(snapshot)
