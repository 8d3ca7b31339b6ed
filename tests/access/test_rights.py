import ast
import re
import shlex

import pytest

import warmer
from tests.access.steps import reaches_redis
from tests.cli.shop import shop as shop
from tests.reader.rig import Rig
from tests.support import Cluster, Fleet, RedisServer, wait_until
from tests.support.fleet import ROOT
from tests.worker.probe import round_trip
from warmer.store import needs
from warmer.worker import create_app
from warmer.worker import needs as broker_needs

ACL = shlex.split(re.search(r"(?s)redis-cli (ACL .*?)```", (ROOT / "docs/redis.md").read_text())[1])
ACL = [word for word in ACL if word.strip()]


@pytest.fixture
def limited(shop):
    """The shop, under the documented user."""
    shop.redis.admin.execute_command(*ACL)
    shop.edit(f"namespace: {shop.name}", "namespace: shop")
    shop.edit("redis://", "redis://shop:password@")
    return shop


def withhold(server, rules):
    server.admin.execute_command("ACL", "SETUSER", "shop", *rules.split())


def test_the_list_of_needs_has_each_command_that_the_source_names(redis_server):
    words = set()
    for path in (ROOT / "warmer/store").rglob("*.py"):
        words |= {
            node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)
        }
    for path in (ROOT / "warmer/store/lua").glob("*.lua"):
        words |= set(re.findall(r"['\"]([A-Z]+)['\"]", path.read_text()))
    named = words & {name.upper() for name in redis_server.admin.command()}
    listed = {name.split()[0] for name in needs.commands() | needs.OPTIONAL | needs.CLUSTER}
    assert named - listed <= {"AUTH", "SELECT", "SENTINEL", "READONLY"}  # for connecting; an error's code


def test_the_documented_user_has_just_the_commands_that_are_needed():
    needed = needs.commands() | needs.OPTIONAL | broker_needs.commands()
    granted = {word[1:].upper().replace("|", " ") for word in ACL if word[0] == "+"}
    assert granted == needed | {"SCRIPT EXISTS"}  # which only newer releases of kombu use


def test_a_fleet_runs_under_the_documented_user(limited):
    status, _, err = limited.run("check", "--connect")
    assert (status, err) == (0, "")
    with Fleet(limited.path.parent) as fleet, warmer.Reader(limited.path.parent) as reader:
        products = reader.cache("product")
        wait_until(lambda: limited.redis.admin.exists("shop:{0}:product:v:1"))
        assert products.lookup(1).source == "redis"
        round_trip(app := create_app(limited.path.parent))
        assert app.control.ping(timeout=10, limit=1)
        limited.sql("UPDATE products SET name = 'mate' WHERE id = 1")
        assert limited.run("invalidate", "product", 1)[0] == 0
        wait_until(lambda: products.get(1)["name"] == "mate")
        assert reader.invalidate_tag("product:2") and products.clear()
        for command in "status", "plan", "top":
            assert "refused" not in "".join(limited.run(command)[1:])
        assert "refused" not in fleet.logs()
    # redis-py offers these to every broker, and does without.
    assert [
        each for each in limited.redis.admin.acl_log(200) if not each["object"].startswith("client")
    ] == []


@pytest.mark.parametrize(
    ("rules", "failure"),
    [
        ("resetchannels", r"Redis: .*may not use the channel shop:changes:0"),
        ("-time", r"Redis: .*may not run TIME$"),
        ("-script", r"Redis: .*may not run SCRIPT LOAD$"),
        ("-evalsha -zmscore -echo", r"Redis: .*may not run ECHO, ZMSCORE, EVALSHA$"),
        ("resetkeys ~shop:celery:*", r"Redis: .*may not use the keys shop:\{0\}:\*"),
        ("resetkeys ~shop:{*", r"broker: .*may not use the keys shop:celery:\*"),
        ("-brpop -multi", r"broker: .*may not run BRPOP, MULTI$"),
        ("resetchannels &shop:*", r"broker: .*may not use the channel shop:celery:/0.shop.warmer.pidbox"),
    ],
)
def test_check_names_what_is_refused(limited, rules, failure):
    withhold(limited.redis, rules)
    status, _, err = limited.run("check", "--connect")
    assert status == 1 and re.search(f"^FAILED  {failure}", err, re.MULTILINE), err
    assert not limited.redis.admin.keys("*check:*")


