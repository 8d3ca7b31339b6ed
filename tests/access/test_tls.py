import shutil
import subprocess
from pathlib import Path

import pytest

from tests.access.steps import hang_up, reaches_redis
from tests.reader.rig import Rig
from tests.support import Cluster, Fleet, RedisServer, SentinelGroup, wait_until
from tests.support.certificates import certificates
from tests.worker.probe import round_trip, write_schedule
from warmer.config import build_schedule
from warmer.errors import ScheduleError
from warmer.store.connection.dialer import Dialer
from warmer.store.connection.wire import pack
from warmer.worker import create_app
from warmer.worker.publisher import Publisher

ONLY_LOCALHOST, ELSEWHERE = "DNS:localhost", "DNS:cache.example"


def by_name(addresses):
    return [address.replace("127.0.0.1", "localhost") for address in addresses]


def ping(server, **tls):
    """What a new connection is answered, or why there is none."""
    settings = build_schedule({"redis": {"url": server.url, "tls": server.tls | tls}}).redis
    try:
        wire = Dialer(settings).open(settings.nodes[0], 5)
    except OSError as error:
        return str(error)
    try:
        return wire.ask([pack(("PING",))], 5)[0].decode()
    finally:
        wire.close()


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_a_cluster_that_announces_addresses_is_verified_by_its_name(flavour):
    with Cluster(tls=certificates(ONLY_LOCALHOST)) as cluster, Rig(cluster, flavour) as rig:
        cache = reaches_redis(rig, redis=cluster.setting | {"cluster": by_name(cluster.setting["cluster"])})
        for id in range(30):
            wait_until(lambda id=id: cache.lookup(id).source == "redis")


def test_sentinels_that_announce_addresses_serve_readers_and_the_broker(tmp_path):
    with SentinelGroup(tls=certificates(ONLY_LOCALHOST)) as group, Rig(group) as rig:
        redis = group.setting | {"sentinels": by_name(group.setting["sentinels"])}
        reaches_redis(rig, redis=redis)
        with Fleet(path := write_schedule(tmp_path, redis=redis), beats=0):
            round_trip(create_app(path))


def test_a_sentinel_broker_of_its_own_has_passwords_and_tls(tmp_path, redis_server):
    with SentinelGroup(
        tls=certificates(ELSEWHERE), password="of-data", sentinel_password="of-watch"
    ) as group:
        broker = group.setting | {"tls": certificates(ELSEWHERE) | {"server_name": "cache.example"}}
        path = write_schedule(tmp_path, redis=redis_server.url, broker=broker)
        with Fleet(path) as fleet:
            round_trip(create_app(path))
            assert "of-data" not in fleet.logs() and "of-watch" not in fleet.logs()
        assert not redis_server.admin.keys("*celery*")


def test_a_broker_is_never_a_cluster():
    with pytest.raises(ScheduleError, match="cannot use a Redis Cluster"):
        build_schedule({"broker": {"cluster": ["a"]}})


def test_a_certificate_for_another_name_is_refused_until_the_schedule_allows_it():
    with RedisServer(tls=certificates(ELSEWHERE)) as server:
        assert "mismatch" in ping(server) and "set `server_name`" in ping(server)
        assert "mismatch" in ping(server, server_name="other.example")
        assert ping(server, server_name="cache.example") == ping(server, check_hostname=False) == "PONG"
        assert "VERIFY_FAILED" in ping(server, check_hostname=False, ca=certificates()["ca"])


def test_each_tls_setting_reaches_the_handshake(tmp_path):
    with RedisServer(tls=True, config={"tls-protocols": "TLSv1.2"}) as server:
        files, locked = server.tls, str(tmp_path / "locked")
        shutil.copy(files["ca"], tmp_path)
        subprocess.run(["openssl", "rehash", tmp_path], check=True)
        lock = ["openssl", "pkey", "-in", files["key"], "-out", locked, "-aes128", "-passout", "pass:sesame"]
        subprocess.run(lock, check=True)

        assert "VERIFY_FAILED" in ping(server, ca=None)
        assert ping(server, ca=None, ca_path=str(tmp_path)) == "PONG"
        assert ping(server, ca=None, ca_data=Path(files["ca"]).read_text()) == "PONG"
        assert ping(server, key=locked, key_password="sesame") == "PONG"
        assert locked in ping(server, key=locked)
        assert ping(server, min_version=1.2, ciphers="ECDHE-ECDSA-AES128-GCM-SHA256") == "PONG"
        assert ping(server, min_version=1.3) != "PONG"
        assert ping(server, ciphers="ECDHE-RSA-AES128-GCM-SHA256") != "PONG"


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_a_rotated_client_certificate_is_used_without_a_restart(tmp_path, flavour, caplog):
    with RedisServer(tls=True) as server, Rig(server, flavour) as rig:
        mine = {name: shutil.copy(path, tmp_path) for name, path in server.tls.items()}
        redis, new = {"url": server.url, "tls": mine}, certificates(ELSEWHERE)
        cache = reaches_redis(rig, redis=redis)
        publisher = Publisher(create_app(build_schedule({"redis": redis})))
        rig.callback(publisher.close)
        assert publisher.queued() == 0

        def reads_on_a_new_connection():
            hang_up(server)
            return wait_until(lambda: cache.lookup(1).source == "redis")

        shutil.copy(new["cert"], mine["cert"])  # and not yet its key
        wait_until(lambda: reads_on_a_new_connection() and "The last ones stay in use" in caplog.text)

        shutil.copy(new["key"], mine["key"])
        server.admin.config_set("tls-ca-cert-file", new["ca"])
        assert reads_on_a_new_connection()
        wait_until(lambda: publisher.queued() == 0, ignore=(Exception,))
