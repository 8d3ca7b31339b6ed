"""Expiry, stale windows, defaults and deadlines (P7, P8)."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import warmer
from tests.reader.rig import comes_to, hold_locally, pass_time, seen
from tests.support import free_port, wait_until

# An hour fresh, then six minutes served while it reloads, and an hour served if the origin fails.
WINDOWS = {"jitter": 0, "local": False}
REVALIDATING, ON_ERROR, BEYOND = 3600 + 60, 3600 + 1800, 3600 + 3601


def aged(rig, seconds, **settings):
    rig.cache(**WINDOWS).get(1)
    rig.age(1, seconds)
    rig.origin.rows[1] = "v2"
    return rig.cache(**WINDOWS | settings)


def unavailable(cache, key=1):
    with pytest.raises(warmer.Unavailable) as raised:
        cache.get(key)
    return raised.value


def test_a_fresh_value_tells_its_age_and_causes_no_load(rig, origin):
    result = aged(rig, 1000).lookup(1)
    assert (result.value, result.stale, origin.loads()) == ("v1", False, 1)
    assert 1000 <= result.age < 1060


@pytest.mark.parametrize("local", [None, False])
def test_reads_just_after_expiry_return_at_once_marked_stale_during_one_reload(rig, origin, local):
    cache = aged(rig, REVALIDATING, local=local)
    with origin.paused() as pause:
        results = [cache.lookup(1) for _ in range(50)]
        pause.wait()
    assert {(result.value, result.stale) for result in results} == {("v1", True)}
    comes_to(cache, 1, "v2")
    assert (cache.lookup(1).stale, origin.loads()) == (False, 2)


def test_past_that_window_a_read_waits_for_a_healthy_origin(rig):
    assert seen(aged(rig, ON_ERROR), 1) == ("v2", "origin")


def test_a_failed_load_leaves_the_old_value_which_is_served_stale_until_its_window_ends(rig, origin):
    cache = aged(rig, ON_ERROR, default="none")
    origin.error = ValueError("down")
    stored = rig.server.client().get(rig.name(1))
    assert seen(cache, 1) == ("v1", "redis", "stale")
    assert (rig.server.client().get(rig.name(1)), origin.loads()) == (stored, 2)
    rig.age(1, BEYOND - ON_ERROR)
    assert seen(cache, 1) == ("none", "default")
    assert seen(rig.cache(**WINDOWS, stale_if_error="forever"), 1) == ("v1", "redis", "stale")


def test_a_slow_origin_delays_a_read_with_a_stale_value_only_until_soft_timeout(rig, origin):
    cache = aged(rig, ON_ERROR, soft_timeout="50ms")
    with origin.paused() as pause:
        assert [seen(cache, 1) for _ in range(3)] == [("v1", "redis", "stale")] * 3
        pause.wait()
    comes_to(cache, 1, "v2")
    assert origin.loads() == 2


def test_there_is_no_soft_timeout_while_the_origin_is_known_to_be_failing(rig, origin):
    cache = aged(rig, ON_ERROR, default="none", soft_timeout="2m", wait="2m", limits={"timeout": "2m"})
    origin.error = ConnectionError("down")
    assert [cache.get(key) for key in (2, 3, 4)] == ["none"] * 3
    with origin.paused():
        assert rig.spawn(seen, cache, 1).result(10) == ("v1", "redis", "stale")


def test_a_read_with_nothing_at_hand_gives_up_after_wait_and_the_load_goes_on(rig, origin):
    cache = rig.cache(wait="100ms")
    with origin.paused() as pause:
        unavailable(cache)
        pause.wait()
        error = unavailable(cache)
    assert (error.reason, error.retry_after) == ("timeout", 1.0)
    wait_until(lambda: rig.server.admin.exists(rig.name(1)))
    assert (cache.get(1), origin.loads()) == ("v1", 1)


def test_age_counts_from_the_start_of_the_load(rig, origin):
    cache = rig.cache(ttl="100ms")
    with origin.paused() as pause:
        read = rig.spawn(cache.lookup, 1)
        pause.wait()
        pass_time(0.11)
    assert (read.result().stale, read.result().age > 0.1) == (True, True)


def test_a_local_copy_is_stale_once_its_ttl_has_passed(rig, origin):
    cache = rig.cache(ttl="150ms", refresh_ahead=0)
    assert [cache.get(1), cache.get(1)] == ["v1", "v1"]
    origin.error = ValueError("down")
    pass_time(0.16)
    result = cache.lookup(1)
    assert (result.value, result.stale) == ("v1", True)


def test_a_default_is_marked_private_and_never_stored(rig, origin):
    origin.error = ValueError("down")
    cache = rig.cache(default={"list": []})
    result = cache.lookup(1)
    assert (result.value, result.found, result.stale, result.source) == (
        {"list": []},
        False,
        False,
        "default",
    )
    result.value["list"].append(1)
    assert cache.get_many([1]) == {1: {"list": []}}
    assert not rig.server.admin.exists(rig.name(1))
    origin.error = None
    cache.invalidate(1)
    assert seen(cache, 1) == ("v1", "origin")


def test_a_fallback_is_computed_from_the_key_but_not_for_an_absent_one(rig, origin):
    origin.rows = {1: ValueError("down"), 2: warmer.ABSENT}
    cache = rig.cache(fallback=lambda id: f"guess {id}")
    assert [seen(cache, 1), seen(cache, 2)] == [("guess 1", "default"), (None, "origin")]
    assert not rig.server.admin.exists(rig.name(1))


def test_unavailable_has_the_loaders_exception_as_its_cause_and_omits_the_key(rig, origin):
    origin.error = ValueError("no such table")
    reader = rig.reader()
    error = unavailable(reader.cache("item"), 987654)
    assert (error.reason, error.__cause__) == ("error", origin.error)
    assert "'item'" in str(error) and "no such table" in str(error) and "987654" not in str(error)
    assert reader.stats()["item"]["unavailable"] == 1


def test_unavailable_says_timeout_when_the_origin_overruns_and_its_late_value_is_dropped(rig, origin):
    cache = rig.cache(limits={"timeout": "100ms"})
    with origin.paused():
        assert unavailable(cache).reason == "timeout"
    origin.rows[1] = "v2"
    assert wait_until(lambda: cache.get(1), ignore=warmer.Unavailable) == "v2"


def test_unavailable_says_throttled_and_for_how_long(rig, origin):
    origin.error = warmer.RetryAfter(300)
    cache = rig.cache()
    for error in (unavailable(cache, 1), unavailable(cache, 2)):
        assert (error.reason, 240 < error.retry_after <= 300) == ("throttled", True)
    assert origin.loads() == 1


def test_unavailable_says_breaker_once_it_opens(rig, origin):
    origin.error = ConnectionError("down")
    cache = rig.cache(limits={"breaker": {"failures": 2, "recovery": "5m"}})
    errors = [unavailable(cache, key) for key in range(6)]
    assert [error.reason for error in errors[:2] + errors[-1:]] == ["error", "error", "breaker"]
    assert 240 < errors[-1].retry_after <= 300
    assert origin.loads() <= 3


def test_unavailable_says_budget_when_no_slot_comes_free(rig, origin):
    with origin.paused() as pause:
        rig.spawn(rig.cache(limits={"concurrency": 1}).get, 1)
        pause.wait()
        assert unavailable(rig.cache(limits={"concurrency": 1}, wait="100ms"), 2).reason == "budget"
        assert origin.calls == [[1]]


def test_a_value_that_validate_rejects_replaces_nothing(rig, origin):
    cache = aged(rig, ON_ERROR, validate=lambda value: value != "v2")
    assert seen(cache, 1) == ("v1", "redis", "stale")
    with pytest.raises(warmer.InvalidValue, match="validate"):
        cache.set(1, "v2")
    assert seen(cache, 1) == ("v1", "redis", "stale")
    origin.rows[2] = "v2"
    assert isinstance(unavailable(cache, 2).__cause__, warmer.InvalidValue)


def test_a_value_that_cannot_be_stored_fails_loudly(rig, origin):
    origin.rows[1] = object()
    assert isinstance(unavailable(rig.cache()).__cause__, warmer.InvalidValue)


def test_a_lagging_origin_is_asked_once_more_after_an_invalidation(sync_rig, origin):
    cache = sync_rig.cache(limits={"lag": "1s"})
    hold_locally(cache, 1, 2)
    cache.invalidate(1)
    assert cache.get(1) == "v1"
    origin.rows[1] = "v2"
    pass_time(1)
    assert [cache.get(1), cache.get(1), cache.get(2)] == ["v2", "v2", "v1"]
    assert (origin.loads(1), origin.loads(2)) == (3, 1)


@pytest.mark.parametrize("how", ["invalidate", "clear", "tag"])
def test_a_value_loaded_within_the_lag_expires_when_the_lag_ends(sync_rig, origin, how):
    reader = sync_rig.reader(limits={"lag": "1m"}, tags=["t"], local=False)
    cache = reader.cache("item")
    if how == "tag":
        reader.invalidate_tag("t")
    elif how == "clear":
        cache.clear()
    else:
        cache.invalidate(1)
    assert [seen(cache, 1), seen(cache, 1)] == [("v1", "origin"), ("v1", "redis")]
    origin.error = ValueError("down")
    sync_rig.age(1, 61)
    assert (seen(cache, 1), origin.loads()) == (("v1", "redis", "stale"), 2)


class _Versioned(BaseHTTPRequestHandler):
    def do_GET(self):
        etag = f'"{self.server.version}"'
        self.server.asked.append(self.headers["If-None-Match"])
        unchanged = self.headers["If-None-Match"] == etag
        self.send_response(304 if unchanged else 200)
        self.send_header("ETag", etag)
        self.end_headers()
        self.wfile.write(b"" if unchanged else etag.encode())

    def log_message(self, *_):
        pass


def test_an_expired_value_is_revalidated_by_its_etag_and_an_invalidated_one_is_not(rig):
    api = rig.enter_context(ThreadingHTTPServer(("127.0.0.1", free_port()), _Versioned))
    api.version, api.asked = "v1", []
    threading.Thread(target=api.serve_forever, args=(0.02,), daemon=True).start()
    rig.callback(api.shutdown)
    cache = rig.cache(http="/{id}", limits={"url": f"http://127.0.0.1:{api.server_port}"}, **WINDOWS)
    cache.get(1)
    rig.age(1, ON_ERROR)
    assert [seen(cache, 1), seen(cache, 1)] == [("v1", "origin"), ("v1", "redis")]
    rig.age(1, ON_ERROR)
    api.version = "v2"
    assert seen(cache, 1) == ("v2", "origin")
    cache.invalidate(1)
    assert seen(cache, 1) == ("v2", "origin")
    assert api.asked == [None, '"v1"', '"v1"', None]
