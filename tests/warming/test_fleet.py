"""Real beat and worker processes, with calls counted at an HTTP origin. Starting them is slow, so a test
takes one fleet through several stages."""

import contextlib
import json
import subprocess
import sys
import time
from collections import Counter

import pytest

import warmer
from tests.support import Cluster, Fleet, HttpOrigin, Process, Proxy, RedisServer, SentinelGroup, wait_until
from tests.support.fleet import WARMER, environment
from tests.warming.rig import Rig, busiest, gaps, moment, sleep_until
from warmer.config import load_schedule
from warmer.policy.budget import burst

RARELY = "1000d"


class Site(Rig):
    """A schedule in a file, whose caches load `/CACHE/KEY` from the origin `api`."""

    def __init__(self, redis, stack, folder):
        super().__init__(redis, stack)
        self.path = folder / "schedule.yaml"
        self.api = stack.enter_context(HttpOrigin())

    def write(self, *, api=None, events=None, top=None, **caches):
        settings = {
            "redis": self.redis.setting,
            "origins": {"api": {"url": self.api.url, "rate": "500/s"} | (api or {})},
            "caches": {
                name: {"origin": "api", "key": {"id": "int"}, "http": f"/{name}/{{id}}", "keep": "none"}
                | cache
                for name, cache in caches.items()
            },
            "events": events or {},
        }
        for name, extra in (top or {}).items():
            settings[name] = settings[name] | extra if name == "origins" else extra
        self.path.write_text(json.dumps(settings, default=str))
        self.schedule = load_schedule(self.path)
        self.observer = self.runtime("observer")

    def fleet(self, **options):
        return Fleet(self.path, **options)

    def loads(self, cache, since=0.0):
        """The times at which each key was asked for."""
        times = {}
        for call in list(self.api.calls):
            _, name, key = call.path.split("/")
            if name == cache and call.at >= since:
                times.setdefault(int(key), []).append(call.at)
        return times

    def wait_reloaded(self, cache, keys, times=1):
        since = time.time()

        def reloaded():
            loads = self.loads(cache, since)
            return all(len(loads.get(key, ())) >= times for key in keys)

        wait_until(reloaded, 30, f"{times} more loads of each key of {cache}")
        self.wait_warm(cache, keys)


