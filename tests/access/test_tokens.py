"""A managed Redis closes each connection whose token has ended. So does Redis, when a user is deleted."""

import threading
import time

import httpx
import pytest

from tests.access.steps import hang_up, reaches_redis
from tests.reader.rig import Rig
from tests.support import Cluster, Fleet, Process, RedisServer, free_port, wait_until
from tests.support.fleet import WARMER, environment
from tests.worker.probe import round_trip, write_schedule
from warmer.access import login
from warmer.access.latest import Latest
from warmer.worker import create_app

PROVIDER = """
import pathlib
from redis.credentials import CredentialProvider

class Provider(CredentialProvider):
    def get_credentials(self):
        user = pathlib.Path(__file__).with_name("user").read_text()
        return user, f"token-of-{user}"
"""


class Provider:
    def __init__(self, user):
        self.user, self.calls = user, 0
        self.open = threading.Event()
        self.open.set()

    def get_credentials(self):
        self.calls += 1
        self.open.wait(60)
        if self.user is None:
            raise RuntimeError("could not renew token-of-first")
        return self.user, f"token-of-{self.user}"


def issue(user, *servers):
    for server in servers:
        server.admin.execute_command(f"ACL SETUSER {user} on >token-of-{user} ~* &* +@all")
    return user


def users(server, **filters):
    return {client["user"] for client in server.admin.client_list(**filters)} - {"default"}


@pytest.fixture
def server():
    with RedisServer(password="the-administrator's") as server:
        yield server


@pytest.fixture
def often(monkeypatch):
    monkeypatch.setattr(login, "ASK_EVERY", 0.05)


def setting(server, provider):
    return {"url": f"redis://{server.address}", "credential_provider": provider}


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_connections_and_the_subscription_outlive_their_token(server, often, flavour, caplog):
    provider = Provider(issue("first", server))
    with Rig(server, flavour) as rig:
        cache, writer = rig.cache(redis=setting(server, provider)), rig.cache()
        remote = reaches_redis(rig, redis=setting(server, provider))
        wait_until(lambda: cache.lookup(1).source == "local")
        before = {each["id"] for each in server.admin.client_list(_type="normal") if each["user"] == "first"}

        provider.user = issue("second", server)
        wait_until(lambda: remote.get(1) and users(server, _type="pubsub") == {"second"})
        wait_until(
            lambda: any(
                each["id"] in before and each["user"] == "second" for each in server.admin.client_list()
            )
        )
        server.admin.acl_deluser("first")

        assert (cache.lookup(1).source, remote.lookup(1).source) == ("local", "redis")
        assert writer.set(1, "again")
        wait_until(lambda: cache.get(1) == "again", 2)
    assert "unreachable" not in caplog.text


def test_no_change_is_missed_while_each_call_makes_a_new_token(server, often):
    class Tireless(Provider):
        def get_credentials(self):
            self.calls += 1
            return issue(f"user{self.calls}", server), f"token-of-user{self.calls}"

    with Rig(server) as rig:
        cache, writer = rig.cache(redis=setting(server, Tireless(None))), rig.cache()
        wait_until(lambda: cache.lookup(1).source == "local")
        subscribers, number = set(), 0
        while len(subscribers) < 5:
            number += 1
            assert writer.set(1, number)
            wait_until(lambda number=number: cache.get(1) == number, 2)
            subscribers |= users(server, _type="pubsub")


def test_a_refused_token_is_replaced_without_waiting_for_the_next_turn(server):
    provider = Provider(issue("first", server))
    with Rig(server) as rig:
        cache = reaches_redis(rig, redis=setting(server, provider))
        provider.user = issue("second", server)
        server.admin.acl_deluser("first")
        wait_until(lambda: cache.lookup(1).source == "redis", login.ASK_EVERY / 2)
        assert provider.calls < 5


