"""A copy, a connection and a reply are believed only while something shows that they are current."""

import asyncio
import contextlib
import signal
import subprocess
import sys

import pytest

import warmer
from tests.reader.rig import PATIENCE, Rig, comes_to, cut_off, events, hold_locally, pass_time, seen
from tests.support import Proxy, RedisServer, free_port, wait_until
from warmer.config import RedisSettings
from warmer.store.connection.dialer import Dialer
from warmer.store.connection.exchange import Exchange
from warmer.store.connection.wire import pack

_READER = """
import os, signal, sys, warmer
reader = warmer.Reader(redis=sys.argv[1], caches={"item": {"key": {"id": "int"}, "ttl": "1h", "python": str}})
cache = reader.cache("item")
@reader.cached(ttl="1h", name="f")
def f(id: int):
    return state
state = "old"
cache.set(1, "old")
while not (cache.lookup(1).source == "local" and cache.get(1) == f(1) == f(1) == "old"):
    pass
state = "new"
"""

_FROZEN = """
sys.setswitchinterval(10)  # so that no other thread runs before the reads
print("ready", flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
print(cache.get(1), f(1))
"""

# As uWSGI forks: in C, with none of Python's hooks, so the child has no threads and does not know it.
_FORKED = """
import ctypes, time
time.sleep(0.3)
if ctypes.PyDLL(None).fork():
    os.wait()
    os._exit(0)
print("ready", flush=True)
input()
print(cache.get(1), f(1), flush=True)
os._exit(0)
"""


@pytest.mark.parametrize("script", [_FROZEN, _FORKED], ids=["frozen", "forked without hooks"])
def test_a_process_whose_threads_could_not_run_serves_no_copy_that_was_invalidated(redis_server, script):
    command = [sys.executable, "-c", _READER + script, redis_server.url]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
        Rig(redis_server) as rig,
    ):
        try:
            assert process.stdout.readline() == "ready\n"
            pass_time(0.1)
            assert rig.cache().invalidate(1)
            assert rig.reader().cached(ttl="1h", name="f")(lambda id: None).clear()
            pass_time(2)
            process.send_signal(signal.SIGCONT)
            assert process.communicate("\n", PATIENCE)[0] == "1 new\n"
        finally:
            process.kill()


def test_copies_stay_local_for_as_long_as_the_subscription_answers(sync_rig):
    cache = sync_rig.cache()
    hold_locally(cache, 1)
    pass_time(2.5)
    assert seen(cache, 1) == ("v1", "local")


def test_a_copy_that_may_have_missed_news_that_redis_then_lost_is_stale_until_reloaded(proxy, rig, origin):
    cache, writer = rig.cache(redis=proxy.url), rig.cache()
    hold_locally(cache, 1)
    local = cache._cache.local
    with proxy.black_hole(Proxy.subscribers):
        wait_until(lambda: not local.subscribed)
        origin.rows[1] = "v2"
        assert writer.invalidate(1)
        writer._reader._close()
        rig.server.admin.flushall()
    wait_until(lambda: local.subscribed)
    with origin.paused():
        assert [seen(cache, 1) for _ in range(2)] == [("v1", "local", "stale")] * 2
    wait_until(lambda: seen(cache, 1) == ("v2", "local"))


def test_in_an_outage_a_copy_is_fresh_only_if_it_was_vouched_for_until_that_began(proxy, rig, origin):
    cache, writer = rig.cache(redis=proxy.url), rig.cache()
    hold_locally(cache, 1, 2)
    with proxy.black_hole(Proxy.subscribers):
        assert writer.invalidate(1)
        pass_time(2)
        assert seen(cache, 2) == ("v1", "redis")
        with cut_off(proxy), origin.paused():
            assert [seen(cache, key) for key in (1, 2)] == [("v1", "local", "stale"), ("v1", "local")]


@contextlib.contextmanager
def managed_endpoint():
    """One address, and the two servers behind it."""
    with RedisServer() as old, RedisServer(config={"replicaof": old.address.replace(":", " ")}) as new:
        new.wait_for_sync()
        with Proxy(old) as endpoint:
            yield endpoint, old, new