def test_check_names_published_keys_that_may_not_be_written(limited):
    limited.edit('    tags: ["product:{id}"]', '    publish: "product:{id}"')
    limited.redis.admin.set("product:0", "in use")
    assert "may not use the published keys product:{id}" in limited.run("check", "--connect")[2]
    withhold(limited.redis, "~product:*")
    assert limited.run("check", "--connect")[0] == 0
    assert limited.redis.admin.get("product:0") == "in use"


def test_check_only_warns_of_a_command_that_warmer_does_without(limited):
    withhold(limited.redis, "-info")
    status, _, err = limited.run("check", "--connect")
    assert status == 0 and re.match("warning: .*may not run INFO", err)


def test_check_names_a_missing_command_and_an_old_version(shop, monkeypatch):
    monkeypatch.setattr(needs, "LEAST_VERSION", (99, 1))
    with RedisServer(config={"rename-command": 'HRANDFIELD ""'}) as server:
        shop.edit(shop.redis.url, server.url)
        assert "warmer needs 99.1; it does not have HRANDFIELD" in shop.run("check", "--connect")[2]


def test_check_tries_each_primary_of_a_cluster(shop):
    with Cluster() as cluster:
        shop.edit(f"redis: {shop.redis.url}", f"redis: {cluster.setting}\nbroker: {shop.redis.url}")
        assert shop.run("check", "--connect")[0] == 0
        cluster.servers[2].admin.execute_command("ACL SETUSER default -asking")
        failure = f"FAILED  Redis: Redis at {cluster.servers[2].address}: its user may not run ASKING\n"
        assert shop.run("check", "--connect")[2] == failure


def test_check_changes_none_of_a_fleets_data(shop):
    client = shop.redis.client()

    def data():
        return {key: client.dump(key) for key in client.scan_iter()}

    with Fleet(shop.path.parent) as fleet:
        wait_until(lambda: len(client.keys("*:product:v:*")) == 3)
        for process in *fleet.beats, *fleet.workers:
            process.freeze()
        before = data()
        assert shop.run("check", "--connect")[0] == 0
        after = data()
        for process in *fleet.beats, *fleet.workers:
            process.thaw()
        round_trip(create_app(shop.path.parent))
        assert "Traceback" not in fleet.logs()
    expired = {key for key in before.keys() - after.keys() if re.search(b"lane:|lease:", key)}
    changed = {key for key in before | after if before.get(key) != after.get(key)} - expired
    # As every command does, it leaves a heartbeat's time, and when its caches were last named.
    assert {key.partition(b"@")[2] for key in changed} <= {b"fleet:tick", b"fleet:caches"}


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("resetchannels", "the channel shop:changes:0"),
        ("-time", "may not run TIME"),
        ("-script", "script|load"),
    ],
)
def test_a_readers_log_names_what_is_refused(redis_server, caplog, rules, cause):
    redis_server.admin.execute_command(*ACL)
    withhold(redis_server, rules)
    with Rig(redis_server, namespace="shop") as rig:
        assert rig.cache(redis=f"redis://shop:password@{redis_server.address}").get(1) == "v1"
        wait_until(lambda: cause in caplog.text)
    assert "NOSCRIPT" not in caplog.text


@pytest.mark.parametrize("options", [{}, {"password": "secret"}, {"tls": True}], ids=str)
def test_a_server_at_maxclients_is_named_as_such(shop, caplog, options):
    with RedisServer(**options) as server, Rig(server) as rig:
        server.admin.config_set("maxclients", 1)
        assert rig.cache().get(1) == "v1"
        wait_until(lambda: "`maxclients` limit" in caplog.text)
        assert "channel" not in caplog.text

        shop.edit(shop.redis.url, str(server.setting))
        assert re.search("FAILED  Redis: .*`maxclients` limit", shop.run("check", "--connect")[2])
        server.admin.config_set("maxclients", 100)
        reaches_redis(rig)
