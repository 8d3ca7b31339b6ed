"""Raw SQL in the database, through triggers, workers and Redis, to what readers get."""

import sys
import time
from contextlib import closing

import pytest

import warmer
from tests.follow.shop import Shop, keys_of, postgres_db, sqlite_db
from tests.reader.rig import hold_locally
from tests.support import wait_until
from warmer.errors import RedisUnavailable
from warmer.follow.follower_turn import Turn
from warmer.follow.plan import make_plan
from warmer.follow.subjects import Subjects
from warmer.origins import Call
from warmer.origins.feeds import open_feed
from warmer.policy import following
from warmer.store.layout import PAGE
from warmer.store.store import Store
from warmer.warming.reload import reload

PRODUCT = {
    "origin": "db",
    "key": {"id": "int"},
    "sql": "SELECT p.id, p.price, b.name FROM products p JOIN brands b ON b.id = p.brand WHERE p.id IN :keys",
    "ttl": "1d",
}


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    if request.param == "sqlite":
        making = sqlite_db(tmp_path / "shop.db")
    else:
        making = postgres_db(request.getfixturevalue("postgres_url"))
    with making as db:
        yield db


on_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


class Followed:
    def __init__(self, rig, db):
        self.rig, self.db = rig, db

    def define(self, follow=True, install=True, **caches):
        self.rig.define(db={"url": self.db.url, "follow": follow}, **caches or {"product": PRODUCT})
        if install:
            self.install()
        return self

    def install(self):
        schedule = self.rig.schedule
        plan = make_plan(schedule, schedule.origins["db"], self.rig.observer.origins(schedule))
        with closing(open_feed(schedule.origins["db"])) as feed:
            feed.install(plan.needs)

    def start(self, **options):
        staff = self.rig.start(**options)
        self.drain()
        return staff

    @property
    def subjects(self):
        return Subjects(self.rig.observer, self.rig.schedule.origins["db"])

    def state(self):
        return self.rig.observer.store.feeds.state(self.subjects.feed, "db")

    def gaps(self):
        return [reason for _, reason in self.state().gaps]

    def drain(self):
        feeds, since = self.rig.observer.store.feeds, time.time()
        subjects = self.subjects.by_name.values()
        wait_until(
            lambda: feeds.refresh() or feeds.current_at(subjects) > since, what="the feed to be drained"
        )

    def count(self, counter, cache="product"):
        return self.rig.observer.fleet.counters().get(cache, {}).get(counter, 0)


@pytest.fixture
def shop(db, rig):
    db.run(
        "CREATE TABLE brands (id integer PRIMARY KEY, name text)",
        "CREATE TABLE products (id integer PRIMARY KEY, brand integer, price integer, views integer)",
        "INSERT INTO brands VALUES (1, 'Acme'), (2, 'Bolt')",
        "INSERT INTO products VALUES (1, 1, 10, 0), (2, 1, 20, 0), (3, 2, 30, 0)",
    )
    return Followed(rig, db)


def price_becomes(cache, id, price):
    wait_until(lambda: (found := cache.get(id)) and found["price"] == price, what=f"the price {price}")


def test_a_raw_update_reaches_a_local_copy_and_leaves_other_keys_alone(rig, db, shop):
    shop.define().start()
    cache = rig.reader().cache("product")
    hold_locally(cache, 1, 2, 3, 4)
    db.run("UPDATE products SET price = 11 WHERE id = 1", "UPDATE products SET views = 1")
    db.run("INSERT INTO products VALUES (4, 2, 40, 0)")
    price_becomes(cache, 1, 11)
    price_becomes(cache, 4, 40)
    shop.drain()
    assert [cache.lookup(id).source for id in (2, 3)] == ["local"] * 2

    db.run("UPDATE brands SET name = 'Apex' WHERE id = 1")
    wait_until(lambda: {row["name"] for row in cache.get_many([1, 2]).values()} == {"Apex"})
    assert cache.lookup(3).source == "local"


def test_a_kept_key_is_reloaded_in_place_without_a_read_or_a_beat(rig, db, shop):
    staff = shop.define(product=PRODUCT | {"keep": [1]}).start()
    rig.wait_warm("product", [1])
    staff.close()
    shop.start(beat=False)
    db.run("UPDATE products SET price = 11 WHERE id = 1")
    rig.wait_warm("product", [1], {"id": 1, "price": 11, "name": "Acme"})


@on_sqlite
def test_many_changed_keys_go_to_redis_a_page_at_a_time(rig, db, shop, monkeypatch):
    shop.define().start()
    sent, invalidate = [], Store.invalidate
    monkeypatch.setattr(
        Store, "invalidate", lambda store, change: sent.append(change) or invalidate(store, change)
    )
    db.run(f"INSERT INTO products VALUES {', '.join(f'({id}, 1, 1, 0)' for id in range(10, 11 + PAGE))}")
    shop.drain()
    assert [len(change.names) for change in sent] == [PAGE, 1]


