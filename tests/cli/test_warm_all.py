"""`warmer warm --all`, before a deploy and on a new Redis."""

import contextlib
import json
import threading
import time

import pytest

import warmer
from tests.cli.shop import shop as shop
from tests.support import Cluster, RedisServer, SentinelGroup, apart, wait_until
from tests.warming.rig import Staff, busiest, moment
from warmer.config import load_schedule
from warmer.loading import Runtime


def running(schedule=None):
    return contextlib.closing(Staff(schedule or load_schedule()))


@contextlib.contextmanager
def bound(name):
    with contextlib.closing(Runtime.connect(load_schedule(), "tool")) as runtime:
        runtime.fleet.beat()
        yield runtime.bind(runtime.schedule.caches[name])


def count_reads(name, reads):
    with bound(name) as cache:
        cache.index.hot.count(reads, 1000)


@contextlib.contextmanager
def on(shop, setting):
    shop.edit(before := f"redis: {shop.redis.url}", after := f"redis: {json.dumps(setting)}")
    yield
    shop.edit(after, before)


def test_every_cache_is_warmed_and_only_what_is_missing_unless_forced(shop):
    count_reads("weather", {"oslo:2027-01-01": 5})
    status, out, _ = shop.run("warm", "--all")
    assert status == 0 and "word: no keys to warm" in out
    for cache, key in ("product", 3), ("total", ()), ("weather", ("oslo", "2027-01-01")):
        assert shop.lookup(cache, key).source == "redis"
    shop.sql("UPDATE products SET name = 'new'")
    shop.run("invalidate", "product", 1)
    assert "product: 2 fresh already, 1 loaded" in shop.run("warm", "--all")[1]
    assert shop.api.count() == 1 and shop.lookup("product", 3).value["name"] == "pot"
    assert "product: 3 loaded" in shop.run("warm", "--all", "--force")[1]
    assert shop.lookup("product", 3).value["name"] == "new"


def test_what_fails_is_named_and_the_rest_is_warmed(shop):
    shop.edit("SELECT id FROM products WHERE id BETWEEN", "SELECT id FROM gone WHERE id BETWEEN")
    shop.edit("keep: none", "keep: [a, b]")
    shop.api.values = {"/word?is=a": b"<html>", "/word?is=b": 1}
    status, out, err = shop.run("warm", "--all")
    assert status == 1 and "word: 1 loaded, 0 absent, 1 failed" in out and "total: 1 loaded" in out
    assert "product: cannot list its keys" in err and "  a: " in err and "Failed: product, word." in err


def test_the_running_version_keeps_its_values_its_index_and_its_sale(shop):
    at, _ = moment(3000)
    shop.edit("IN :keys", "IN :keys AND :as_of IS NOT NULL")
    shop.add(f"events: {{sale: {{at: '{at}', lead: 1h, warm: {{product: {{kept: true, cutover: true}}}}}}}}")
    old, client, prefix = load_schedule(), shop.redis.client(), f"{shop.name}:{{0}}:product:"

    def index():
        names = [name.decode("latin-1") for name in client.scan_iter(prefix + "*")]
        return {
            name: client.dump(name)
            for name in names
            if name[len(prefix) :][:2] in ("du", "so", "in", "st", "i:")
        }

    with running(old):
        wait_until(lambda: all(client.strlen(f"{prefix}v:{key}") > 100 for key in (1, 2, 3)))
    before = index()
    shop.edit("SELECT id, name FROM", "SELECT id, upper(name) AS name FROM")
    shop.edit(str(at), str(moment(3300)[0]))
    assert "product: 3 loaded" in shop.run("warm", "--all")[1]
    assert index() == before and any(":stage:" in name for name in before)
    assert shop.lookup("product", 1).value["name"] == "TEA"
    with apart(warmer.Reader(old)) as reader:
        found = reader.cache("product").lookup(1)
    assert (found.value["name"], found.source, found.stale) == ("tea", "redis", False)


