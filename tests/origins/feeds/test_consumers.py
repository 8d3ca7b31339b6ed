"""Several consumers of one feed, and the bound on what waits for them."""

import random
import threading

import pytest

from tests.origins.feeds.rig import NEEDS, need


@pytest.fixture
def impatient(monkeypatch):
    def start():
        monkeypatch.setattr("warmer.origins.feeds.consumers.SILENCE", 0)
        monkeypatch.setattr("warmer.origins.feeds.feed.SIGN_OF_LIFE_EVERY", 0)

    return start


def test_each_consumer_gets_every_change_once_however_their_polls_interleave(shop, follower):
    other = shop.follow(NEEDS, "two")
    shop.run("DELETE FROM items WHERE id = 1")
    polled = other.poll()
    shop.run("DELETE FROM items WHERE id = 2")
    assert follower.drain().values("id") == {1: 1, 2: 1}
    other.feed.ack(polled)
    assert other.drain().values("id") == {2: 1}
    assert not follower.drain() and not other.drain()


def test_two_processes_of_one_consumer_may_overlap(shop, follower):
    twin = shop.follow(NEEDS)
    shop.run("DELETE FROM items WHERE id = 1")
    slow = twin.poll()
    assert follower.drain().ids == {1}
    shop.run("DELETE FROM items WHERE id = 2")
    assert follower.drain().ids == {2}
    shop.run("DELETE FROM items WHERE id = 3")
    twin.feed.ack(slow)
    assert twin.poll().position == 3
    assert twin.drain().ids == {3} and not follower.drain()


def test_a_consumer_that_comes_back_has_missed_nothing_of_what_it_covered(shop, follower, impatient):
    impatient()
    assert follower.joined.continuous == set()
    shop.run("DELETE FROM items WHERE id = 1")
    back = shop.follow(NEEDS, covers=["item", "new"])
    assert (back.joined.continuous, back.drain().ids) == ({"item"}, {1})


def test_a_new_consumer_inherits_what_one_with_its_covers_has_yet_to_process(shop, follower):
    busy = shop.follow(NEEDS, "busy", ["other"])
    shop.run("DELETE FROM items WHERE id = 1")
    busy.drain()
    heir = shop.follow(NEEDS, "heir", ["item", "new"])
    assert (heir.joined.continuous, heir.drain().ids) == ({"item"}, {1})
    assert follower.drain().ids == {1}


def test_a_new_consumer_inherits_a_gap_too(shop):
    everything = {"items": need("id", None)}
    shop.follow(everything)
    shop.run("ALTER TABLE items ADD colour text")
    assert "colour" in shop.follow(everything, "heir").drain().gap.reason


@pytest.mark.parametrize("joins_again", [False, True])
def test_a_silent_consumer_is_dropped_and_gets_a_gap(shop, follower, impatient, joins_again):
    silent = shop.follow(NEEDS, "silent", ["its own"])
    impatient()
    follower.drain()
    assert shop.follow(NEEDS, "heir", ["its own"]).joined.continuous == set()
    if joins_again:
        silent = shop.follow(NEEDS, "silent", ["its own"])
        assert silent.joined.continuous == set()
    assert "too far behind" in silent.poll().gaps[0].reason
    shop.run("DELETE FROM items WHERE id = 1")
    news = silent.drain()
    assert news.gap.table is None and news.changes and not silent.drain()


def _write_singly(shop, times):
    for _ in range(times):
        shop.run("UPDATE items SET price = price + 1 WHERE id = 1")


def _held(shop, table="changes"):
    return shop.run(f"SELECT count(*) FROM {'warmer_feed.' if shop.prefix else 'warmer_'}{table}")[0][0]


def test_the_change_table_is_bounded_when_nobody_reads_and_each_consumer_gets_one_gap(shop):
    followers = [shop.follow(NEEDS, name, bound=100) for name in ("one", "two")]
    _write_singly(shop, 300)
    assert _held(shop) <= 110
    for follower in followers:
        assert "was full" in follower.drain().gap.reason
    shop.run("DELETE FROM items WHERE id = 2")
    assert [follower.drain().ids for follower in followers] == [{2}, {2}]


def test_a_consumer_that_keeps_up_never_meets_the_bound_and_one_that_does_not_gets_a_gap(shop):
    quick, slow = (shop.follow(NEEDS, name, bound=100) for name in ("quick", "slow"))
    for _ in range(10):
        _write_singly(shop, 30)
        assert quick.drain().values("id") == {1: 60}
    if shop.prefix:
        assert _held(shop) == _held(shop, "backlog") == 0
    assert slow.drain().gap.table is None


def test_a_full_table_is_discarded_rather_than_read(pg):
    follower = pg.follow(NEEDS, bound=6000)
    pg.run("DO $$ BEGIN FOR i IN 1..6100 LOOP UPDATE items SET price = i WHERE id = 1; END LOOP; END $$")
    news = follower.drain()
    assert "was full" in news.gap.reason and not news.changes and _held(pg) == 0


def test_large_entries_count_against_the_bound_by_their_size(pg):
    follower = pg.follow(NEEDS, bound=100)
    for first in range(4, 10_000, 1000):
        pg.fill(first, first + 999)
    assert _held(pg) < 5 and "was full" in follower.drain().gap.reason


def test_concurrent_writers_and_consumers_lose_nothing(pg):
    followers = [pg.follow(NEEDS, name) for name in ("one", "two", "three")]
    written, read, done = [], [[] for _ in followers], threading.Event()

    def write(connection, first):
        chance = random.Random(first)
        for item in range(first, first + 300):
            with connection.transaction(force_rollback=(undone := chance.random() < 0.1)):
                connection.execute("INSERT INTO items (id) VALUES (%s)", [item])
                connection.execute("SELECT pg_sleep(%s)", [0.02 * (chance.random() < 0.05)])
            written.extend([] if undone else [item])

    def follow(follower, ids):
        while not done.is_set():
            follower.feed.ack(batch := follower.poll())
            ids += [row["id"] for change in batch.changes for row in change.rows] + batch.gaps

    writers = [threading.Thread(target=write, args=(pg.connect(), first)) for first in (1000, 2000, 3000)]
    readers = [threading.Thread(target=follow, args=pair) for pair in zip(followers, read, strict=True)]
    for thread in writers + readers:
        thread.start()
    for thread in writers:
        thread.join()
    done.set()
    for thread, follower, ids in zip(readers, followers, read, strict=True):
        thread.join()
        assert sorted([*ids, *follower.drain().values("id").elements()]) == sorted(written)
