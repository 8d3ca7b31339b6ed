"""One contract for a single server, Sentinel and Cluster, under each way of logging in."""

import uuid

import pytest

import warmer
from tests.reader.rig import Rig, comes_to, events, hold_locally, seen
from tests.support import Cluster, RedisServer, SentinelGroup, wait_until

PASSWORD = "p@ss w/rd:#%"
LOGINS = {
    "password": {"password": PASSWORD},
    "acl-tls": {"username": "app", "password": PASSWORD, "tls": True},
}
TOPOLOGIES = {
    "single": RedisServer,
    "sentinel": lambda **login: SentinelGroup(sentinels=1, down_after=30, sentinel_password="watch", **login),
    "cluster": lambda **login: Cluster(node_timeout=30, **login),
}
CACHE = {"batch": 500, "tags": ["item:{id}"]}
KEYS = range(100)  # enough to reach every node


@pytest.fixture(scope="module", params=[f"{kind} {login}" for kind in TOPOLOGIES for login in LOGINS])
def deployment(request):
    kind, login = request.param.split()
    with TOPOLOGIES[kind](**LOGINS[login]) as deployment:
        yield deployment


@pytest.fixture
def rig(deployment, flavour):
    with Rig(deployment, flavour, namespace=f"n{uuid.uuid4().hex[:8]}") as rig:
        yield rig


@pytest.fixture
def flavour():
    return "sync"


def logged_in_as(deployment, username, password):
    setting = deployment.setting
    if isinstance(deployment, RedisServer):
        setting = {
            "url": f"{'rediss' if deployment.tls else 'redis'}://{deployment.address}"
        } | deployment.access
    return setting | {"username": username, "password": password}


def shares_values_and_changes(rig, **options):
    reader, there, origin = rig.reader(**CACHE | options), rig.cache(**CACHE | options), rig.origin
    here = reader.cache("item")
    origin.rows[0] = warmer.ABSENT
    assert here.get_many(KEYS) == there.get_many(KEYS) == dict.fromkeys(KEYS[1:], "v1")
    assert origin.calls == [list(KEYS)]
    changes = [
        lambda: here.invalidate_many(KEYS),
        lambda: here.invalidate_many(KEYS, soft=True),
        lambda: reader.invalidate_tag(*(f"item:{key}" for key in KEYS)),
        here.clear,
    ]
    for number, change in enumerate(changes):
        hold_locally(there, *KEYS)
        origin.rows = dict.fromkeys(KEYS, number)
        assert change()
        assert here.get_many(KEYS) == origin.rows
        wait_until(lambda: there.get_many(KEYS) == origin.rows)
    assert here.set(5, "given")
    comes_to(there, 5, "given")
    assert origin.calls == [list(KEYS)] * 5


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_readers_share_values_and_hear_of_every_change(rig, caplog):
    shares_values_and_changes(rig)
    assert events(caplog) == []


def test_a_user_confined_to_the_namespace_and_to_harmless_commands_is_enough(rig, deployment, caplog):
    servers, name = getattr(deployment, "servers", [deployment]), rig.namespace
    rules = f"on >secret ~{name}:* resetchannels &{name}:* +@all -@dangerous -@admin"
    rules += " +cluster|slots"  # which Redis 6.2 counts among the admin commands
    for server in servers:
        server.admin.execute_command(f"ACL SETUSER {name} {rules}")
    with Rig(deployment, namespace=name) as confined:
        shares_values_and_changes(confined, redis=logged_in_as(deployment, name, "secret"))
    refused = {
        each["object"] for server in servers for each in server.admin.acl_log() if each["username"] == name
    }
    # On Redis 6.2 a script cannot ask what it may run, so it tries INFO, and does without.
    assert refused == ({"info"} if servers[0].admin.info()["redis_version"].startswith("6.") else set())
    assert events(caplog) == []


def test_concurrent_misses_cause_one_load_which_an_invalidation_fences(rig):
    first, second, origin = rig.cache(**CACHE), rig.cache(**CACHE), rig.origin
    with origin.paused() as pause:
        reads = [rig.spawn(first.get_many, KEYS)]
        pause.wait()
        origin.let_others_pass()
        origin.rows = dict.fromkeys(KEYS[:50], "v2")
        assert second.invalidate_many(KEYS[:50])
        reads.append(rig.spawn(second.get_many, KEYS))
        wait_until(lambda: origin.loads() == 2)
    reads[0].result()
    assert reads[1].result() == first.get_many(KEYS) == dict.fromkeys(KEYS, "v1") | origin.rows
    assert [sorted(call) for call in origin.calls] == [list(KEYS), list(KEYS[:50])]


def test_scripts_that_the_servers_forgot_are_loaded_again(rig, deployment):
    cache = rig.cache(local=False, **CACHE)
    cache.get(1)
    for server in getattr(deployment, "servers", [deployment]):
        server.admin.script_flush()
    assert cache.invalidate(1)
    assert [seen(cache, 1), seen(cache, 1)] == [("v1", "origin"), ("v1", "redis")]


def test_a_wrong_password_is_an_outage_whose_log_names_the_cause_but_not_the_password(
    rig, deployment, caplog
):
    cache = rig.cache(redis=logged_in_as(deployment, "app", "hunter2"))
    assert [cache.get(1), cache.get(1), cache.invalidate(2), rig.origin.loads()] == ["v1", "v1", False, 1]
    wait_until(lambda: "WRONGPASS" in caplog.text)
    assert "hunter2" not in caplog.text


def test_a_certificate_that_is_not_trusted_is_refused(caplog):
    with RedisServer(tls=True) as server, Rig(server) as rig:
        assert not rig.cache(redis={"url": server.url, "tls": dict(server.tls, ca=None)}).set(1, "secret")
        wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in caplog.text)
        assert server.admin.dbsize() == 0


def test_databases_of_one_server_are_apart_and_a_unix_socket_works(tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "r"
    with RedisServer(config={"unixsocket": path}) as server, Rig(server, "async") as rig:
        zero, one = rig.cache(), rig.cache(redis=f"unix://{path}?db=1")
        hold_locally(zero, 1, 2)
        assert one.set(1, "one") and rig.cache().set(2, "zero")
        comes_to(zero, 2, "zero")
        assert [seen(zero, 1), seen(one, 1)] == [("v1", "local"), ("one", "redis")]