def test_the_hottest_keys_of_another_redis_are_warmed_and_stay_kept_and_it_is_only_read(shop):
    shop.edit("keep: none", "keep: {hot: 2}")
    with RedisServer() as old:
        with on(shop, old.url):
            count_reads("word", {"cool": 2, "hot": 50, "warm": 9, "once": 1})
        old.admin.execute_command("ACL SETUSER looker on >pass/word ~* +@read +info +time +role +echo +ping")
        status, out, _ = shop.run("warm", "--all", "--hot-from", f"redis://looker:pass%2Fword@{old.address}")
        assert status == 0 and "read counts of 3 keys" in out and old.admin.acl_log() == []
    assert [call.path for call in shop.api.calls] == ["/word?is=hot", "/word?is=warm"]
    with running(), bound("word") as cache:
        wait_until(lambda: {*next(cache.index.members(0, "hot"))} == {"hot", "warm"})
    assert shop.api.count() == 2


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
def test_the_other_redis_may_be_a_sentinel_group_or_a_cluster_with_another_namespace(shop, kind):
    group = SentinelGroup(replicas=0, sentinels=1, password="one", sentinel_password="two")
    shop.edit("keep: none", "keep: {hot: 50}")
    with group if kind == "sentinel" else Cluster() as old:
        if kind == "sentinel":
            url = (
                f"sentinel://:one@{old.sentinels[0].address}/0?master_name={old.master}&sentinel_password=two"
            )
        else:
            url = f"redis://{old.setting['cluster'][0]}?shards=8"
        with on(shop, old.setting | ({"shards": 8} if kind == "cluster" else {})):
            count_reads("word", dict.fromkeys(map(str, range(20)), 3))
        shop.edit(f"namespace: {shop.name}", "namespace: next")
        status, out, err = shop.run("warm", "--all", "--hot-from", f"{url}&namespace={shop.name}")
    assert status == 0 and "word: 20 loaded" in out, err


def test_the_calls_of_the_old_fleet_count_against_the_budget(shop):
    shop.edit("rate: 200/s", "rate: 60/s")
    shop.edit("keep: none", f"keep: {list(range(50))}")
    done = threading.Event()

    def miss(cache):
        while not done.wait(1 / 30):
            cache.get(str(time.time()))

    with RedisServer() as old:
        with on(shop, old.url):
            reader = warmer.Reader(load_schedule())
        with reader:
            (thread := threading.Thread(target=miss, args=[reader.cache("word")])).start()
            wait_until(lambda: shop.api.count() > 30)
            status = shop.run("warm", "--all", "--hot-from", old.url)[0]
            done.set()
            thread.join()
    assert status == 0 and busiest([call.at for call in shop.api.calls], 1.0) <= 66


@pytest.mark.parametrize(
    ("url", "expected", "complaint"),
    [
        ("redis://:hunter2@{old.address}", 1, "refused the login"),
        ("redis://:correct@{old.address}", 1, "holds nothing of the namespace"),
        ("redis://:hunter2/x@{old.address}", 2, "percent-encode"),
        ("hunter2", 2, "is not a URL"),
        ("", 2, "is not a URL"),
        ("sentinel://:hunter2@{old.address}", 2, "master_name"),
        ("redis://:hunter2@{old.address}?shards=hunter2", 2, "number of shards"),
    ],
)
def test_an_unusable_other_redis_is_explained_without_its_password(shop, url, expected, complaint):
    with RedisServer(password="correct") as old:
        status, out, err = shop.run("warm", "--all", "--hot-from", url.format(old=old))
    assert (status, out) == (expected, "") and complaint in err
    assert "hunter2" not in err and "correct" not in err


@pytest.mark.parametrize(
    "words", ["product --all", "--all --event e", "product --force", "product --hot-from x"]
)
def test_options_that_do_not_go_together_are_refused(shop, words):
    assert shop.run("warm", *words.split())[0] == 2


