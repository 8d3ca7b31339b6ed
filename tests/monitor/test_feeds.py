from unittest import mock

import pytest
from prometheus_client import generate_latest

import warmer
from tests.monitor.rig import cache, kinds, shown
from tests.monitor.shop import Shop
from tests.support import wait_until
from warmer.monitor import page, words
from warmer.monitor.metrics import SnapshotCollector


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def rig(make_rig, shop):
    return make_rig(origins=shop.origins, caches=shop.caches)


@pytest.fixture
def following(rig, shop):
    shop.install(rig.schedule)
    rig.run("resolve")
    rig.refresh_until(lambda seen: seen.feeds[0].lag is not None and seen.caches[0].fresh == 3)
    return rig


def test_a_healthy_feed_shows_its_lag_and_rows_and_a_past_gap_is_no_problem(following, shop):
    shop.run("UPDATE products SET price = 11 WHERE id = 1")
    (feed,) = following.refresh_until(lambda seen: seen.feeds[0].rows).feeds
    assert (feed.rows, feed.gaps_total) == (1, 0)
    shop.run("DELETE FROM warmer_changes")
    snapshot = following.refresh_until(lambda seen: seen.feeds[0].gaps and not seen.problems)
    (feed,) = snapshot.feeds
    assert (words.feed_label(feed, snapshot).text, feed.gaps_total) == ("following", 1)
    assert f"ago: {feed.gaps[0].reason}" in shown(snapshot)
    panel = page.overview(snapshot, following.schedule).partition('id="feeds"')[2]
    assert ">following<" in panel and "1 gap" in panel and feed.gaps[0].reason in panel
    metrics = generate_latest(SnapshotCollector(snapshot)).decode()
    assert 'warmer_feed_gaps_total{fleet="warmer",origin="shop"} 1.0' in metrics
    assert "emptied" in feed.gaps[0].reason and feed.gaps[0].reason not in metrics


def test_a_feed_that_no_worker_has_read_is_a_problem(rig):
    (problem,) = rig.look().problems
    assert (problem.kind, problem.subject) == ("feed_behind", "shop")
    assert problem.message.startswith("No worker reads the feed of shop")


def test_a_feed_that_its_worker_has_left_falls_behind(following):
    following.worker.close()
    (problem,) = following.look(after=12).problems
    assert problem.kind == "feed_behind"
    assert problem.message.endswith("behind, so its values count as stale: no worker reads it.")


def test_a_feed_that_is_not_installed_says_what_to_do(rig):
    rig.run("resolve")
    snapshot = rig.refresh_until(lambda seen: kinds(seen) == ["feed_broken"])
    assert "warmer follow install" in snapshot.problems[0].message


def test_a_table_that_lost_its_triggers_is_named_until_they_are_back(following, shop):
    for (name,) in shop.run(
        "SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'products'"
    ):
        shop.run(f'DROP TRIGGER "{name}"')
    wait_until(lambda: "feed_broken" in kinds(following.look()))
    assert "The feed of shop cannot follow products" in shown(following.look())
    shop.install(following.schedule)
    following.refresh_until(lambda seen: not seen.problems and seen.feeds[0].gaps_total > 0)


def test_missed_changes_are_counted_for_their_cache(following):
    following.tool.fleet.add("price", {"missed": 2})
    following.tool.fleet.beat()
    snapshot = following.look()
    assert "the feed of shop had not announced: price 2" in shown(snapshot)
    metrics = generate_latest(SnapshotCollector(snapshot)).decode()
    assert 'warmer_cache_missed_changes_total{cache="price",fleet="warmer"} 2.0' in metrics


@pytest.mark.parametrize("keys", [["a", "b", "c"], None])
def test_keys_that_were_just_marked_are_not_even_warming_until_they_have_waited(make_rig, keys):
    rig = make_rig(caches={"item": cache(ttl="1000d")})
    rig.warm()
    with warmer.Reader(rig.path) as reader:
        items = reader.cache("item")
        items.invalidate_many(keys, within="1s") if keys else items.clear(within="1s")
    snapshot = rig.look()
    assert (snapshot.caches[0].changed, words.verdict(snapshot).text) == (3, "No problems")
    assert words.verdict(rig.look(after=4)).text == "Warming item"
    assert kinds(rig.look(after=12)) == ["cold"]


def test_a_cache_that_is_marked_while_it_is_being_looked_at_is_not_cold(make_rig):
    rig = make_rig(caches={"item": cache(ttl="1000d")})
    rig.warm()
    survey = rig.observer._watches["item"].survey
    inspect = survey.inspect
    with warmer.Reader(rig.path) as reader:

        def marked_first(texts):
            reader.cache("item").clear(within="1s")
            return inspect(texts)

        with mock.patch.object(survey, "inspect", marked_first):
            assert kinds(rig.look()) == []
