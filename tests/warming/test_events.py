import contextlib
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

import warmer
from tests.support import wait_until
from tests.warming.rig import gaps, moment, sleep_until
from warmer.monitor.observer import Observer

KEYS = [1, 2, 3]
RARELY = "1000d"


def test_an_event_reloads_fresh_keys_once_in_its_lead_and_not_before(rig, origin):
    rig.define(item=origin.cache(ttl=RARELY))
    rig.reader().cache("item").get_many(KEYS)
    at, start = moment(61)
    rig.define(item=origin.cache(ttl=RARELY), events={"sale": {"at": at, "lead": 60, "warm": {"item": KEYS}}})
    origin.answer, since = lambda key: "new", time.time()
    rig.start()
    rig.start()
    rig.wait_warm("item", KEYS, "new")
    time.sleep(0.3)
    assert sorted(origin.keys(since)) == KEYS
    assert min(call.at for call in origin.calls[3:]) >= start - 60


def test_keys_stay_fresh_through_a_lead_longer_than_the_ttl_and_the_hold_and_no_longer(rig, origin):
    at, start = moment(3)
    item = origin.cache(ttl="2s", jitter=0, refresh_ahead="1500ms")
    rig.define(item=item, events={"sale": {"at": at, "lead": 3, "hold": 1, "warm": {"item": KEYS}}})
    rig.start()
    sleep_until(start + 1)
    rig.wait_kept("item", [])
    released = time.time()
    time.sleep(0.8)
    for key in KEYS:
        times = [at for at in origin.times(key) if at < start + 1]
        assert times[0] < start and max(gaps([*times, start + 1])) < 2
    assert not origin.keys(released + 0.3)


def test_a_scheduler_that_starts_inside_the_window_catches_up_once_and_after_it_skips(rig, origin):
    events = {
        "in-lead": {"at": moment(600)[0], "lead": "15m", "warm": {"item": [1]}},
        "in-hold": {"at": moment(-600)[0], "lead": "15m", "hold": "1h", "warm": {"item": [2]}},
        "no-hold": {"at": moment(-5)[0], "warm": {"item": [3]}},
        "over": {"at": moment(-600)[0], "lead": "15m", "hold": "5m", "warm": {"item": [4]}},
        "to-come": {"at": moment(3600)[0], "lead": "15m", "warm": {"item": [5]}},
    }
    rig.define(item=origin.cache(ttl=RARELY), events=events)
    with contextlib.closing(rig.start()):
        rig.wait_warm("item", KEYS)
    rig.start()
    time.sleep(0.5)
    assert sorted(origin.keys()) == KEYS


def test_a_flush_in_the_hold_opens_the_event_again(rig, origin):
    rig.define(
        item=origin.cache(), events={"sale": {"at": moment(-1)[0], "hold": "1h", "warm": {"item": KEYS}}}
    )
    rig.start()
    rig.wait_warm("item", KEYS)
    rig.redis.admin.flushall()
    rig.wait_warm("item", KEYS)
    rig.wait_kept("item", KEYS)


def test_an_event_that_is_brought_forward_in_its_lead_opens_again(rig, origin):
    def define(seconds_ahead):
        at, start = moment(seconds_ahead)
        sale = {"at": at, "lead": "1h", "hold": "1h", "warm": {"item": KEYS}}
        rig.define(item=origin.cache(ttl=RARELY), events={"sale": sale})
        return start

    define(3000)
    with contextlib.closing(rig.start()):
        rig.wait_warm("item", KEYS)
    start = define(600)
    rig.start()
    wait_until(lambda: list(rig.bound("item").index.poll(False)[0].sources) == [f"event:sale:{start:.3f}"], 5)


def test_each_trigger_reloads_the_kept_set_resolved_afresh(rig, origin):
    keys = [1, 2]
    item = origin.cache(keep={"python": lambda: list(keys)}, ttl=RARELY)
    rig.define(item=item, events={"import": {"warm": {"item": "kept"}}})
    rig.start(workers=2)
    rig.wait_warm("item", keys)
    for value in ("first", "second"):
        keys.append(len(keys) + 1)
        origin.answer, since = lambda key, value=value: value, time.time()
        assert rig.reader().trigger("import")
        rig.wait_warm("item", keys, value)
        assert sorted(origin.keys(since)) == keys


def test_a_trigger_waits_for_workers_and_a_load_from_before_it_does_not_count(rig, origin):
    rig.define(db={"timeout": "60s"}, item=origin.cache(keep=[1]), events={"import": {"warm": {"item": [1]}}})
    origin.gate.clear()
    rig.start()
    wait_until(lambda: origin.active)
    time.sleep(0.01)
    origin.answer = lambda key: "imported"
    rig.reader().trigger("import")
    wait_until(lambda: "urgent" in rig.bound("item").index.poll()[0].queues)
    origin.gate.set()
    rig.wait_warm("item", [1], "imported")


