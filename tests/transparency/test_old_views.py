"""A caller whose transaction or session still sees an old price must not put that price back."""

import time
from types import SimpleNamespace

import pytest

from tests.support import wait_until
from tests.transparency.rig import READ_COMMITTED, REPEATABLE_READ, needs_sessions
from warmer.transactions import transaction

every_way = pytest.mark.parametrize("way", ["key", "tag", "clear", "set"])


def in_snapshot(rig):
    actor = rig.actor()
    actor.do("begin", REPEATABLE_READ)
    actor.do("price", 1)
    return actor


def with_object_of_this_transaction(rig):
    actor = rig.actor()
    actor.do("begin", READ_COMMITTED)
    actor.do("price", 1)
    return actor


def with_object_of_an_earlier_transaction(rig):
    actor = rig.actor(expire_on_commit=False)
    actor.do("price", 1)
    return actor


def listening(rig):
    """A process that hears of the invalidation itself. The next two can learn of it only from Redis."""
    app = rig.app()
    for function, key in ((app.price, 2), (app.prices, [2]), (app.page, 2)):
        rig.actor().call(function, key)
    return app


def new_to_the_function(rig):
    app = rig.app()
    app.greeting()
    return app


def new_to_redis(rig):
    return rig.app()


def change_price(rig, app, way):
    rig.database.commit(1, "new")
    app.invalidate(way, 1, "new")


def change_price_elsewhere(rig, way):
    other = rig.app()
    change_price(rig, other, way)
    other.wait_until_delivered()
    other.reader.close()  # or it would repeat its invalidations to a Redis that has lost them
    return other


def read_all(actor, app):
    return [actor.call(app.price, 1), actor.call(app.prices, [1])[1], actor.call(app.page, 1)]


def try_to_undo(old, app):
    assert old.do("price", 1) == "old"
    read_all(old, app)
    assert old.call(app.price.refresh, 1) == "old"
    assert old.call(app.prices.refresh, [1]) == {1: "old"}


def lose_redis(rig, app):
    rig.redis.kill()
    wait_until(lambda: not app.reader._runtime()._subscribed)


@every_way
@pytest.mark.parametrize("process", [listening, new_to_the_function])
@pytest.mark.parametrize(
    "view",
    [
        in_snapshot,
        pytest.param(with_object_of_this_transaction, marks=needs_sessions),
        pytest.param(with_object_of_an_earlier_transaction, marks=needs_sessions),
    ],
)
def test_an_old_view_cannot_undo_what_another_process_invalidated(rig, view, process, way):
    app, old = process(rig), view(rig)
    other = change_price_elsewhere(rig, way)
    app.catch_up()
    try_to_undo(old, app)
    assert read_all(rig.actor(), app) == read_all(rig.actor(), other) == ["new"] * 3


def evict_record(rig):
    assert rig.redis.admin.delete(rig.name("@invalidated"))


def evict_record_and_invalidate_another_key(rig):
    evict_record(rig)
    rig.app().price.invalidate(None, 3)


def evict_record_and_values(rig):
    assert rig.redis.admin.delete(rig.name("@invalidated"), *rig.stored())


def flush(rig):
    rig.redis.admin.flushall()


@every_way
@pytest.mark.parametrize("process", [new_to_the_function, new_to_redis])
@pytest.mark.parametrize("loss", [evict_record_and_invalidate_another_key, evict_record_and_values, flush])
def test_an_old_snapshot_cannot_undo_an_invalidation_that_redis_has_forgotten(rig, loss, process, way):
    app, old = process(rig), in_snapshot(rig)
    other = change_price_elsewhere(rig, way)
    loss(rig)
    try_to_undo(old, app)
    assert read_all(rig.actor(), app) == read_all(rig.actor(), other) == ["new"] * 3


@every_way
def test_an_old_snapshot_cannot_undo_an_invalidation_heard_before_redis_went_down(own_rig, way):
    app, old = listening(own_rig), in_snapshot(own_rig)
    change_price_elsewhere(own_rig, way)
    app.catch_up()
    lose_redis(own_rig, app)
    assert read_all(old, app) == ["old"] * 3
    assert read_all(own_rig.actor(), app) == ["new"] * 3


@every_way
@pytest.mark.parametrize("process", [listening, new_to_the_function])
def test_an_old_snapshot_cannot_undo_its_own_process_s_invalidation_while_redis_is_down(
    own_rig, process, way
):
    app, old = process(own_rig), in_snapshot(own_rig)
    lose_redis(own_rig, app)
    change_price(own_rig, app, way)
    assert read_all(old, app) == ["new" if way == "set" else "old"] * 3
    assert read_all(own_rig.actor(), app) == ["new"] * 3


@pytest.mark.parametrize("process", [listening, new_to_the_function, new_to_redis])
@pytest.mark.parametrize("level", [READ_COMMITTED, REPEATABLE_READ])
def test_an_open_transaction_alone_still_stores(rig, process, level):
    new_to_the_function(rig)  # Redis is in use already
    app, caller, later = process(rig), rig.actor(), rig.actor()
    caller.do("begin", level)
    caller.do("price", 1)
    caller.do("savepoint")
    rig.app().invalidate("key", 3)
    rig.app().invalidate("tag", 3)
    assert read_all(caller, app) == ["old"] * 3
    assert read_all(later, rig.app()) == ["old"] * 3
    assert later.loads == []


def snapshot_aged(seconds, rig, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(transaction, "time", SimpleNamespace(monotonic=lambda: time.monotonic() - seconds))
        return in_snapshot(rig)


@pytest.mark.parametrize(("age", "stored"), [(30, True), (61, False)])
def test_a_transaction_older_than_a_minute_stores_nothing(rig, monkeypatch, age, stored):
    app, later = listening(rig), rig.actor()
    # Redis's record of invalidations has been complete for an hour.
    rig.redis.admin.zadd(rig.name("@invalidated"), {"\0": -(time.time() - 3600)})
    assert snapshot_aged(age, rig, monkeypatch).call(app.price, 1) == "old"
    assert (rig.name("price:v:1") in rig.stored()) is stored
    assert later.call(app.price, 1) == "old"
    assert later.loads == ([] if stored else [[1]])


@pytest.mark.parametrize(("age", "kept"), [(0, True), (61, False)])
def test_without_redis_a_transaction_s_value_is_kept_locally_unless_it_is_older_than_a_minute(
    own_rig, monkeypatch, age, kept
):
    app, later = listening(own_rig), own_rig.actor()
    lose_redis(own_rig, app)
    assert snapshot_aged(age, own_rig, monkeypatch).call(app.price, 1) == "old"
    assert later.call(app.price, 1) == "old"
    assert later.loads == ([] if kept else [[1]])
