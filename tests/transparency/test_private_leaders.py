"""What a private load finds is for its caller alone, even when others are waiting for the same key."""

import pytest

from tests.transparency.rig import PATIENCE, REPEATABLE_READ, Gate, needs_sessions, noting_threads
from warmer.reader.caller import CallerLoads


@pytest.fixture(autouse=True)
def endless_wait(monkeypatch):
    """So that a waiter loads only because of its leader's outcome, however slow the machine."""
    monkeypatch.setattr(CallerLoads, "_patience", lambda loads: 2 * PATIENCE)


def race(rig, leader, app, apps, function="price"):
    """Holds the leader after its read until a waiter for each of `apps` waits. Returns all their futures."""
    key = [1] if function == "prices" else 1
    waiters = [rig.actor() for _ in apps]
    with noting_threads() as wait_for, Gate() as gate:
        leader.after_read = gate
        led = leader.start(getattr(app, function), leader, key)
        gate.wait()
        calls = [w.start(getattr(own, function), w, key) for w, own in zip(waiters, apps, strict=True)]
        wait_for(waiters)
        assert not any(waiter.loads for waiter in waiters)
    got = [call.result(PATIENCE) for call in calls]
    assert any(waiter.loads for waiter in waiters)
    return led, got


def in_transaction_after(rig, method, *args, **session_options):
    leader = rig.actor(**session_options)
    leader.do("begin", REPEATABLE_READ)
    leader.do(method, *args)
    return leader


@pytest.mark.parametrize("function", ["price", "prices", "page"])
@pytest.mark.parametrize("write", ["save", "update", pytest.param("assign", marks=needs_sessions)])
def test_waiters_never_get_a_leader_s_uncommitted_value(rig, write, function):
    app, other = rig.app(), rig.app()
    leader = in_transaction_after(rig, write, 1, "uncommitted", autoflush=False)
    led, got = race(rig, leader, app, [app, app, other, other], function)
    mine, theirs = ({1: "uncommitted"}, {1: "old"}) if function == "prices" else ("uncommitted", "old")
    assert led.result(PATIENCE) == mine
    assert got == [theirs] * 4
    assert not any(b"uncommitted" in value for value in rig.stored().values())


def test_waiters_never_get_a_leader_s_uncommitted_value_while_redis_is_down(own_rig):
    app = own_rig.app()
    own_rig.redis.kill()
    led, got = race(own_rig, in_transaction_after(own_rig, "save", 1, "uncommitted"), app, [app] * 3)
    assert (led.result(PATIENCE), got) == ("uncommitted", ["old"] * 3)


def test_waiters_find_a_row_that_the_leader_has_deleted_without_committing(rig):
    app, other = rig.app(), rig.app()
    led, got = race(rig, in_transaction_after(rig, "delete_many", 1), app, [app, app, other])
    assert isinstance(led.exception(PATIENCE), rig.database.NotFound)
    assert got == ["old"] * 3


def test_waiters_do_not_share_the_error_of_a_leader_s_transaction(rig):
    app, other = rig.app(), rig.app()
    leader = in_transaction_after(rig, "price", 2)
    leader.db.price = lambda id: leader.db.execute("SELECT time_out()")
    led, got = race(rig, leader, app, [app, app, other])
    assert type(led.exception(PATIENCE)).__name__ == "OperationalError"
    assert got == ["old"] * 3


@pytest.mark.parametrize("heard", [True, False])
def test_waiters_never_get_the_invalidated_value_of_a_leader_s_snapshot(rig, heard):
    app, other = rig.app(), rig.app()
    if heard:
        rig.actor().call(app.price, 2)
    leader = in_transaction_after(rig, "price", 1)
    rig.database.commit(1, "new")
    other.invalidate("key", 1)
    other.wait_until_delivered()
    app.catch_up()
    led, got = race(rig, leader, app, [app, app, other])
    assert (led.result(PATIENCE), got) == ("old", ["new"] * 3)
