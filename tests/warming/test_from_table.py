"""Sales that come, move and go in a table, and what Redis then holds for each time."""

import contextlib
import time
import uuid
from datetime import UTC, datetime

import pytest

import warmer
from tests.follow.shop import sqlite_db
from tests.support import Cluster, wait_until
from tests.warming.rig import Rig, sleep_until
from tests.warming.sales import KEYS, ROWS, USUAL, Sales, ahead, notes, sources, wait_for_polls
from tests.warming.test_following import db as db
from warmer.monitor.observer import Observer
from warmer.policy import listings
from warmer.warming import Nudge
from warmer.warming.agenda import RESOLVE_SLOTS
from warmer.warming.from_table import table_polls
from warmer.warming.lookout import _Watch


@pytest.fixture
def sales(tmp_path):
    with sqlite_db(tmp_path / "shop.db") as made:
        yield Sales(made)


def run(rig, sales, **settings):
    rig.define(**sales.settings(**settings))
    return rig.start()


@pytest.fixture(autouse=True)
def brisk_beat(monkeypatch):
    init = _Watch.__init__

    def brisk(watch, *arguments):
        init(watch, *arguments)
        watch.interval = 0.05

    monkeypatch.setattr(_Watch, "__init__", brisk)


def problems(rig):
    with Observer(rig.schedule) as observer:
        return observer.snapshot().problems


CHANGES = {
    "put off": lambda sales, start, end: sales.put(7, ahead(400), end),
    "put off past its lead": lambda sales, start, end: sales.put(7, ahead(5000), ahead(6000)),
    "put off to its old end": lambda sales, start, end: sales.put(7, end, end + 100),
    "begun earlier": lambda sales, start, end: sales.put(7, ahead(-50), end),
    "shorter": lambda sales, start, end: sales.put(7, start, end - 100),
    "longer": lambda sales, start, end: sales.put(7, start, end + 100),
    "stopped": lambda sales, start, end: sales.put(7, ahead(-100), ahead(0)),
    "deleted": lambda sales, start, end: sales.delete(7),
    "other items": lambda sales, start, end: sales.put(7, start, end, {2: 10, 3: 10}),
    "no items": lambda sales, start, end: sales.put(7, start, end, {99: 10}),
    "joined by one with its times": lambda sales, start, end: sales.put(8, start, end, {2: 5, 3: 5}),
    "joined by one around it": lambda sales, start, end: sales.put(8, ahead(-200), end + 50, {2: 5, 3: 5}),
    "followed by one at its end": lambda sales, start, end: sales.put(8, end, end + 50, {2: 5, 3: 5}),
}


@pytest.mark.parametrize("begins", [100, -100], ids=["in its lead", "running"])
@pytest.mark.parametrize("change", CHANGES)
def test_what_redis_holds_follows_the_table(rig, sales, change, begins):
    start, end = ahead(begins), ahead(600)
    run(rig, sales)
    rig.wait_warm("price", KEYS)
    sales.put(7, start, end)
    sales.wait_right(rig)
    CHANGES[change](sales, start, end)
    if change == "put off past its lead":
        del sales.sales[7]
    sales.wait_right(rig, start, end)


def test_a_deleted_sale_leaves_no_trace_in_what_another_staged_for_its_keys(rig, sales):
    sales.put(7, ahead(100), ahead(600))
    sales.put(8, ahead(200), ahead(300), {2: 5, 3: 5})
    run(rig, sales)
    sales.wait_right(rig)
    instants = sales.instants()
    sales.delete(7)
    sales.wait_right(rig, *instants)


def test_more_sales_of_one_key_than_a_cron_event_may_have_open_are_all_staged(rig, sales):
    for sale in range(12):
        sales.put(sale, ahead(100 + 10 * sale), ahead(300 + 10 * sale), {1: sale + 1})
    run(rig, sales)
    sales.wait_right(rig)


@pytest.mark.parametrize("told_by", ["the row", "the key query"])
def test_an_edited_price_is_staged_again_if_a_query_selects_something_that_shows_it(rig, sales, told_by):
    told = {
        "the row": {"sql": "SELECT id, starts_at, ends_at, edited FROM sales"},
        "the key query": {"items": "SELECT product_id AS id, off FROM sale_items WHERE sale_id = :event_id"},
    }
    sales.put(7, start := ahead(100), end := ahead(600))
    run(rig, sales, **told[told_by])
    sales.wait_right(rig)
    untouched = rig.bound("price").entries.reads.fetch({"2": 2})["2"].at(start).loaded_at
    sales.db.run("UPDATE sale_items SET off = 30 WHERE product_id = 1", "UPDATE sales SET edited = 1")
    sales.sales[7] = start, end, {1: 30, 2: 10}
    sales.wait_right(rig)
    if told_by == "the key query":
        assert rig.bound("price").entries.reads.fetch({"2": 2})["2"].at(start).loaded_at == untouched