def test_a_cluster_is_discovered_and_read_under_a_new_token(often):
    with Cluster(password="the-administrator's") as cluster, Rig(cluster) as rig:
        provider = Provider(issue("first", *cluster.servers))
        redis = {"cluster": cluster.setting["cluster"], "credential_provider": provider}
        cache = reaches_redis(rig, redis=redis)
        provider.user = issue("second", *cluster.servers)
        wait_until(lambda: any("second" in users(each) for each in cluster.servers))
        for each in cluster.servers:
            each.admin.acl_deluser("first")
        assert cache.lookup(1).source == "redis"
        wait_until(
            lambda: any(c["cmd"] == "cluster|slots" for s in cluster.servers for c in s.admin.client_list())
        )


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_reads_go_on_while_the_provider_hangs(server, often, flavour):
    provider = Provider(issue("first", server))
    provider.open.clear()
    with Rig(server, flavour) as rig:
        rig.callback(provider.open.set)
        cache = rig.cache(redis=setting(server, provider), local=False)
        assert rig.spawn(cache.lookup, 1).result(20).source == "origin"
        provider.open.set()
        wait_until(lambda: cache.lookup(1).source == "redis")

        provider.open.clear()
        calls = provider.calls
        wait_until(lambda: provider.calls > calls)
        hang_up(server, "first")
        wait_until(lambda: cache.lookup(1).source == "redis")  # with the last token


def test_a_failing_provider_is_named_and_its_words_are_not_logged(server, often, caplog):
    provider = Provider(issue("first", server))
    with Rig(server) as rig:
        cache = reaches_redis(rig, redis=setting(server, provider))
        provider.user = None
        wait_until(lambda: "the credential provider Provider raised RuntimeError" in caplog.text)
        hang_up(server, "first")
        wait_until(lambda: cache.lookup(1).source == "redis")
        server.admin.acl_deluser("first")
        wait_until(lambda: "refused the login" in caplog.text)
    assert "token-of" not in caplog.text


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("no_such_module:provider", "No module named 'no_such_module'"),
        ("os:sep", "has no get_credentials()"),
        ("redis.credentials:CredentialProvider", "raised NotImplementedError"),
    ],
)
def test_a_name_that_leads_to_no_provider_is_explained(name, cause):
    with pytest.raises(ConnectionError, match=f"{name}.*{cause}"):
        login.Login(None, None, name).words(20)


def test_a_call_that_never_returns_is_made_again(monkeypatch):
    release, answers = threading.Event(), iter([None, "second"])
    latest = Latest("test", lambda: next(answers) or release.wait(30), 60, "silent")
    with pytest.raises(ConnectionError, match="silent"):
        latest.get(0.1)
    clock = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 31)
    assert latest.get(20) == "second"
    release.set()


@pytest.mark.parametrize("separate", [False, True], ids=["the same Redis", "a broker of its own"])
def test_beat_workers_and_flower_stay_with_the_broker_through_a_tokens_end(
    tmp_path, monkeypatch, server, redis_server, separate
):
    name = f"tokens_{int(separate)}"
    (tmp_path / f"{name}.py").write_text(PROVIDER)
    (tmp_path / "user").write_text(issue("first", server))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(login, "ASK_EVERY", 0.2)
    own = setting(server, f"{name}:Provider")
    path = write_schedule(
        tmp_path, **{"redis": redis_server.url, "broker": own} if separate else {"redis": own}
    )
    (tmp_path / "sitecustomize.py").write_text("from warmer.access import login; login.ASK_EVERY = 0.2")

    def provide(user):
        (tmp_path / "next").write_text(user)
        (tmp_path / "next").replace(tmp_path / "user")

    port, env = free_port(), environment(PYTHONPATH=f"{tmp_path}:{environment()['PYTHONPATH']}")
    with (
        Process([*WARMER, "flower", "-s", path, "--port", port], tmp_path / "log", env=env) as flower,
        Fleet(path, env=env) as fleet,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=20) as browser,
    ):
        flower.wait_for_log("flower is ready")
        wait_until(lambda: "warmer.warmer" in browser.get("/broker").text)
        round_trip(create_app(path))
        provide(issue("second", server))

        def listening():
            # By its last command, since a worker is not blocked between two of them.
            return {c["user"] for c in server.admin.client_list() if c["psub"] != "0" or c["cmd"] == "brpop"}

        wait_until(lambda: listening() == {"second"})
        server.admin.acl_deluser("first")
        round_trip(create_app(path))
        page = browser.get("/broker").text
        assert "warmer.warmer" in page and "token-of" not in page

        provide("unknown")  # which the server refuses, so that connections keep the login that they have
        wait_until(lambda: sum(each["count"] for each in server.admin.acl_log()) >= 3)
        provide(issue("third", server))
        wait_until(lambda: listening() == {"third"})
        app = create_app(path)
        wait_until(lambda: app.connection().userid == "third")
        assert app.control.ping(timeout=10, limit=1)
        assert "token-of" not in fleet.logs() + flower.log()
        assert "waiting for the broker" not in flower.log()
        assert "Connection to broker lost" not in fleet.logs()
