"""The part of `warmer check --connect` that is about following."""

from contextlib import closing

from tests.cli.shop import shop as shop
from warmer.config import load_schedule
from warmer.follow.plan import make_plan
from warmer.origins import Origins
from warmer.origins.feeds import open_feed


def follow(shop):
    shop.edit('shop.db"}', 'shop.db", follow: {tags: {products: "item:{id}"}}}')


def install(shop):
    schedule = load_schedule(shop.path)
    origin = schedule.origins["db"]
    with closing(Origins(schedule)) as origins, closing(open_feed(origin)) as feed:
        feed.install(make_plan(schedule, origin, origins).needs)


def test_check_shows_the_mappings_and_fails_until_the_triggers_are_installed(shop):
    follow(shop)
    assert shop.run("check")[0] == 0
    status, _, err = shop.run("check", "--connect")
    assert status == 1 and "FAILED  following db: " in err and "warmer follow install" in err
    install(shop)
    status, out, err = shop.run("check", "--connect")
    assert status == 0 and "warning: origin 'db': " in err
    assert (
        "        cache product follows db:\n"
        "          products (id) -> key (id), directly\n"
        "        cache total follows db:\n"
        "          products -> the cache's one value\n"
        "        follow.tags follows db:\n"
        "          products (id) -> the tag item:{id}\n"
        "ok      following db\n"
    ) in out


def test_check_fails_on_a_cache_that_would_be_marked_whole_unawares(shop):
    follow(shop)
    shop.add(
        "  rest: {origin: db, key: {id: int}, sql: SELECT max(id) FROM products WHERE id < :id, ttl: 1h}"
    )
    install(shop)
    status, _, err = shop.run("check", "--connect")
    assert status == 1 and "FAILED  cache rest: the whole cache is marked by" in err


def test_check_goes_on_when_a_followed_database_cannot_be_reached(shop):
    follow(shop)
    (shop.folder / "shop.db").unlink()
    status, out, err = shop.run("check", "--connect")
    assert status == 1 and "FAILED  following db: " in err and out.endswith("not all of it works\n")
