import pytest

import warmer
from tests.monitor import loaders
from tests.monitor.rig import Rig, cache, write_schedule

HOSTILE = "bad[bold]\x1b[2J"


@pytest.fixture
def rig(tmp_path, redis_server):
    with Rig(write_schedule(tmp_path, redis_server, caches={"item": cache(["a", "gone", HOSTILE])})) as rig:
        rig.warm()
        yield rig


@pytest.fixture
def explain(run, rig):
    def explain(key):
        code, output = run("explain", "item", key, "-s", rig.path)
        assert code == 0, output
        return {line[:12].strip(): line[12:] for line in output.splitlines()}

    return explain


def test_a_kept_key_is_explained_without_its_value(explain):
    lines = explain("a")
    assert lines["Value"].startswith("fresh, ")
    assert "(loaded 2" in lines["Age"]
    assert (lines["Kept"], lines["Lease"], lines["Last error"]) == ("`keep` names it", "free", "none")
    assert loaders.VALUE not in str(lines)
    assert explain("gone")["Value"].startswith("fresh, absent at the origin")


def test_an_unknown_key_is_not_loaded(explain):
    for _ in range(2):
        lines = explain("-5")
        assert (lines["Value"], lines["Next due"]) == ("none in Redis", "never")


def test_a_softly_invalidated_key_in_a_paused_cache_is_stale_and_waits(explain, rig):
    with warmer.Reader(rig.path) as reader:
        reader.cache("item").invalidate("a", soft=True)
    rig.pause("cache:item")
    lines = explain("a")
    assert "invalidated" in lines["Value"]
    assert lines["Value"].endswith("served only if the origin fails")
    assert lines["Next due"].startswith("now (background loads are paused")


def test_a_failed_key_shows_its_error_and_cannot_steer_the_terminal(explain, run, rig):
    lines = explain(HOSTILE)
    assert lines["Last error"].startswith("ValueError: no such item: bad[bold]")
    status = run("status", "-s", rig.path)[1]
    assert "no such item: bad[bold]" in status
    assert "\x1b" not in "".join(lines.values()) + status


def test_a_wrong_cache_or_a_missing_key_is_refused(run, rig):
    assert run("explain", "iten", "a", "-s", rig.path) == (
        2,
        "there is no cache 'iten': did you mean 'item'?\n",
    )
    code, output = run("explain", "item", "-s", rig.path)
    assert (code, "needs a key" in output) == (2, True)
