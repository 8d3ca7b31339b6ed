"""What a function's caller gets for an answer, an outage and any other error."""

import httpx
import pytest
from django.http import Http404
from fastapi import HTTPException

import warmer
from tests.functions.rig import DUE, ON_ERROR, REVALIDATING
from tests.reader.rig import seen
from tests.support import wait_until

both_places = pytest.mark.parametrize("place", [{}, {"background": True}], ids=["caller", "background"])


class NoSuchUser(Exception):
    pass


class Slow(TimeoutError):
    """asyncio makes copies of a plain TimeoutError between threads."""


def upstream(status):
    return httpx.HTTPStatusError("", request=None, response=httpx.Response(status))


def aged(rig, seconds, error, **options):
    item = rig.cached(**options)
    item(1)
    rig.age(1, seconds)
    rig.origin.error = error
    return item


def raised(function, *args):
    with pytest.raises(Exception) as caught:
        function(*args)
    return caught.value


@pytest.mark.parametrize("error", [HTTPException(403), Http404(), upstream(410), NoSuchUser()], ids=repr)
@pytest.mark.parametrize("age", [DUE, ON_ERROR])
def test_an_answer_is_raised_past_the_fallback_and_drops_the_old_value_everywhere(rig, age, error):
    item, there = aged(rig, age, error, default="hidden", answer_on=NoSuchUser), rig.cached()
    assert raised(item, 1) is error
    assert not rig.stored(1)
    assert raised(item, 1) is raised(there, 1) is error


def test_an_answer_to_a_reload_in_the_background_drops_the_old_value(rig):
    item = aged(rig, DUE, Http404(), background=True)
    assert item(1) == "v1"
    wait_until(lambda: not rig.stored(1))
    wait_until(lambda: type(raised(item, 1)) is Http404, ignore=pytest.fail.Exception)


def test_an_answer_while_redis_is_down_drops_the_local_copy_and_later_rediss(sync_rig, origin):
    reader = sync_rig.process()
    item = sync_rig.cached(reader)
    item(1)
    sync_rig.server.freeze()
    origin.error = Http404()
    assert raised(item.refresh, 1) is raised(item, 1) is origin.error
    sync_rig.server.thaw()
    wait_until(lambda: not sync_rig.stored(1))


@both_places
def test_the_waiters_of_an_answer_call_the_function_themselves_at_once(rig, origin, place):
    functions = [rig.cached(**place), rig.cached(**place)]
    origin.error = HTTPException(403)
    with origin.paused() as first:
        calls = [rig.spawn(function, 1) for function in functions for _ in range(3)]
        first.wait()
        rig.wait_for_waiters(5 + bool(place))
        origin.error = None
        with origin.paused():
            first.over.set()
            wait_until(lambda: origin.loads() == 6, 4, "all five at once")
    assert sorted(type(call.exception() or call.result()).__name__ for call in calls) == [
        "HTTPException",
        *["str"] * 5,
    ]


@both_places
@pytest.mark.parametrize("error", [ConnectionResetError(), upstream(403), NoSuchUser()], ids=repr)
def test_an_outage_gives_the_stale_value_and_then_the_fallback(rig, error, place):
    item = aged(rig, ON_ERROR, error, fallback=lambda id: -id, outage_on=NoSuchUser, **place)
    assert (seen(item, 1)[::2], seen(item, 2)) == (("v1", "stale"), (-2, "default"))


def test_with_nothing_to_give_an_outage_is_raised_itself_unless_there_is_an_origin_or_a_thread(rig, origin):
    origin.error = error = Slow()
    assert raised(rig.cached(), 1) is error
    for id, options in enumerate([{"origin": "db"}, {"background": True}], 2):
        unavailable = raised(rig.cached(**options), id)
        assert (type(unavailable), unavailable.reason, unavailable.__cause__) == (
            warmer.Unavailable,
            "timeout",
            error,
        )


@pytest.mark.parametrize("place", [{}, {"origin": "db"}, {"background": True}], ids=str)
@pytest.mark.parametrize("error", [KeyError(1), FileNotFoundError()], ids=repr)
def test_any_other_error_gives_the_fallback_or_itself_and_no_expired_value(rig, error, place):
    assert raised(aged(rig, ON_ERROR, error, **place), 1) is error
    assert raised(rig.cached(**place), 1) is error  # although another process has just met it
    assert seen(rig.cached(default=0, **place), 1) == (0, "default")
    assert rig.stored(1)


def test_just_past_expiry_the_caller_that_reloads_gets_such_an_error_each_time(rig):
    item = aged(rig, REVALIDATING, error := KeyError(1))
    assert raised(item, 1) is raised(item, 1) is error


@pytest.mark.parametrize("error", [KeyError(1), TimeoutError()], ids=repr)
def test_an_early_reload_that_fails_leaves_the_fresh_value_and_is_not_tried_by_each_call(rig, origin, error):
    item = aged(rig, DUE, error, local=False)
    assert {seen(item, 1) for _ in range(5)} == {("v1", "redis")}
    assert origin.loads() < 5


def test_the_call_after_a_failure_tries_again_as_the_function_would(rig, origin):
    item = aged(rig, ON_ERROR, TimeoutError())
    assert seen(item, 1)[::2] == ("v1", "stale")
    origin.error, origin.rows[1] = None, "v2"
    assert seen(item, 1) == ("v2", "origin")