def test_today_is_the_day_of_the_start_in_the_schedules_zone(rig, origin):
    at = (datetime.now(UTC) + timedelta(days=3)).replace(hour=20)
    rig.define(
        item=origin.cache(key={"day": "date"}),
        events={"sale": {"at": at, "lead": "5d", "warm": {"item": ["today", "today-1"]}}},
        top={"timezone": "Asia/Shanghai"},
    )
    rig.start()
    origin.wait_for_calls(2)
    assert set(origin.keys()) == {at.date(), at.date() + timedelta(days=1)}


def test_with_refresh_events_keys_are_loaded_once_and_then_only_for_events(rig, origin):
    item = origin.cache(keep=KEYS, refresh="events", ttl="3s", jitter=0, refresh_ahead="1s")
    keys = list(range(30))
    rig.define(item=item | {"keep": keys}, events={"import": {"warm": {"item": "kept"}}})
    rig.start()
    rig.wait_warm("item", keys)
    time.sleep(0.7)
    assert sorted(origin.keys()) == keys
    since = time.time()
    rig.reader().trigger("import")
    origin.wait_for(keys, since)
    time.sleep(2.3)
    assert set(Counter(origin.keys(since)).values()) == {1}


@pytest.mark.parametrize("batch", [{}, {"batch": 50}], ids=["single", "batched"])
@pytest.mark.parametrize("cutover", [False, True])
def test_absent_keys_are_ready_through_a_lead_and_a_hold_that_outlast_their_absence(
    rig, origin, batch, cutover
):
    keys, absent = list(range(100)), ["3", "50", "97"]
    origin.answer = lambda key: warmer.ABSENT if str(key) in absent else "here"
    at, start = moment(5)
    sale = {"at": at, "lead": 5, "hold": 3, "warm": {"item": {"keys": keys, "cutover": cutover}}}
    rig.define(item=origin.cache(ttl=RARELY, missing_ttl="2s", **batch), events={"sale": sale})
    rig.start()
    observer = rig.own(Observer(rig.schedule))
    wait_until(lambda: observer.snapshot().events[0].phase == "ready")
    in_hold = []
    while time.time() < start + 2.8:
        entries, now = rig.bound("item").entries.reads.fetch(absent), time.time()
        assert all(entry and entry.at(now).expires_at > now for entry in entries.values())
        (event,) = observer.snapshot().events
        if start < now and time.time() < start + 3:  # a slow look may end after the hold
            in_hold.append((event.ready, event.keys))
        time.sleep(0.05)
    assert in_hold[-1] == (100, 100)
    assert origin.keys().count(3) < 20


def test_a_kept_absence_stays_fresh_among_batches_that_take_keys_early(rig, origin):
    origin.answer = lambda key: "here" if key else warmer.ABSENT
    rig.define(
        item=origin.cache(keep=list(range(200)), batch=500, ttl="10s", missing_ttl="1s", refresh_ahead=5)
    )
    rig.start()
    wait_until(lambda: len(origin.times(0)) >= 8)
    assert max(gaps(origin.times(0))) < 0.9


def test_with_refresh_events_a_value_lasts_its_whole_ttl(rig, origin):
    keys, nightly = list(range(50)), {"cron": "0 3 * * *", "warm": {"item": "kept"}}
    rig.define(item=origin.cache(keep=keys, refresh="events", ttl="1d"), events={"nightly": nightly})
    began = time.time()
    rig.start()
    rig.wait_warm("item", keys, at=began + 86399)


def test_with_refresh_events_a_value_that_its_event_is_late_for_is_reloaded_before_it_ends(rig, origin):
    yearly = {"cron": f"0 3 1 {(datetime.now(UTC).month + 5) % 12 + 1} *", "warm": {"item": "kept"}}
    rig.define(item=origin.cache(keep=[1], refresh="events", ttl="3s"), events={"yearly": yearly})
    rig.start()
    origin.wait_for_calls(3)
    assert all(2 < gap < 3 for gap in gaps(origin.times(1)))


def test_an_events_keys_overtake_a_backlog_of_routine_work_which_still_gets_a_fifth(rig, origin):
    routine, urgent = list(range(1000)), list(range(1000, 1080))
    rig.define(
        db={"rate": "50/s"},
        backlog=origin.cache(keep=routine),
        item=origin.cache(),
        events={"sale": {"warm": {"item": urgent}}},
    )
    rig.start(workers=2)
    origin.wait_for(routine[:1])
    rig.reader().trigger("sale")
    origin.wait_for(urgent)
    order = [call.cache for call in origin.calls]
    during = order[order.index("item") : len(order) - order[::-1].index("item")]
    assert 0.15 <= during.count("backlog") / len(during) <= 0.45
