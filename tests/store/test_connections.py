"""How many connections there are, and what a new one costs."""

from collections import Counter
from contextlib import closing
from threading import current_thread

import pytest

from tests.access.steps import connections, hang_up, reaches_redis
from tests.reader.rig import Rig
from tests.support import Cluster, Proxy, RedisServer, SentinelGroup, wait_until
from warmer.config import RedisSettings
from warmer.store.connection.dialer import Dialer
from warmer.store.connection.topology import Discovered
from warmer.store.connection.wire import pack

PING = pack(("PING",))


def test_a_connection_without_a_login_or_a_database_sends_nothing_of_its_own(redis_server):
    with (
        Proxy(redis_server) as proxy,
        closing(Dialer(RedisSettings("single")).open((proxy.host, proxy.port), 5)) as wire,
    ):
        assert wire.ask([PING], 5) == [b"PONG"]
        assert [link.sent for link in proxy.links] == [PING]


def test_a_login_and_a_database_take_one_round_trip():
    with RedisServer(password="secret") as server, Proxy(server) as proxy, Rig(server) as rig:
        dialer = Dialer(RedisSettings("single", password="secret", db=3))
        with proxy.hold_replies() as gate:
            opening = rig.spawn(dialer.open, (proxy.host, proxy.port), 20)
            gate.wait()
            assert proxy.links[0].sent == pack(("AUTH", "secret")) + pack(("SELECT", "3"))
        opening.result().close()


def test_a_closed_connection_does_not_open_again_in_another_database(redis_server):
    wire = Dialer(RedisSettings("single", db=3)).open((redis_server.host, redis_server.port), 5)
    wire.close()
    with pytest.raises(ConnectionError):
        wire.send(pack(("SET", "stray", "1")), 5)
    assert not redis_server.admin.exists("stray")


@pytest.mark.parametrize("kind", [SentinelGroup, Cluster])
def test_idle_readers_find_the_primaries_over_the_connections_that_they_have(kind, caplog, monkeypatch):
    asked, ask = Counter(), Discovered._ask
    monkeypatch.setattr(Discovered, "_ask", lambda topology: asked.update([topology]) or ask(topology))
    openers, open = [], Dialer.open
    monkeypatch.setattr(Dialer, "open", lambda *args: openers.append(current_thread().name) or open(*args))
    with kind() as deployment, Rig(deployment) as rig:
        informants = getattr(deployment, "sentinels", deployment.servers)
        servers = {*informants, *deployment.servers}

        def rounds(count):
            asked.clear()
            wait_until(lambda: len(asked) == 10 and min(asked.values()) >= count, 60)

        for _ in range(10):
            reaches_redis(rig, top={"redis_timeout": "5s"})  # a timeout ends a connection
        rounds(4)
        before, openers[:] = connections(*servers), []
        rounds(4)
        assert "warmer-topology" not in openers
        assert connections(*servers) - before < 10  # a pool grows when two of a reader's threads first meet

        for each in informants:
            hang_up(each)
        rounds(4)
        assert "warmer-topology" in openers
        assert "Cannot find" not in caplog.text