def test_waiters_share_an_outage_with_one_call_in_each_process(rig, origin):
    functions = [rig.cached(), rig.cached()]
    origin.error = Slow()
    with origin.paused() as first:
        calls = [rig.spawn(function, 1) for function in functions for _ in range(4)]
        first.wait()
        rig.wait_for_waiters(7)
        with origin.paused() as second:
            first.over.set()
            second.wait()
            wait_until(lambda: sum(call.done() for call in calls) == 4)
            rig.wait_for_waiters(3)
    assert ({call.exception() for call in calls}, origin.loads()) == ({origin.error}, 2)


def test_stop_iteration_is_an_exception_like_any_other(reader):
    assert (
        type(raised(reader.cached(ttl="1h", name="first")(lambda items: next(iter(items))), []))
        is StopIteration
    )


@pytest.mark.parametrize("place", [{}, {"origin": "db"}, {"background": True}], ids=str)
@pytest.mark.parametrize(
    "error", [HTTPException(404), KeyError(1), NoSuchUser(), FileNotFoundError()], ids=repr
)
def test_unknown_and_deleted_ids_stop_no_good_key(sync_rig, origin, error, place):
    item, there = sync_rig.cached(**place), sync_rig.cached(**place)
    origin.rows = dict.fromkeys(range(100, 130), error)
    assert {raised(item, id) for id in [*range(100, 110), *[110] * 6]} == {error}  # before any has loaded
    assert [item(id) for id in range(12)] == ["v1"] * 12
    origin.rows |= dict.fromkeys(range(6, 12), error)
    item.clear()
    assert {raised(item, id) for id in [*range(6, 12), *range(111, 130)]} == {error}
    assert [function(id) for function in (item, there) for id in range(20, 30)] == ["v1"] * 20


@both_places
def test_a_value_built_on_a_default_is_marked_and_stored_nowhere(sync_rig, reader, origin, place):
    inner = sync_rig.cached(reader, default=0)
    middle = reader.cached(ttl="1h", name="middle", **place)(lambda id: [inner(id)])
    outer = reader.cached(ttl="1h", name="outer", **place)(lambda id: [middle(id)])
    origin.error = TimeoutError()
    assert seen(outer, 1) == ([[0]], "default")
    origin.error = None
    assert wait_until(lambda: outer(1) == [["v1"]], 3)
    assert seen(outer, 1) == ([["v1"]], "local")


@both_places
def test_a_value_built_on_a_stale_one_is_stale_until_it_is_built_again(sync_rig, reader, origin, place):
    inner = sync_rig.cached(reader)
    outer = reader.cached(ttl="1h", name="outer", **place)(lambda id: [inner(id)])
    inner(1)
    sync_rig.age(1, ON_ERROR)
    origin.error = TimeoutError()
    assert [seen(outer, 1)[::2] for _ in range(2)] == [(["v1"], "stale")] * 2
    origin.error, origin.rows[1] = None, "v2"
    wait_until(lambda: seen(outer, 1) == (["v2"], "local"))


@both_places
@pytest.mark.parametrize("inner_place", [{}, {"origin": "api"}], ids=str)
def test_a_dead_api_inside_a_function_counts_nothing_against_its_database(
    sync_rig, origin, inner_place, place
):
    reader = sync_rig.process(origins={"db": {}, "api": {}})
    inner = sync_rig.cached(reader, **inner_place)
    outer = reader.cached(ttl="1h", name="outer", origin="db", **place)(lambda id: id < 0 or inner(id))
    origin.error = ConnectionRefusedError()
    assert {type(raised(outer, id)) for id in range(12)} == {warmer.Unavailable}
    assert [outer(-id) for id in range(1, 6)] == [True] * 5
    if inner_place:
        assert raised(inner, 50).reason == "breaker"


def test_a_functions_breaker_opens_when_a_caller_fails_to_reload_a_good_key(rig, origin):
    item = rig.cached(origin="db")
    assert [item(0), item(0)] == ["v1"] * 2
    origin.error = TimeoutError()
    assert [raised(item, id).reason for id in range(1, 9)] == ["timeout"] * 8
    assert (item(0), origin.loads(0)) == ("v1", 2)
    assert raised(item, 9).reason == "breaker"
    assert origin.loads(9) == 0


@both_places
def test_an_answer_drops_a_local_copy_that_redis_has_lost(sync_rig, origin, place):
    item = sync_rig.cached(local={"ttl": "1ms"}, **place)
    item(1)
    sync_rig.server.admin.delete(sync_rig.name(1))
    origin.error = Http404()
    wait_until(lambda: raised(item, 1), ignore=pytest.fail.Exception)
    assert [raised(item, 1) for _ in range(5)] == [origin.error] * 5


def test_a_trial_does_not_call_a_function_without_its_callers_ignored_argument(reader):
    user = reader.cached(ttl="1h", name="user", background=True, ignore="rows")(
        lambda id, rows=None: rows[id]
    )
    rows = {1: "ann", 2: "bob"}
    assert user(1, rows) == "ann"
    assert {type(raised(user, id, rows)) for id in range(10, 30)} == {KeyError}
    assert user(2, rows) == "bob"


@pytest.mark.parametrize("place", [{"origin": "db"}, {"background": True}], ids=str)
def test_a_breaker_that_a_bug_has_opened_brings_no_expired_value_back(sync_rig, place):
    item = aged(sync_rig, ON_ERROR, ImportError(), **place)
    errors = [raised(item, 1) for _ in range(12)]
    assert (type(errors[0]), errors[-1].reason) == (ImportError, "breaker")
    assert raised(sync_rig.cached(**place), 1).reason == "breaker"


def test_an_exception_that_counts_as_false_is_raised_itself(sync_rig, origin):
    origin.error = type("Errors", (Exception,), {"__len__": lambda self: 0})()
    assert raised(sync_rig.cached(), 1) is origin.error
