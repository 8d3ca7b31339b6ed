"""The commands of docs/runbooks.md, as real processes under traffic. The tests share one site."""

import re
import time

import pytest

import warmer
from tests.runbooks.site import HOT, KEPT, Site, runbook
from tests.support import RedisServer, apart, wait_until
from tests.support.fleet import ROOT
from tests.warming.rig import moment


@pytest.fixture(scope="module")
def _site(postgres_url):
    with Site() as site:
        yield site


@pytest.fixture
def site(_site):
    with _site.watched():
        yield _site


def test_every_runbook_has_a_test():
    page = (ROOT / "docs/runbooks.md").read_text()
    titles = [title for title in re.findall("^## (.*)", page, re.MULTILINE) if "sh" in runbook(title)]
    with open(__file__) as tests:
        assert sorted(titles) == sorted(re.findall(r'site\.follow\(\s*"(.*?)"', tests.read()))


def test_a_changed_query_is_warm_before_its_apps_start(site):
    site.path.write_text(site.path.read_text().replace("SELECT edition,", "SELECT edition, 'new' AS label,"))
    old = site.fleet

    def start():
        site.fleet = site.start_fleet()

    def roll_out():
        site.start_apps()
        site.stop(old)

    outputs = site.follow("Deploy a changed query", start, roll_out)
    assert "product: 50 loaded" in outputs[1] and " of 50 kept keys are fresh" in outputs[2]
    assert site.apps[0].cache("product").get(1)["label"] == "new"


def test_a_new_redis_gets_the_hot_keys_and_misses_no_invalidation(site):
    old, new = site.redis, site.own(RedisServer(password=site.password))

    def move_address():
        site.redis = site.address.target = new

    def import_a_row():
        # A running app sends its recent invalidations to the new Redis again, and this script cannot.
        site.sql("UPDATE products SET edition = edition + 1 WHERE id = 1")
        with apart(warmer.Reader(site.path)) as script:
            assert script.cache("product").invalidate(1)

    urls = {"OLD": old.url.replace("//:", "//default:"), "NEW": new.url}
    outputs = site.follow("Move to a new Redis", move_address, after_first=import_a_row, **urls)
    found = [app.cache("product").lookup(1) for app in site.apps]
    assert all(each.stale or each.value["edition"] == 1 for each in found), found
    site.editions[1] = 1
    assert "product: 50 loaded" in outputs[0] and not old.process.running
    assert all(new.admin.hexists("shop:{0}:product:in:hot", key) for key in HOT)


def test_passwords_are_rotated_with_no_restart(site):
    def add():
        site.add_user("second", "second-word")
        site.redis.admin.execute_command("ACL SETUSER default >second-word")

    def replace():
        site.user, site.password = "second", "second-word"
        site.redis.password = site.password
        site.write_secrets()

    def revoke():
        site.sql("ALTER USER first NOLOGIN")
        site.redis.admin.execute_command("ACL SETUSER default <first-word")
        for kind in "normal", "pubsub":
            site.redis.admin.client_kill_filter(_type=kind, skipme=True)
        with site.writes:  # a query that is cut off fails, and a miss has nothing else to give
            wait_until(
                lambda: all(site.redis.admin.exists(f"shop:{{0}}:product:v:{key}") for key in [*KEPT, *HOT])
            )
            site.sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'first'")

    site.follow("Rotate a password", add, replace, revoke)
    with site.writes:
        # Only beat and the worker can bring back a key that nobody reads.
        site.redis.admin.delete(key := "shop:{0}:stock:v:99")
        site.redis.admin.zadd("shop:{0}:stock:due", {"99": 1})
        wait_until(lambda: site.redis.admin.exists(key))
        site.redis.admin.zrem("shop:{0}:stock:due", "99")
    assert "-word" not in site.fleet.logs()


def test_a_sale_switches_its_prices_on_time(site):
    def insert():
        at, start = moment(12)
        site.sql(
            f"UPDATE products SET sale = tstzrange('{at}', NULL) WHERE id IN (SELECT id FROM campaign);"
            f"INSERT INTO sales VALUES (7, '{at}', '{at}'::timestamptz + '1h')"
        )
        starts.append(start)

    def wait_for_lead():
        wait_until(lambda: any("sales[7]" in name for name in site.redis.admin.keys("*:product:*in:*")))

    starts = []
    outputs = site.follow("Run a sale", insert, wait_for_lead)
    assert "sales[7]" in outputs[0] and "sales[7]" in outputs[-1]
    opened = max(starts[0], time.time())  # a slow machine may get here late
    wait_until(lambda: site.reads[-1][0] > opened + 1.5)
    prices = [(began, ended, found.value["price"]) for began, ended, key, found in site.reads if key <= 20]
    assert {price for _, ended, price in prices if ended < starts[0] - 0.01} == {9}
    assert {price for began, _, price in prices if began > opened + 0.01} == {1}


def test_a_failing_origin_is_left_alone_and_taken_up_at_once_when_repaired(site):
    with site.writes:
        wait_until(lambda: site.is_current(site.apps[0]) and site.is_current(site.apps[1]))
        site.database.stop()
        wait_until(
            lambda: "its breaker is open" in site.fleet.logs() and site.apps[0].cache("stock").lookup(1).stale
        )
        outputs = site.follow("A failing origin", site.database.start)
    assert "breaker" in outputs[0] and "stock: 10 of 10" in outputs[-1]
