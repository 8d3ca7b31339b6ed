"""Secrets from files are rotated under running clients, against servers that check them."""

import asyncio
import base64
import contextlib
import json

import pytest

import warmer
from tests.support import Fleet, HttpOrigin, RedisServer, SentinelGroup, wait_until
from tests.worker.probe import round_trip, write_schedule
from warmer.config import load_schedule
from warmer.warming import Nudge
from warmer.worker import create_app
from warmer.worker.publisher import Publisher

API = """
redis: {redis}
origins:
  api:
    url: http://{login}{api.host}:{api.port}?key=${{file:{secret}}}
    headers: {{X-Token: "${{file:{secret}}}", X-Scope: "{{id}} ${{file:{secret}}}"}}
caches:
  item:
    origin: api
    key: {{id: int}}
    http: {{path: /item, headers: {{X-Own: "${{file:{secret}}}"}}}}
    ttl: 1h
    local: false
"""


@pytest.fixture
def secret(tmp_path):
    (path := tmp_path / "secret").write_text("first-word\n")
    return path


def rotate(secret, *servers):
    secret.write_text("second-word\n")
    for server in servers:
        server.admin.execute_command("ACL SETUSER default resetpass >second-word")
    for server in servers:
        for kind in "normal", "pubsub":
            server.admin.client_kill_filter(_type=kind, skipme=True)


def test_the_next_request_carries_the_new_secret_in_its_login_query_and_headers(
    tmp_path, secret, redis_server
):
    with HttpOrigin() as api:
        text = API.format(redis=redis_server.url, login=f"me:${{file:{secret}}}@", api=api, secret=secret)
        (tmp_path / "s.yaml").write_text(text)
        with warmer.Reader(tmp_path / "s.yaml") as reader:
            for key, word in enumerate(["first-word", "second-word"]):
                secret.write_text(word)
                reader.cache("item").get(key)
                sent = {name.lower(): value for name, value in api.calls[-1].headers.items()}
                assert api.calls[-1].path == f"/item?key={word}"
                assert [sent["x-token"], sent["x-own"], sent["x-scope"]] == [word, word, f"{key} {word}"]
                assert base64.b64decode(sent["authorization"][6:]).decode() == f"me:{word}"


def test_an_async_reader_logs_in_to_redis_again_with_the_new_password(tmp_path, secret):
    async def read(server):
        async with warmer.AsyncReader(tmp_path / "s.yaml") as reader:
            await reader.cache("item").get(1)
            rotate(secret, server)
            async with asyncio.timeout(10):
                while (await reader.cache("item").lookup(1)).source != "redis":
                    await asyncio.sleep(0.02)

    with HttpOrigin() as api, RedisServer(password="first-word") as server:
        redis = f"redis://:${{file:{secret}}}@{server.address}"
        (tmp_path / "s.yaml").write_text(API.format(redis=redis, login="", api=api, secret=secret))
        asyncio.run(read(server))


def test_a_new_connection_to_mariadb_uses_the_new_password(tmp_path, secret, mariadb_server):
    import sqlalchemy

    from warmer.origins import Origins

    admin = sqlalchemy.create_engine(mariadb_server.url.replace("mysql:", "mysql+pymysql:", 1))
    (tmp_path / "s.yaml").write_text(
        f"origins: {{db: {{url: 'mysql://rotated:${{file:{secret}}}@{admin.url.host}:{admin.url.port}'}}}}"
    )
    schedule = load_schedule(tmp_path / "s.yaml")
    database = Origins(schedule).database(schedule.origins["db"])
    with admin.connect() as root:
        for word in "first-word", "second-word":
            root.exec_driver_sql(f"CREATE OR REPLACE USER rotated@'127.0.0.1' IDENTIFIED BY '{word}'")
            secret.write_text(word)
            assert database.first_rows(("SELECT 1", []), 1)[1] == [(1,)]
            database.close()
    admin.dispose()


@pytest.mark.parametrize("url", ["redis://:{}@{.address}/1", "redis+socket://:{}@{.config[unixsocket]}"])
def test_a_broker_of_its_own_is_reached_with_the_new_password(tmp_path, secret, redis_server, url):
    with RedisServer(password="first-word", config={"unixsocket": tmp_path / "s"}) as broker:
        path = write_schedule(
            tmp_path, redis=redis_server.url, broker=url.format(f"${{file:{secret}}}", broker)
        )
        with contextlib.closing(Publisher(create_app(path))) as publisher:
            publisher.send(Nudge("refresh", "word", 0))
            rotate(secret, broker)
            assert wait_until(publisher.queued, ignore=(Exception,)) == 1


def test_a_worker_goes_on_when_sentinels_and_servers_get_new_passwords(tmp_path, secret):
    with SentinelGroup(
        replicas=0, sentinels=1, password="first-word", sentinel_password="first-word"
    ) as group:
        login = dict.fromkeys(("password", "sentinel_password"), f"${{file:{secret}}}")
        path = write_schedule(tmp_path, redis=group.setting | login)
        with Fleet(path, beats=0) as fleet:
            group.sentinels[0].admin.execute_command("SENTINEL SET", group.master, "auth-pass", "second-word")
            rotate(secret, *group.servers, *group.sentinels)
            round_trip(app := create_app(path))
            inspect = app.control.inspect(timeout=5, limit=1)
            told = json.dumps([inspect.stats(), inspect.conf()])
            assert "sentinel_kwargs" in told and "-word" not in told + fleet.logs()