def test_rows_are_tags_for_a_function(rig, db, shop):
    shop.define(follow={"tags": {"brands": "brand:{id}"}}).start()
    reader = rig.reader()

    @reader.cached(ttl="1d")
    def brand(id: int):
        warmer.context().depends_on(f"brand:{id}")
        with closing(db.connect()) as connection:
            return connection.execute(f"SELECT name FROM brands WHERE id = {id}").fetchone()[0]

    hold_locally(brand, 1, 2)
    db.run("UPDATE brands SET name = 'Apex' WHERE id = 1")
    wait_until(lambda: brand(1) == "Apex")
    assert brand.lookup(2).source == "local"
    db.run("DELETE FROM brands" if db.dialect == "sqlite" else "TRUNCATE brands")
    db.run("INSERT INTO brands VALUES (2, 'Core')")
    wait_until(lambda: brand(2) == "Core")


def test_a_column_that_no_tag_names_may_come_and_go_and_marks_only_its_table_s_tags(rig, db, shop):
    shop.define(follow={"tags": {"brands": "menu"}}, unfollowed=PRODUCT | {"follow": False}).start()
    reader = rig.reader()
    menu = reader.cached(ttl="1d", name="menu", tags=["menu"])(lambda: time.time())
    other = reader.cached(ttl="1d", name="other", tags=["other"])(lambda: 1)
    first, _ = menu(), other()
    db.run("ALTER TABLE brands DROP COLUMN name")
    wait_until(lambda: menu() != first)
    assert not other.lookup().stale and other.lookup().source != "origin"


@on_sqlite
def test_a_reader_warns_of_a_function_that_no_worker_follows(rig, shop, monkeypatch, caplog):
    monkeypatch.setattr(following, "BEHIND", 0.1)
    follows = {"origin": "db", "follow": {"tables": ["brands"]}}
    shop.define()
    function = rig.reader().cached(ttl="1d", name="unlisted", **follows)(lambda: 1)
    function()
    wait_until(lambda: "No worker follows unlisted" in caplog.text)


def test_a_first_start_is_no_gap_but_marks_what_was_stored_before_it(rig, db, shop):
    cache = shop.define(install=False).rig.reader().cache("product")
    hold_locally(cache, 1)
    db.run("UPDATE products SET price = 11 WHERE id = 1")
    shop.install()
    shop.start()
    price_becomes(cache, 1, 11)
    assert shop.gaps() == []


@on_sqlite
def test_a_start_after_the_triggers_were_removed_and_installed_again_is_a_gap(rig, db, shop):
    shop.define().start().close()
    with closing(open_feed(rig.schedule.origins["db"])) as feed:
        feed.remove()
    shop.install()
    shop.start()
    assert "began anew" in shop.gaps()[0]


def test_each_inserted_updated_or_deleted_row_counts_once(db, shop):
    shop.define().start()
    db.run("UPDATE products SET price = 11 WHERE id = 1")
    db.run("UPDATE products SET price = price + 1")
    db.run("INSERT INTO products VALUES (4, 2, 40, 0)")
    db.run("DELETE FROM products WHERE id = 2")
    shop.drain()
    assert shop.state().rows_total == 6


def test_changes_wait_for_the_next_worker_and_leave_no_gap(rig, db, shop):
    staff = shop.define().start()
    cache, gaps = rig.reader().cache("product"), shop.gaps()
    hold_locally(cache, 1, 2)
    staff.close()
    db.run("UPDATE products SET price = 11 WHERE id = 1")
    shop.start()
    price_becomes(cache, 1, 11)
    assert (cache.lookup(2).source, shop.gaps()) == ("local", gaps)