@pytest.fixture
def site(redis_server, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Site(redis_server, stack, tmp_path)


def queues(server):
    """The broker's lists that hold nudges."""
    return list(server.admin.scan_iter("*warmer.warmer", 1000, "list"))


def cycle_of(seconds, margin=3):
    return {"ttl": seconds + margin, "jitter": 0, "refresh_ahead": margin}


def test_two_beats_and_two_workers_keep_keys_warm_level_and_ready_for_an_event(site):
    keys, sale = list(range(90)), list(range(20))
    site.write(
        item={"keep": keys, **cycle_of(3)},
        offer={"ttl": RARELY},
        pair={"key": {"id": "int", "lang": "str"}, "ttl": RARELY, "keep": [{"id": 7, "lang": "en"}]},
        brief=cycle_of(1),
        events={"sale": {"lead": "3s", "hold": "4s", "warm": {"offer": sale, "brief": [1]}}},
    )
    reader = site.reader()
    reader.cache("offer").get_many(sale)
    reader.cache("brief").get(1)
    with Proxy(site.redis) as beats_way, site.fleet(beats=0, workers=2) as fleet:
        by_proxy = site.path.with_name("beats.yaml")
        by_proxy.write_text(site.path.read_text().replace(site.redis.url, beats_way.url))
        for _ in range(2):
            fleet.add_beat("--schedule", by_proxy)
        site.wait_warm("item", keys)
        warm_at = time.time()
        reader.trigger("sale")
        start, dropped_at = warm_at + 3, 0.0
        while (now := time.time()) < start + 4:
            assert len(site.stored("item", keys)) == len(keys)
            assert now < start or site.stored("brief", [1])
            if now > dropped_at + 2.5:
                dropped_at = now
                assert beats_way.cut()
            time.sleep(0.1)

        assert reader.cache("pair").lookup((7, "en")).source == "redis"
        assert len(site.loads("pair")[7]) == 1

    offers = site.loads("offer", warm_at)
    assert sorted(offers) == sale
    assert all(len(times) == 1 and times[0] < start for times in offers.values())

    loads = site.loads("item").values()
    first_reloads = [times[1] for times in loads]
    assert busiest(first_reloads, 0.5) < len(keys) / 2
    assert max(first_reloads) - min(first_reloads) > 2
    assert all(len(times) <= 2 + (times[-1] - times[0] + 0.1) / 3 for times in loads)


READ = """
import sys, time, warmer
with warmer.Reader(sys.argv[1]) as reader:
    print("ready", flush=True)
    deadline = time.monotonic() + 120
    while not reader.cache("idle").get(-1)["go"] and time.monotonic() < deadline:
        time.sleep(0.02)
    own = range(int(sys.argv[2]), int(sys.argv[2]) + 15)
    assert len(reader.cache("item").get_many([*own, *range(200, 215)])) == 30
"""


def test_readers_and_workers_together_keep_to_the_budget_and_load_each_key_once(site, tmp_path):
    site.api.delay, keys = 0.02, list(range(200))
    with HttpOrigin(lambda path: {"go": False}) as other:
        site.write(
            api={"rate": "60/s", "concurrency": 2},
            item={"keep": keys, "ttl": RARELY, "wait": "60s"},
            idle={"origin": "other", "ttl": RARELY},
            timely={"origin": "other", "keep": [1], **cycle_of(0.5)},
            top={"origins": {"other": {"url": other.url}}},
        )
        site.observer.fleet.pause("origin:api", time.time() + 600)
        readers = [
            site.stack.enter_context(
                Process(
                    [sys.executable, "-c", READ, site.path, first], tmp_path / str(first), env=environment()
                )
            )
            for first in (0, 90, 185)
        ]
        with site.fleet(workers=3):
            for each in readers:
                each.wait_for_log("ready")
            site.observer.fleet.pause("origin:api", 0)
            wait_until(lambda: site.api.calls)
            site.reader().cache("idle").set(-1, {"go": True})
            assert [each.wait(60) for each in readers] == [0] * 3
            site.wait_warm("item", keys, timeout=60)
            ended = time.time()

    assert Counter(map(len, site.loads("item").values())) == {1: 215}
    assert site.api.peak_concurrency == 2
    assert busiest([call.at for call in site.api.calls], 1.0) <= 60 + burst(60) + 2
    assert max(gaps([*(call.at for call in other.calls if call.path == "/timely/1"), ended])) < 3.5


def test_the_fleet_heals_after_flushes_restarts_purges_and_kills_within_budget(site):
    keys, admin = list(range(30)), site.redis.admin
    site.write(api={"rate": "50/s", "concurrency": 4}, item={"keep": keys, "ttl": RARELY})
    cache = site.reader().cache("item")
    with site.fleet() as fleet:
        (beat,), (worker,) = fleet.beats, fleet.workers
        site.wait_warm("item", keys)

        admin.flushall()
        site.wait_warm("item", keys)

        site.redis.restart()
        site.wait_warm("item", keys)
        assert Counter(map(len, site.loads("item").values())) == {3: len(keys)}

        worker.kill()
        cache.invalidate_many(keys)
        admin.delete(*wait_until(lambda: queues(site.redis)))
        wait_until(lambda: queues(site.redis), 10, "the purged nudge to be sent again")
        beat.kill()
        admin.delete(*queues(site.redis))
        worker.restart()
        beat.restart()
        site.wait_warm("item", keys, timeout=60)

    assert Counter(map(len, site.loads("item").values())) == {4: len(keys)}
    assert busiest([call.at for call in site.api.calls], 0.4) <= 20 + burst(50) + 4


def test_refreshes_resume_after_each_of_ten_broker_restarts_and_after_the_workers_were_away(site):
    keys = [1, 2, 3]
    with RedisServer() as broker:
        site.write(item={"keep": keys, **cycle_of(0.25)}, top={"broker": broker.url})
        with site.fleet() as fleet:
            for restarts in (1, 3, 2, 4):
                site.wait_reloaded("item", keys)
                for _ in range(restarts):
                    broker.restart()
                    time.sleep(0.2)
            site.wait_reloaded("item", keys)

            fleet.workers[0].freeze()
            time.sleep(20 * 0.25)
            assert sum(map(broker.admin.llen, queues(broker))) <= 6
            since = time.time()
            fleet.workers[0].thaw()
            site.wait_reloaded("item", keys)
            for times in site.loads("item", since).values():
                assert len(times) <= 3 + (times[-1] - times[0]) / 0.25  # missed cycles are not made up


def test_a_peer_takes_over_from_a_killed_worker_and_a_frozen_ones_late_write_is_refused(site):
    version = ["old"]
    site.api.values = lambda path: version[0]
    site.write(
        api={"timeout": "60s"},
        killed={"keep": [1], "ttl": RARELY},
        frozen={"ttl": RARELY},
        events={"go": {"warm": {"frozen": [1]}}},
    )
    site.api.mode = "hang"
    with site.fleet() as fleet:
        wait_until(lambda: site.loads("killed"))
        fleet.workers[0].kill()
        frozen = fleet.add_worker()
        site.reader().trigger("go")
        wait_until(lambda: site.loads("frozen"))
        frozen.freeze()
        version[0], site.api.mode = "new", "ok"
        fleet.add_worker()
        site.wait_warm("killed", [1], "new")
        site.wait_warm("frozen", [1], "new")
        frozen.thaw()
        wait_until(lambda: site.observer.fleet.counters().get("frozen", {}).get("calls") == 2)
        assert site.stored("frozen", [1]) == {1: "new"}
        assert len(site.loads("frozen")[1]) == 2


def test_bad_replies_never_replace_a_good_value_which_is_then_marked_stale(site):
    reply = [b'{"good": true}']
    site.api.values = lambda path: reply[0]
    site.write(item={"keep": [1, 2], "ttl": "2s"})
    cache = site.reader().cache("item")
    with site.fleet(worker_options=("--pool", "prefork", "--concurrency", "2")):
        site.wait_reloaded("item", [1, 2])
        reply[0], spoiled_at = b"<html>Please log in</html>", time.time()
        wait_until(lambda: 1 in site.loads("item", spoiled_at))
        reply[0] = b'{"good": fal'
        command = [*WARMER, "warm", "--schedule", site.path, "item", "1"]
        assert subprocess.run(command, env=environment(), capture_output=True, timeout=60).returncode == 1
        sleep_until(spoiled_at + 2)
        result = cache.lookup(1)
        assert (result.value, result.stale) == ({"good": True}, True) and result.age >= 2
        reply[0] = b'"mended"'
        site.wait_warm("item", [1, 2], "mended")


@pytest.mark.parametrize("topology", [SentinelGroup, Cluster])
def test_warming_and_events_work_on_highly_available_redis_and_outlive_a_fault(topology, tmp_path):
    keys = list(range(60))
    with topology() as redis, contextlib.ExitStack() as stack:
        site = Site(redis, stack, tmp_path)
        site.write(
            item={"keep": keys, **cycle_of(1.5)},
            offer={"ttl": RARELY},
            events={"sale": {"at": moment(600)[0], "lead": "1h", "warm": {"offer": keys}}},
            top={"broker": stack.enter_context(RedisServer()).url} if topology is Cluster else {},
        )
        with site.fleet():
            site.wait_warm("offer", keys)
            site.wait_reloaded("item", keys)
            assert Counter(map(len, site.loads("offer").values())) == {1: len(keys)}
            if topology is Cluster:
                node = redis.owner("warmer:{0}:")
                node.admin.flushall()
            else:
                redis.failover(kill=True)
            site.wait_reloaded("item", keys)
            site.wait_warm("offer", keys)
            with warmer.Reader(site.path) as reader:
                assert reader.cache("offer").lookup(1).source == "redis"
