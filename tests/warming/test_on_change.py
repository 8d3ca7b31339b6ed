import contextlib
import logging
import sqlite3
import threading
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.support import Cluster, wait_until
from tests.warming.rig import Origin, Rig
from warmer.monitor.observer import Observer
from warmer.origins import Origins
from warmer.policy.results import digest_of
from warmer.store import triggers, turns
from warmer.warming.on_change import ChangePoll

LATEST = "SELECT max(n) FROM imports"


class Imports:
    """A database whose last import is the origin's value of every key. `polls` are the times asked."""

    def __init__(self, path, origin):
        self.path, self.origin, self.polls = path, origin, []
        self.run("CREATE TABLE imports (n integer)")
        self.add(1)

    def run(self, statement):
        with contextlib.closing(sqlite3.connect(self.path)) as connection, connection:
            connection.execute(statement)

    def add(self, number):
        self.origin.answer = lambda key: number
        self.run(f"INSERT INTO imports VALUES ({number})")

    def settings(self, sql=LATEST, every=0.1, db=None, **cache):
        event = {"on_change": {"origin": "db", "sql": sql, "every": every}, "warm": {"item": [1, 2]}}
        return {
            "db": {"url": f"sqlite:///{self.path}", "timeout": "60s"} | (db or {}),
            "item": self.origin.cache(**{"keep": [1, 2], "ttl": "1000d"} | cache),
            "events": {"import": event},
        }

    def wait_for_polls(self, count=4):
        wanted = len(self.polls) + count
        wait_until(lambda: len(self.polls) >= wanted, what=f"{count} more polls")


@pytest.fixture
def imports(tmp_path, origin, monkeypatch):
    imports, poll = Imports(tmp_path / "imports.db", origin), Origins.poll

    def counted(*arguments):
        imports.polls.append(time.time())
        return poll(*arguments)

    monkeypatch.setattr(Origins, "poll", counted)
    return imports


def triggered_at(rig):
    return max(state.number("trigger:import") for state in rig.bound("item").index.poll(False).values())


def sight(rig, result, began=None):
    event = rig.schedule.events["import"]
    poll = ChangePoll(rig.observer.store, event, event.on_change)
    poll.take(["n"], [[result]], began or time.time(), time.time())


def test_each_change_reloads_the_keys_once_and_the_fleet_asks_once_a_period(rig, origin, imports):
    rig.define(**imports.settings())
    rig.start(workers=3)
    for number in 1, 2, 3:
        imports.add(number)
        rig.wait_warm("item", [1, 2], number)
        imports.wait_for_polls()
        assert sorted(origin.keys()) == [1] * number + [2] * number
    assert len(imports.polls) <= 2 + (imports.polls[-1] - imports.polls[0]) / 0.1


def test_a_load_that_began_before_the_change_does_not_count(rig, origin, imports):
    rig.define(**imports.settings())
    origin.gate.clear()
    rig.start()
    wait_until(lambda: origin.active == 2)
    imports.add(2)
    wait_until(lambda: "urgent" in rig.bound("item").index.poll()[0].queues)
    origin.gate.set()
    rig.wait_warm("item", [1, 2], 2)


def test_a_worker_that_dies_with_a_change_in_hand_loses_nothing(rig, imports, monkeypatch):
    monkeypatch.setattr(turns, "HOLD", 0.5)
    rig.define(**imports.settings())
    doomed, noticed, over, take = rig.start(), threading.Event(), threading.Event(), ChangePoll.take
    rig.stack.callback(over.set)

    def hang_once(poll, columns, rows, *times):
        if rows[0][0] == 2 and not noticed.is_set():
            noticed.set()
            over.wait(60)
        take(poll, columns, rows, *times)

    monkeypatch.setattr(ChangePoll, "take", hang_once)
    rig.wait_warm("item", [1, 2], 1)
    imports.add(2)
    assert noticed.wait(20)
    rig.start()
    polls = len(imports.polls)
    time.sleep(2 * turns.HOLD)
    assert len(imports.polls) == polls  # a turn is held for as long as its worker lives
    doomed.close()
    rig.wait_warm("item", [1, 2], 2)


def test_values_from_before_the_first_sight_are_reloaded(rig, imports):
    rig.define(**imports.settings())
    rig.reader().cache("item").get_many([1, 2])
    imports.add(2)
    rig.start()
    rig.wait_warm("item", [1, 2], 2)


def test_after_a_flush_each_key_is_loaded_once_and_changes_are_still_noticed(rig, origin, imports):
    rig.define(**imports.settings())
    staff = rig.start()
    rig.wait_warm("item", [1, 2], 1)
    staff.close()
    rig.redis.admin.flushall()
    imports.add(2)
    rig.start()
    rig.wait_warm("item", [1, 2], 2)
    imports.wait_for_polls()
    assert sorted(origin.keys()) == [1, 1, 2, 2] and not triggered_at(rig)
    imports.add(3)
    rig.wait_warm("item", [1, 2], 3)


