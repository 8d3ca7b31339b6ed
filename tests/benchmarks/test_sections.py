"""Small runs of the benchmarks of misses, writes, networks and fleets. Their figures are not judged."""

import contextlib
import subprocess
import sys
import time

import pytest
import redis

from benchmarks import misses
from benchmarks.dependencies import dependencies
from benchmarks.fleet import fleet
from benchmarks.immutable import immutable
from benchmarks.network import Network, network
from benchmarks.report import Unsound
from benchmarks.round_trips import first_hit
from benchmarks.worker_loads import worker_loads
from benchmarks.writes import writes
from tests.support import wait_until
from tests.support.fleet import environment


def run(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=120)


def test_the_proxy_delays_and_passes_on_more_than_its_sockets_hold(redis_server):
    value = bytes(range(256)) * 40_000
    with network(redis_server, 20) as way, redis.Redis.from_url(way.url, client_name="far") as client:
        assert way.round_trip >= 0.02
        began = time.monotonic()
        assert client.pipeline().set("large", value).get("large").execute() == [True, value]
        assert time.monotonic() - began >= 0.02
        client.close()
        wait_until(lambda: all(each["name"] != "far" for each in redis_server.admin.client_list()))


@pytest.mark.parametrize(("delayed", "ratio", "met"), [(0.052, "2.1", True), (0.068, "2.9", False)])
def test_round_trips_are_counted_from_what_the_delay_adds(delayed, ratio, met):
    row = Network("", 20, 0.02).waits("A read", delayed, 0.01, most=2)
    assert (row.ratio, row.met) == (f"{ratio} round trips", met)


def test_misses_are_timed_beside_each_peer_alone_and_in_a_crowd():
    judged = [row for row in misses.misses(2, rounds=1, turn=0) if row.met is not None]
    assert [row.beside for row in judged] == [*misses.SETUPS][1:] * 2


@pytest.mark.parametrize(("calls", "problem"), [(1, "did not store 3 of 3"), (2, "once for each miss")])
def test_a_cache_that_stores_nothing_or_loads_twice_voids_the_run(monkeypatch, calls, problem):
    def broken(url, load):
        return contextlib.nullcontext(
            lambda shares: [[load(key) for key in keys * calls][: len(keys)] for keys in shares]
        )

    monkeypatch.setitem(misses.SETUPS, "broken", broken)
    with contextlib.ExitStack() as stack, pytest.raises(Unsound, match=problem):
        misser = misses.Misser("broken", "", stack)
        misser.time(1, 3)
        misser.check_stored("")


@pytest.mark.parametrize(
    ("section", "options", "targets"),
    [
        (writes, {"rounds": 1, "count": 30}, 2),
        (first_hit, {"rounds": 1}, 2),
        (dependencies, {"rounds": 1, "turn": 0}, 2),
        (immutable, {"turn": 0}, 6),
        (fleet, {"readers": 2, "size": 2000, "window": 1}, 1),
        (worker_loads, {"count": 40, "rounds": 2}, 2),
    ],
)
def test_a_section_passes_its_own_checks_and_judges_its_targets(section, options, targets):
    assert sum(row.met is not None for row in section(**options)) == targets


def test_update_runs_the_sections_that_a_page_has_and_rewrites_only_their_blocks(tmp_path):
    page = tmp_path / "page.md"
    block = "<!-- bench:{} -->\nformer\n<!-- /bench -->\n"
    page.write_text(f"Before\n{block.format('machine')}{block.format('sql-miss')}After\n")
    done = run("--update", page)
    assert done.returncode == 0, done.stderr
    text = page.read_text()
    assert text.startswith("Before\n") and text.endswith("After\n")
    assert "A miss of a SQL cache at 20 ms" in text and "former" not in text
    assert "it has no <!-- bench:local -->" in run("local", "--update", page).stderr
