"""The rules of servers that cannot run here. Every other test runs its scripts under the same guard."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.reader.rig import Rig
from tests.support import RedisServer, wait_until
from warmer.errors import RedisUnavailable
from warmer.store.connection import scripts
from warmer.store.connection.link import Link

MOST_ARGUMENTS = 3999  # ElastiCache Serverless's limit for one request


def test_the_guard_fails_a_test_whose_script_touches_an_undeclared_key():
    with (
        pytest.raises(AssertionError, match=r"undeclared key in lease: MGET .*item:v:1"),
        RedisServer() as server,
        Rig(server) as rig,
    ):
        shards = rig.cache()._open().bound.shards
        with pytest.raises(RedisUnavailable):
            shards.link.one(shards.call("lease", 0, texts=["1"], loaded_after=[0]))


def test_the_guard_knows_which_arguments_of_each_command_are_keys():
    used = {
        verb
        for path in scripts.FOLDER.glob("*.lua")
        for verb in re.findall(r"call\('([A-Z]+)'", path.read_text())
    }
    with RedisServer() as server:
        commands = server.client().command()
    several = {verb for verb in used if commands[verb.lower()]["last_key_pos"] not in (0, 1)}
    none = {verb for verb in used if commands[verb.lower()]["first_key_pos"] == 0}
    assert (several, none) == ({"MGET", "DEL", "UNLINK", "EXISTS", "RENAME"}, {"TIME", "INFO", "PUBLISH"})


@pytest.mark.parametrize("more", [{}, {"publish": "item:{id}", "limits": {"lag": "1s"}}])
def test_no_request_is_too_long_for_a_managed_server(redis_server, monkeypatch, more):
    lengths, exchange = [], Link._exchange

    def measured(self, calls, *rest, **options):
        lengths.extend(int(call.packed[1 : call.packed.index(b"\r")]) for call in calls)
        return exchange(self, calls, *rest, **options)

    monkeypatch.setattr(Link, "_exchange", measured)
    monkeypatch.setattr(
        Link, "_read_one", lambda self, call: self._exchange([call], self.topology.primaries, False)[0]
    )
    keys = range(1000)
    with Rig(redis_server) as rig:
        options = {
            "batch": 1000,
            "tags": [f"t{n}:{{id}}" for n in range(6)],
            "top": {"redis_timeout": "5s"},
        } | more
        here, there = rig.cache(**options), rig.cache(**options)
        assert here.get_many(keys) == there.get_many(keys) == dict.fromkeys(keys, "v1")
        assert rig.origin.loads() == 1 and here.invalidate_many(keys)
    assert 1000 < max(lengths) <= MOST_ARGUMENTS


def test_the_leases_of_a_killed_process_are_cleared_away(redis_server):
    client, leases = redis_server.client(), "warmer:{0}:item:leases"
    client.hset(leases, mapping={f"{key}": b"%022d" % key for key in range(100, 150)})
    client.hset("warmer:{0}:item:fenced", "100", bytes(8))
    with Rig(redis_server) as rig, ThreadPoolExecutor() as threads, rig.origin.paused() as pause:
        threads.submit(rig.cache().get, 1)
        pause.wait()
        wait_until(lambda: set(client.hkeys(leases)) == {b"\0", b"1"})
        assert not client.exists("warmer:{0}:item:fenced")