@on_sqlite
def test_a_worker_that_dies_just_after_joining_the_feed_leaves_its_gap_to_the_next(
    rig, db, shop, monkeypatch
):
    cache = shop.define(install=False).rig.reader().cache("product")
    hold_locally(cache, 1)
    db.run("UPDATE products SET price = 11 WHERE id = 1")
    shop.install()
    feeds = rig.observer.store.feeds
    with closing(Turn(rig.observer, shop.subjects, feeds.lead(shop.subjects.feed, "db"), print)) as turn:
        monkeypatch.setattr(turn, "_mark_all", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            turn.begin()
    shop.start()
    price_becomes(cache, 1, 11)


def test_two_versions_of_a_schedule_each_get_every_change(rig, db, shop):
    shop.define().start()
    cache = rig.reader().cache("product")
    hold_locally(cache, 1, 2)
    views = PRODUCT | {"sql": "SELECT id, views AS price FROM products WHERE id IN :keys"}
    newer = Followed(rig.version(), db).define(product=PRODUCT, views=views)
    newer.start()
    other = newer.rig.reader().cache("views")
    for number in range(11, 16):
        hold_locally(other, 1)
        db.run(f"UPDATE products SET price = {number}, views = {number} WHERE id = 1")
        price_becomes(cache, 1, number)
        price_becomes(other, 1, number)
    assert cache.lookup(2).source == "local"


def test_a_replaced_view_is_a_gap_for_the_caches_that_read_it(rig, db, shop):
    db.run("CREATE VIEW offers AS SELECT id, price FROM products")
    shop.define(product=PRODUCT, offer=PRODUCT | {"sql": "SELECT * FROM offers WHERE id IN :keys"}).start()
    reader = rig.reader()
    hold_locally(reader.cache("offer"), 1)
    hold_locally(reader.cache("product"), 1)
    db.run(
        "BEGIN",
        "DROP VIEW offers",
        "CREATE VIEW offers AS SELECT id, price * 2 AS price FROM products",
        "COMMIT",
    )
    price_becomes(reader.cache("offer"), 1, 20)
    assert shop.gaps()[0].endswith("(offer)")
    assert reader.cache("product").lookup(1).source == "local"


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    ("price", "source"),
    [
        ("taxed(price)", "products"),
        ('"Odd one"(price)', "products"),
        ("price", "offers"),
        ("price ### 0", "products"),
        ("(SELECT taxed_sum(n) FROM (VALUES (price)) v (n))", "products"),
    ],
    ids=["directly", "through a function", "through a view", "through an operator", "through an aggregate"],
)
def test_a_replaced_function_is_a_gap_for_the_caches_that_call_it(rig, db, shop, price, source):
    define = "CREATE OR REPLACE FUNCTION {} RETURNS integer IMMUTABLE LANGUAGE sql AS 'SELECT {}'".format
    db.run(
        define("taxed(integer)", "$1"),
        define('"Odd one"(integer)', "TAXED($1)"),
        define("plus(integer, integer)", "taxed($1) + taxed($2)"),
        "CREATE OPERATOR ### (function = plus, leftarg = integer, rightarg = integer)",
        "CREATE AGGREGATE taxed_sum (integer) (sfunc = plus, stype = integer, initcond = 0)",
        "CREATE VIEW offers AS SELECT id, taxed(price) AS price FROM products",
    )
    offer = PRODUCT | {
        "sql": f"SELECT id, {price} AS price FROM {source} WHERE id = :id",
        "follow": {"tables": []},
    }
    shop.define(product=PRODUCT, offer=offer).start()
    reader = rig.reader()
    hold_locally(reader.cache("offer"), 1)
    hold_locally(reader.cache("product"), 1)
    db.run(define("taxed(integer)", "$1 * 2"))
    price_becomes(reader.cache("offer"), 1, 20)
    wait_until(lambda: shop.gaps()[0].endswith("function or policy has changed (offer)"))
    assert reader.cache("product").lookup(1).source == "local"


@on_sqlite
def test_a_redis_that_is_set_back_is_a_gap(rig, db, shop):
    staff, admin = shop.define().start(), rig.redis.client()
    rig.reader().cache("product").get(1)
    snapshot = {key: admin.dump(key) for key in admin.scan_iter()}
    db.run("UPDATE products SET price = 11 WHERE id = 1")
    shop.drain()
    staff.close()
    admin.flushall()
    for key, dump in snapshot.items():
        if dump and b":lead:" not in key:
            admin.restore(key, 0, dump, replace=True)
    assert rig.stored("product", [1])[1]["price"] == 10
    shop.start()
    assert (rig.stored("product", [1]), shop.gaps()[0]) == ({}, "Redis has lost writes")


@on_sqlite
def test_after_a_flush_local_copies_are_marked_and_the_feed_goes_on(rig, db, shop):
    shop.define().start()
    cache = rig.reader().cache("product")
    hold_locally(cache, 1)
    rig.redis.admin.flushall()
    db.run("UPDATE products SET price = 11 WHERE id = 1")
    price_becomes(cache, 1, 11)
    shop.drain()
    assert any("lost" in reason for reason in shop.gaps())