@pytest.mark.parametrize("flavour", ["sync", "async"])
@pytest.mark.parametrize("old_follows", ["the new primary", "nobody"])
def test_when_an_address_moves_to_the_promoted_replica_old_connections_are_given_up(flavour, old_follows):
    with managed_endpoint() as (endpoint, old, new), Rig(old, flavour) as rig:
        held, bare, writer = (rig.cache(redis=endpoint.url, local=local) for local in ({}, False, False))
        hold_locally(held, 1, 2)
        assert [bare.get(1), writer.get(1)] == ["v1"] * 2
        wait_until(lambda: new.admin.exists(rig.name(1), rig.name(2)) == 2)
        new.admin.replicaof("NO", "ONE")
        endpoint.target = new
        old.admin.replicaof(new.host, new.port if old_follows == "the new primary" else free_port())
        rig.origin.rows |= {1: "v2", 2: "v2"}
        writer.invalidate(1)
        wait_until(lambda: not new.admin.exists(rig.name(1)), 5, "the invalidation")
        for cache in bare, held:
            comes_to(cache, 1, "v2")
        wait_until(
            lambda: all(
                link.server.getpeername()[1] == new.port for link in endpoint.links if link.subscribed
            ),
            ignore=OSError,  # a link that is closing
        )
        wait_until(lambda: writer.invalidate(2), 5)
        comes_to(held, 2, "v2")


def test_a_subscription_that_alone_stayed_with_the_old_server_is_found_out():
    with managed_endpoint() as (endpoint, old, new), Rig(old) as rig:
        cache = rig.cache(redis=endpoint.url)
        hold_locally(cache, 1)
        wait_until(lambda: new.admin.exists(rig.name(1)))
        new.admin.replicaof("NO", "ONE")
        endpoint.target = new
        endpoint.cut(Proxy.commands)
        rig.origin.rows[1] = "v2"
        assert rig.cache(redis=new.url).invalidate(1)
        wait_until(lambda: cache.get(1) == "v2", 5)


def test_an_address_that_leads_to_a_replica_counts_as_down_and_the_log_says_why(caplog):
    with managed_endpoint() as (_, old, new), Rig(old) as rig:
        assert rig.cache().set(1, "set")
        wait_until(lambda: new.admin.exists(rig.name(1)))
        assert seen(rig.cache(redis=new.url), 1) == ("v1", "origin")
        wait_until(lambda: "it is a read-only replica" in caplog.text)


def test_a_reply_to_another_call_is_never_accepted(redis_server):
    redis_server.admin.mset({"mine": "mine", "theirs": "theirs"})
    dialer = Dialer(RedisSettings("single"))
    with contextlib.closing(dialer.open((redis_server.host, redis_server.port), 5)) as wire:
        mine, theirs = Exchange(False, 0, dialer.login), Exchange(False, 0, dialer.login)
        wire.send(theirs.frame(pack(("GET", "theirs"))) + mine.frame(pack(("GET", "mine"))), 5)
        with pytest.raises(ConnectionError, match="another call"):
            mine.accept(wire.receive(2, 5))
        assert mine.accept(wire.receive(2, 5)) == [b"mine"]


def test_tls_handshakes_with_a_distant_redis_are_no_outage_for_async_reads(caplog):
    with (
        RedisServer(tls=True, password="secret") as server,
        Proxy(server, delay=0.3) as proxy,
        Rig(server) as rig,
    ):
        assert rig.cache().set(1, "set")

        async def scenario():
            settings = rig.settings(
                redis=server.setting | {"url": proxy.url}, top={"redis_timeout": "500ms"}, local=False
            )
            async with warmer.AsyncReader(**settings) as reader:
                cache = reader.cache("item")
                await cache.get(1)
                return [await asyncio.gather(*(cache.lookup(1) for _ in range(size))) for size in (1, 2, 3)]

        assert {(each.value, each.source) for burst in asyncio.run(scenario()) for each in burst} == {
            ("set", "redis")
        }
        assert "redis_down" not in events(caplog)


def test_a_redis_that_cannot_save_its_data_still_serves_reads(sync_rig, origin):
    cache, admin = sync_rig.cache(local=False), sync_rig.server.admin
    cache.get(1)
    (sync_rig.server.folder / "dump.rdb").mkdir()
    admin.config_set("save", "3600 1")
    admin.bgsave()
    wait_until(lambda: admin.info("persistence")["rdb_last_bgsave_status"] == "err")
    assert [seen(each, 1) for each in (cache, sync_rig.cache())] == [("v1", "redis")] * 2
