"""Closed windows and rate windows, with workers and readers before an origin that counts its calls."""

import time

import pytest

import warmer
from tests.follow.shop import postgres_db
from tests.support import wait_until
from tests.warming.rig import moment, sleep_until
from tests.warming.test_following import PRODUCT, Followed, price_becomes
from warmer.monitor.observer import Observer
from warmer.policy import timing

KEYS = list(range(60))


def closed(ahead, length, lead):
    at, start = moment(ahead)
    return [{"at": at, "for": length, "closed": True, "lead": lead}], start


def test_nobody_calls_a_closed_origin_and_every_kept_key_is_served(rig, origin):
    listed, start = closed(4.0, 3.0, 2.0)
    origin.answer = lambda key: warmer.ABSENT if key == 0 else key
    rig.define(db={"windows": listed}, item=origin.cache(keep=KEYS, ttl="6s", missing_ttl="1s"))
    rig.start()
    rig.wait_warm("item", KEYS[1:])
    sleep_until(start)

    assert set(origin.keys(since=start - 2.1)) == set(KEYS)
    with Observer(rig.schedule) as observer:
        while time.time() < start + 2.7:
            cache = rig.reader().cache("item")
            assert cache.get_many(KEYS) == {key: key for key in KEYS[1:]}
            with pytest.raises(warmer.Unavailable) as refused:
                cache.get(1000)
            assert (refused.value.reason, refused.value.retry_after < 3.01) == ("closed", True)
            snapshot = observer.snapshot()
            assert snapshot.origins[0].closed_until
            assert {problem.kind for problem in snapshot.problems} <= {"reads_failing"}  # those of key 1000
            time.sleep(0.3)
    origin.wait_for(KEYS, since=start + 3.0)
    assert [call for call in origin.calls if start <= call.at < start + 3.0] == []
    assert cache.get(1000) == 1000


def test_keys_are_spread_over_the_lead_and_afterwards_over_a_cycle(rig, origin):
    listed, start = closed(3.5, "1h", 2.5)
    cache = rig.define(db={"windows": listed}, item=origin.cache(keep=KEYS)).caches["item"]
    rig.start()
    wait_until(lambda: len(origin.calls) >= len(KEYS))
    warm_at = time.time()
    sleep_until(start)

    assert set(origin.keys(since=warm_at)) == set(KEYS)
    assert max(origin.times(key)[-1] for key in KEYS) - min(origin.times(key)[-1] for key in KEYS) > 1.0
    end, admin = start + 3600, rig.redis.admin
    wait_until(lambda: not admin.zcount("warmer:{0}:item:due", 0, f"({end}"))
    thirds = [end + timing.cycle(cache) * third / 3 for third in range(4)]
    assert min(admin.zcount("warmer:{0}:item:due", *thirds[at : at + 2]) for at in range(3)) >= 10


def test_a_value_that_outlasts_the_window_is_still_reloaded_before_it_expires(rig, origin):
    listed, start = closed(2.0, "45m", 1.0)
    rig.define(db={"windows": listed}, item=origin.cache(keep=KEYS))
    rig.start()
    sleep_until(start)
    admin = rig.redis.admin
    wait_until(lambda: not admin.zcount("warmer:{0}:item:due", 0, f"({start + 2700}"))
    entries = rig.bound("item").entries.reads.fetch(map(str, KEYS))
    assert all(admin.zscore("warmer:{0}:item:due", text) < e.expires_at for text, e in entries.items())


def test_a_window_holds_without_redis(rig, origin):
    rig.define(db={"windows": closed(-1.0, "10m", 0)[0]}, item=origin.cache(default="none"))
    rig.redis.kill()
    assert (rig.reader().cache("item").get(1), origin.calls) == ("none", [])


def test_a_rate_window_sets_the_fleet_s_pace(rig, origin):
    at, start = moment(2.0)
    listed = [{"at": at, "for": "1h", "rate": "500/s"}]
    rig.define(db={"rate": "2/s", "windows": listed}, item=origin.cache(keep=KEYS))
    rig.start()
    rig.wait_warm("item", KEYS, timeout=12)
    assert len([call for call in origin.calls if call.at < start]) <= 6


def test_a_feed_rests_in_a_closed_window_and_catches_up_without_a_gap(rig, postgres_url):
    with postgres_db(postgres_url) as db:
        db.run("CREATE TABLE brands AS SELECT 1 AS id, 'Acme' AS name")
        db.run("CREATE TABLE products AS SELECT 1 AS id, 1 AS brand, 10 AS price")
        shop = Followed(rig, db).define()
        listed, start = closed(4.0, 2.0, 0)
        rig.define(db={"url": db.url, "follow": True, "windows": listed}, product=PRODUCT | {"keep": [1]})
        staff = shop.start()
        rig.wait_warm("product", [1])
        cache, gaps = rig.reader().cache("product"), shop.gaps()
        sleep_until(start)
        db.run("UPDATE products SET price = 11")
        while time.time() < start + 1.7:
            assert cache.get(1)["price"] == 10
            time.sleep(0.05)
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        busy = f"SELECT count(*) {others} AND extract(epoch FROM query_start) BETWEEN {start} AND {start + 2}"
        assert db.connection.execute(busy).fetchone() == (0,)
        price_becomes(cache, 1, 11)
        assert shop.gaps() == gaps
        staff.close()