@on_sqlite
def test_behind_a_stopped_feed_values_are_marked_stale_and_not_reloaded(rig, db, shop, monkeypatch):
    staff = shop.define(follow={"tags": {"brands": "brand:{id}"}}).start()
    reader = rig.reader()
    cache = reader.cache("product")
    page = reader.cached(ttl="1d", name="page")(lambda: cache.get(1))
    tagged = reader.cached(ttl="1d", name="tagged")(lambda: warmer.context().depends_on("brand:1"))
    unrelated = reader.cached(ttl="1d", name="unrelated")(lambda: warmer.context().depends_on("news:1"))
    reads = [lambda: cache.lookup(1), page.lookup, tagged.lookup, unrelated.lookup]
    assert [read().stale for read in reads] == [False] * 4

    staff.close()
    monkeypatch.setattr(following, "BEHIND", 0.2)
    wait_until(lambda: [read().stale for read in reads] == [True, True, True, False])
    assert "origin" not in {read().source for read in reads}
    before = reader.stats()["product"]["stale"]
    assert cache.get(1) and reader.stats()["product"]["stale"] == before + 1
    page.invalidate()
    assert page.lookup().stale
    monkeypatch.setattr(following, "BEHIND", 2.5)
    shop.start()
    wait_until(lambda: not any(read().stale for read in reads))


def test_without_triggers_the_feed_says_what_to_do_and_installing_them_mends_the_values(rig, db, shop):
    shop.define(install=False)
    rig.start()
    wait_until(lambda: "warmer follow install" in str(shop.state()))
    cache = rig.reader().cache("product")
    hold_locally(cache, 1)
    db.run("UPDATE products SET price = 11 WHERE id = 1")
    shop.install()
    price_becomes(cache, 1, 11)
    shop.drain()
    assert (shop.state().error, shop.state().faults) == ("", {})


@on_sqlite
def test_a_reload_counts_a_change_that_the_feed_never_announces(rig, db, shop):
    shop.define().start()
    bound = rig.bound("product")
    rig.reader().cache("product").get_many([1, 2])
    (changes,) = [
        n for (n,) in db.connection.execute("SELECT name FROM sqlite_master") if n.endswith("_changes")
    ]
    (last,) = db.connection.execute(f"SELECT coalesce(max(rowid), 0) FROM {changes}").fetchone()
    db.run("BEGIN", "UPDATE products SET price = 11 WHERE id = 1")
    db.run(
        f"DELETE FROM {changes} WHERE rowid > {last}", "UPDATE products SET price = 21 WHERE id = 2", "COMMIT"
    )
    list(reload(bound, {"1": 1, "2": 2}, time.time()))
    wait_until(lambda: shop.count("missed"))
    shop.drain()
    assert shop.count("missed") == 1


def test_after_random_transactions_no_reader_differs_from_the_database(db, rig):
    writer = Shop(db, seed=7)
    Followed(rig, db).define(**writer.schedule(keep="none")["caches"])
    shop, reader = Followed(rig, db), rig.reader()
    shop.start(workers=2)
    origins = rig.observer.origins(rig.schedule)

    def unordered(value):
        return sorted(value, key=repr) if isinstance(value, list) else value

    def differences():
        for name, cache in rig.schedule.caches.items():
            keys = keys_of(cache)
            found = reader.cache(name).get_many(keys)
            for key, value in zip(keys, origins.load(cache, keys, Call(0)), strict=True):
                if unordered(found.get(key, warmer.ABSENT)) != unordered(value):
                    yield name, key

    assert list(differences()) == []
    for _ in range(3):
        for _ in range(10):
            writer.write()
            reader.cache(name := writer.random.choice(list(writer.shapes))).get_many(
                keys_of(rig.schedule.caches[name])
            )
        writer.finish()
        shop.drain()
        drained_at = time.time()
        wait_until(lambda at=drained_at: time.time() > at + 0.5, what="`within` to pass")
        assert list(differences()) == []


@on_sqlite
@pytest.mark.parametrize("failing", ["lead", "invalidate"])
def test_a_gap_is_bridged_although_redis_fails_as_it_is_found(rig, db, shop, monkeypatch, failing):
    staff = shop.define(one=PRODUCT, two=PRODUCT).start()
    db.run("UPDATE products SET price = 21 WHERE id = 2")
    shop.drain()
    staff.close()
    for name in ("one", "two"):
        rig.reader().cache(name).get(1)
    rig.redis.admin.delete(*rig.redis.admin.keys("*@position:*"))
    store = rig.observer.store
    identity = wait_until(lambda: store.feeds.lead(shop.subjects.feed, "db"))

    def away(*_):
        raise RedisUnavailable("it is away")

    with closing(Turn(rig.observer, shop.subjects, identity, lambda caches: None)) as turn:
        if failing == "lead":
            monkeypatch.setattr(store.feeds, "lead", away)
        else:
            monkeypatch.setattr(store, "invalidate", lambda change: False)
        with pytest.raises(RedisUnavailable):
            turn.begin()
    monkeypatch.undo()
    store.feeds.lead(shop.subjects.feed, "db", leaving=True)
    shop.start()
    assert [rig.stored(name, [1]) for name in ("one", "two")] == [{}, {}]