def test_polls_that_find_no_change_load_nothing(rig, sales):
    sales.put(7, ahead(100), ahead(600))
    staff = run(rig, sales)
    sales.wait_right(rig)
    wait_for_polls(rig)
    before = rig.bound("price").entries.reads.fetch({"1": 1})
    staff.reports.clear()
    wait_until(lambda: sum("rows" in report for report in staff.reports) >= 3, what="its keys to be resolved")
    assert not any(report.get("loaded") or report.get("events") for report in staff.reports)
    assert rig.bound("price").entries.reads.fetch({"1": 1}) == before


def test_the_table_is_read_just_before_and_after_a_start_however_long_its_period(rig, sales, monkeypatch):
    monkeypatch.setattr(listings, "LAST_LOOK", 2.0)
    sales.put(7, start := ahead(4), end := ahead(600))
    sales.put(8, start, end, {3: 5})
    run(rig, sales, every="1h")
    sales.wait_right(rig)
    sales.delete(7)
    wait_until(lambda: sales.is_right(rig))
    sleep_until(start - 0.2)
    assert sales.stored(rig, start + 0.01) == {1: USUAL, 2: USUAL, 3: USUAL - 5, 4: USUAL}
    sales.delete(8)
    sleep_until(start)
    sales.wait_right(rig)


def test_a_query_that_leaves_out_ended_sales_withdraws_none_and_their_notes_go_with_them(
    rig, sales, monkeypatch
):
    sales.put(7, ahead(-100), end := ahead(1.5))
    staff = run(rig, sales, sql=f"{ROWS} WHERE ends_at > :as_of")
    sales.wait_right(rig)
    sleep_until(end)
    wait_for_polls(rig)
    assert sales.is_right(rig) and not any("withdrawn" in report for report in staff.reports)
    assert "opened:sales[7]" in notes(rig)
    monkeypatch.setattr(listings, "_PAST", 0.0)
    wait_until(lambda: not any("sales[" in name for name in notes(rig)), what="the row's notes to go")


def test_a_failing_query_withdraws_nothing_and_is_a_problem(rig, sales):
    sales.db.run("CREATE VIEW listed AS SELECT * FROM sales")
    sales.put(7, ahead(100), ahead(600))
    staff = run(rig, sales, sql="SELECT id, starts_at, ends_at FROM listed")
    sales.wait_right(rig)
    sales.db.run("DROP VIEW listed")
    (problem,) = wait_until(lambda: problems(rig))
    assert (problem.kind, problem.subject) == ("event_query_failing", "sales")
    assert sales.is_right(rig) and not any("withdrawn" in report for report in staff.reports)


def test_a_lost_listing_withdraws_nothing_and_an_older_one_neither(rig, sales):
    rig.define(**sales.settings(every="1h"))
    (poll,) = table_polls(rig.observer.store, rig.schedule)
    sales.put(7, ahead(100), ahead(600))
    early, staff = time.time(), rig.start()
    sales.wait_right(rig)
    index, worker = rig.bound("price").index, rig.worker()
    ((note, listing),) = (each for each in notes(rig).items() if each[0].startswith("rows:"))

    poll.take([], [], early, early)  # overtaken
    assert notes(rig)[note] == listing
    index.note(index.poll(False), {note: ""})
    reports = [worker.run(Nudge("resolve", "price", slot)) for slot in RESOLVE_SLOTS]
    poll.take([], [], early, early)  # as a replica may have it
    assert notes(rig)[note] != listing
    reports += [worker.run(Nudge("resolve", "price", slot)) for slot in RESOLVE_SLOTS]
    assert sales.is_right(rig) and not any("withdrawn" in report for report in reports + staff.reports)

    poll.take([], [], time.time(), time.time())
    wait_until(lambda: sources(rig) == {"keep"})


def test_sales_are_staged_again_after_a_flush(rig, sales):
    sales.put(7, ahead(100), ahead(600))
    run(rig, sales, every="1h")
    sales.wait_right(rig)
    rig.redis.client().flushall()
    sales.wait_right(rig)