def test_two_versions_with_different_queries_do_not_trigger_each_other(rig, imports):
    rig.define(**imports.settings())
    rig.start()
    rig.wait_warm("item", [1, 2], 1)
    rig.version(**imports.settings(sql="SELECT sum(n), 'other' FROM imports")).start()
    first_sight = wait_until(lambda: triggered_at(rig))
    imports.wait_for_polls(10)
    assert triggered_at(rig) == first_sight


def test_a_result_that_a_later_one_overtook_is_ignored(rig, imports):
    rig.define(**imports.settings())
    began = time.time()
    sight(rig, 2)
    sight(rig, 1, began)
    sight(rig, 2)
    assert not triggered_at(rig)


def test_a_change_outlasts_a_long_pause_and_a_trigger_that_is_dated_back(rig, imports, monkeypatch):
    rig.define(**imports.settings())
    store, before = rig.observer.store, time.time()
    sight(rig, 1)
    sight(rig, 2)
    noticed = triggered_at(rig)
    assert triggers.trigger(store.link, store.layout, rig.schedule.events["import"], before)
    sight(rig, 2)
    assert triggered_at(rig) == noticed > before
    monkeypatch.setattr(triggers, "TRIGGER_LIFE", 1e-6)
    sight(rig, 2)
    assert triggered_at(rig) > noticed


def test_a_paused_origin_is_not_asked_and_its_change_is_noticed_afterwards(rig, imports):
    rig.define(**imports.settings())
    rig.reader().cache("item").get_many([1, 2])
    rig.observer.fleet.pause("origin:db", time.time() + 600)
    rig.start()
    imports.add(2)
    time.sleep(0.5)
    assert imports.polls == []
    rig.observer.fleet.pause("origin:db", 0)
    rig.wait_warm("item", [1, 2], 2)


def test_the_query_waits_for_the_origins_budget(rig, origin, imports):
    rig.define(**imports.settings(db={"concurrency": 1}, keep=[1]))
    origin.gate.clear()
    rig.start()
    wait_until(lambda: origin.active)
    polls = len(imports.polls)
    time.sleep(0.5)
    assert len(imports.polls) == polls
    origin.gate.set()
    imports.wait_for_polls(1)


def test_a_failing_query_is_logged_once_shown_as_a_problem_and_tried_again(rig, imports, caplog):
    caplog.set_level(logging.INFO, "warmer")
    rig.define(**imports.settings())
    rig.start(workers=2)
    observer = rig.stack.enter_context(Observer(rig.schedule))
    rig.wait_warm("item", [1, 2], 1)
    (event,) = observer.snapshot().events
    assert (event.phase, event.every) == ("on change", 0.1) and event.checked_at

    imports.run("ALTER TABLE imports RENAME TO away")
    imports.wait_for_polls()
    (problem,) = observer.snapshot().problems
    assert (problem.kind, problem.subject) == ("event_query_failing", "import")
    assert "no such table: imports" in problem.message

    imports.run("ALTER TABLE away RENAME TO imports")
    imports.add(2)
    rig.wait_warm("item", [1, 2], 2)
    imports.wait_for_polls(2)
    assert observer.snapshot().problems == []
    logged = [getattr(record, "event", "") for record in caplog.records]
    assert [event for event in logged if event.startswith("poll")] == ["poll_failed", "poll_ok"]


def test_with_refresh_events_a_value_that_no_change_reloads_does_not_run_out(rig, origin, imports):
    rig.define(**imports.settings(ttl="1s", refresh="events"))
    rig.start()
    wait_until(lambda: len(origin.times(1)) >= 3)
    assert not triggered_at(rig)


def test_on_a_cluster_a_change_reloads_every_shard_once(tmp_path):
    origin, keys = Origin(), list(range(40))
    imports = Imports(tmp_path / "imports.db", origin)
    settings = imports.settings(keep=keys, batch=10)
    settings["events"]["import"]["warm"] = {"item": "kept"}
    with Cluster() as redis, contextlib.ExitStack() as stack:
        rig = Rig(redis, stack)
        rig.define(**settings)
        rig.start()
        rig.wait_warm("item", keys, 1)
        imports.add(2)
        rig.wait_warm("item", keys, 2)
    assert sorted(origin.keys()) == sorted(keys * 2)


def test_a_result_is_the_same_in_any_order_and_any_time_zone():
    noon = datetime(2027, 1, 1, 12, tzinfo=UTC)
    elsewhere = noon.astimezone(timezone(timedelta(hours=8)))
    assert digest_of([(1, noon), (2, [noon])]) == digest_of([[2, [elsewhere]], [1, elsewhere]])
    results = [], [[None]], [[1]], [["1"]], [[1], [1]], [[1, 2]], [[2, 1]], [[noon]], [["\ud800"]]
    assert len(set(map(digest_of, results))) == len(results)
