import time

import pytest

import warmer
from tests.monitor.rig import Rig, cache, write_schedule
from tests.support import wait_until


@pytest.fixture
def rig(tmp_path, redis_server):
    origins = {name: {"rate": "1000/s"} for name in ("db", "solo")}
    caches = {"item": cache(), "db": cache(), "solo": cache(origin="solo")}
    with Rig(write_schedule(tmp_path, redis_server, origins=origins, caches=caches)) as rig:
        yield rig


def test_a_paused_origin_is_not_loaded_until_it_is_resumed(run, rig):
    assert run("pause", "origin:db", "-s", rig.path) == (
        0,
        "Paused origin db until `warmer resume origin:db`.\n",
    )
    rig.warm()
    assert [each.fresh for each in rig.look().caches] == [0, 0, 3]
    code, output = run("status", "-s", rig.path)
    assert (code, output.count("paused")) == (0, 3)
    assert "pause on origin db still holds" in run("resume", "item", "-s", rig.path)[1]
    assert run("resume", "origin:db", "-s", rig.path) == (0, "Resumed origin db.\n")
    rig.refresh_until(lambda snapshot: all(each.fresh == 3 for each in snapshot.caches))


def test_a_pause_with_a_length_ends_by_itself(run, rig):
    assert run("pause", "solo", "--for", "90m", "-s", rig.path) == (0, "Paused origin solo for 1h30m.\n")
    assert rig.look().caches[2].paused_until == pytest.approx(time.time() + 5400, abs=60)
    assert rig.look(after=5500).caches[2].paused_until is None


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["iten"], "did you mean 'item'?"),
        (["db"], "write origin:db or cache:db"),
        (["item", "--for", "soon"], "--for"),
        (["item", "--for", "0s"], "longer than zero"),
    ],
)
def test_a_doubtful_pause_is_refused_and_pauses_nothing(run, rig, arguments, complaint):
    code, output = run("pause", *arguments, "-s", rig.path)
    assert (code, complaint in output) == (2, True)
    assert not any(each.paused_until for each in rig.look().caches)


def test_a_pause_that_redis_did_not_take_fails(run, rig, redis_server):
    redis_server.kill()
    code, output = run("pause", "item", "-s", rig.path)
    assert (code, "unreachable" in output) == (1, True)


def test_a_pause_for_readers_keeps_them_and_check_away_until_it_is_resumed(run, rig):
    with warmer.Reader(rig.path) as reader:
        assert reader.cache("item").get(1)
        assert "--readers" in run("pause", "item", "--readers", "-s", rig.path)[1]
        assert run("pause", "origin:db", "--readers", "-s", rig.path)[0] == 0
        assert reader.cache("item").get(1)
        with pytest.raises(warmer.Unavailable, match="closed"):
            reader.cache("item").get(2)
        for key in range(4, 9):
            with pytest.raises(warmer.Unavailable):
                reader.cache("item").get(key)
        wait_until(lambda: "ended in an error" in run("status", "-s", rig.path)[1])
        assert "closed" in run("status", "-s", rig.path)[1]
        assert "db, which is closed now" in run("check", "--connect", "-s", rig.path)[1]
        run("resume", "origin:db", "-s", rig.path)
        wait_until(lambda: not reader._runtime().fleet.closed_until("db"))
        assert reader.cache("item").get(3)