@pytest.mark.parametrize("newer", ["a beat alone", "a broken query", "another query"])
def test_two_versions_of_the_schedule_both_follow_the_table(rig, sales, newer):
    sales.put(7, ahead(100), ahead(600))
    run(rig, sales)
    sales.wait_right(rig)
    sql = "SELECT id FROM nowhere" if newer == "a broken query" else f"{ROWS} WHERE id > 0"
    new = rig.version(**sales.settings(sql=sql, version="2"))
    new.start(workers=int(newer != "a beat alone"))
    wait_until(lambda: all(state.leader for state in rig.bound("price").index.poll(False).values()))
    wait_for_polls(rig)
    assert sales.is_right(rig)
    instants = sales.instants()
    sales.put(7, ahead(200), ahead(600))
    for version in (rig, new) if newer == "another query" else (rig,):
        sales.wait_right(version, *instants)


def test_a_new_version_withdraws_nothing_until_its_query_has_a_result(rig, sales):
    sales.put(7, ahead(100), ahead(600))
    with contextlib.closing(run(rig, sales)):
        sales.wait_right(rig)
    new = rig.version(**sales.settings(sql="SELECT id, starts_at, ends_at FROM listed"))
    new.start()
    wait_until(
        lambda: "count:keep" in notes(new) and "event_query_failing" in {p.kind for p in problems(new)}
    )
    assert sales.is_right(new)
    sales.db.run("CREATE VIEW listed AS SELECT * FROM sales")
    instants = sales.instants()
    sales.delete(7)
    sales.wait_right(new, *instants)


def test_on_a_cluster_a_sale_is_staged_and_withdrawn(sales):
    with Cluster() as cluster, contextlib.ExitStack() as stack:
        rig = Rig(cluster, stack)
        sales.put(7, ahead(100), ahead(600), dict.fromkeys(KEYS, 10))
        run(rig, sales)
        sales.wait_right(rig)
        instants = sales.instants()
        sales.put(7, ahead(200), ahead(600), {1: 10})
        sales.wait_right(rig, *instants)


@pytest.mark.parametrize("sale", ["o'x]:{1}%\x1b[2J<b>", uuid.UUID(int=7)], ids=["text", "uuid"])
def test_an_id_keeps_its_type_when_bound(rig, db, sale):
    sales = Sales(db, "uuid" if isinstance(sale, uuid.UUID) and db.dialect != "sqlite" else "text")
    sales.put(sale, ahead(100), ahead(600))
    run(rig, sales)
    sales.wait_right(rig)
    instants = sales.instants()
    sales.delete(sale)
    sales.wait_right(rig, *instants)


def test_a_bad_row_is_a_problem_that_stops_no_other(rig, db, caplog):
    sales = Sales(db)
    sales.put(7, ahead(100), ahead(600))
    db.run("INSERT INTO sales VALUES (8, '2099-01-01 00:00Z', 'infinity', 0), (9, NULL, NULL, 0)")
    run(rig, sales)
    sales.wait_right(rig)
    wait_for_polls(rig)
    first, second = problems(rig)
    assert first.kind == "event_row_refused" and "sales[8]: ends_at is 'infinity'" in first.message
    assert second.subject == "sales" and "sales[9]: starts_at is NULL" in second.message
    assert caplog.text.count("Cannot run sales[9]") == 1


def test_a_python_key_set_learns_the_id_and_start_and_a_row_without_an_end_has_the_hold(rig, sales, origin):
    asked = set()

    def keys():
        asked.add((warmer.context().event_id, warmer.context().as_of))
        return [warmer.context().event_id]

    sales.put(3, start := ahead(0.5), ahead(600))
    event = {
        "from": {"origin": "db", "sql": "SELECT id, starts_at FROM sales", "every": 0.1},
        "lead": 100,
        "hold": 1,
        "warm": {"price": {"python": keys}},
    }
    rig.define(db={"url": sales.db.url}, price=origin.cache(), events={"sales": event})
    rig.start()
    rig.wait_kept("price", [3])
    rig.wait_kept("price", [])
    assert time.time() >= start + 1
    assert asked == {(3, datetime.fromtimestamp(start, UTC))} and origin.keys() == [3]
    assert warmer.context().event_id is None


def test_an_event_from_a_table_takes_no_trigger(rig, sales):
    rig.define(**sales.settings())
    with pytest.raises(warmer.UnknownEvent, match="takes no triggers, because its times come `from` a table"):
        rig.reader().trigger("sales")