class TestFollowed:
    @pytest.fixture(autouse=True)
    def _followed(self, shop):
        shop.edit('shop.db"}', 'shop.db", follow: true}')
        shop.edit("FROM products, ttl: 1h", "FROM products, ttl: 1h, follow: false")

    def loaded_at(self, shop, schedule=None):
        with contextlib.closing(Runtime.connect(schedule or load_schedule(), "tool")) as runtime:
            found = runtime.bind(runtime.schedule.caches["product"]).entries.reads.fetch(["1", "2", "3"])
        return {
            text: entry.loaded_at for text, entry in found.items() if entry and entry.expires_at > time.time()
        }

    def test_workers_that_start_later_reload_only_what_changed_since(self, shop):
        shop.run("follow", "install")
        assert shop.run("warm", "--all")[0] == 0
        before = self.loaded_at(shop)
        shop.sql("UPDATE products SET name = 'new' WHERE id = 2")
        with running():
            wait_until(lambda: self.loaded_at(shop).get("2", 0) > before["2"])
            assert shop.run("wait", "--fresh", "100%", "--timeout", 20)[0] == 0
            assert shop.run("warm", "--all")[0] == 0
        assert self.loaded_at(shop) | {"2": 0} == before | {"2": 0} and len(before) == 3

    def test_a_new_definition_marks_none_of_the_running_ones_values(self, shop):
        shop.run("follow", "install")
        with running(old := load_schedule()):
            assert shop.run("wait", "--fresh", "100%", "--timeout", 20)[0] == 0
            before = self.loaded_at(shop)
            shop.edit("SELECT id, name FROM", "SELECT id, upper(name) AS name FROM")
            assert "product: 3 loaded" in shop.run("warm", "--all")[1]
            with running():
                assert shop.run("wait", "--fresh", "100%", "--timeout", 20)[0] == 0
            assert self.loaded_at(shop, old) == before

    def test_values_from_before_anyone_followed_are_reloaded(self, shop):
        shop.run("warm", "product")
        shop.sql("UPDATE products SET name = 'new'")
        shop.run("follow", "install")
        assert "product: 3 loaded" in shop.run("warm", "--all")[1]
        assert shop.lookup("product", 1).value["name"] == "new"

    def test_a_feed_that_is_not_installed_fails_the_command(self, shop):
        status, out, err = shop.run("warm", "--all")
        assert status == 1 and "product: 3 loaded" in out and "follow install" in err


@pytest.mark.parametrize("kind", ["start", "end", "table", "unlisted"])
def test_a_value_ends_at_its_cutover_though_no_worker_has_opened_it(shop, kind):
    at, instant = moment(200)
    keys = "{sql: SELECT id FROM gone," if kind == "unlisted" else "{keys: [1],"
    times = {
        "end": f"at: '{moment(instant - time.time() - 1000)[0]}', hold: 1000s",
        "table": f"from: {{origin: db, sql: 'SELECT 7 AS id, {instant} AS starts_at'}}",
    }.get(kind, f"at: '{at}'")
    shop.edit("IN :keys", "IN :keys AND :as_of IS NOT NULL")
    shop.add(f"events: {{sale: {{{times}, lead: 1s, warm: {{product: {keys} cutover: true}}}}}}}}")
    assert shop.run("warm", "--all")[0] == 0
    with bound("product") as cache:
        entries = cache.entries.reads.fetch(["1", "2"])
    assert entries["1"].hard and entries["1"].expires_at == pytest.approx(instant, abs=0.1)
    assert entries["2"].hard == (kind == "unlisted")


def test_a_cache_is_not_warmed_while_the_times_of_its_cutovers_are_unknown(shop):
    shop.edit("IN :keys", "IN :keys AND :as_of IS NOT NULL")
    table = "from: {origin: db, sql: 'SELECT id, starts_at FROM gone'}"
    shop.add(f"events: {{sale: {{{table}, lead: 1s, warm: {{product: {{keys: [1], cutover: true}}}}}}}}")
    status, out, err = shop.run("warm", "--all")
    assert status == 1 and "product: not warmed" in err and "product" not in out and "total: 1 loaded" in out
