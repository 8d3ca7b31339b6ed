"""Loads inside loads that do not simply end in a stored value, and inputs that are hard to vouch for."""

import contextlib
import threading

import pytest

import warmer
from tests.reader.rig import PATIENCE, hold_locally, seen
from tests.reader.test_dependencies import Site
from tests.support import wait_until
from warmer.policy.dependencies import MOST_KEYS
from warmer.store.changes import Change
from warmer.store.shards import Shards
from warmer.testing import sandbox


class Missing(Exception):
    pass


def deafen(reader):
    """The news of other processes' changes stays on its way."""
    reader._runtime().apply = lambda change: None


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("answer_on", [Missing, ()])
def test_a_value_follows_what_a_nested_function_read_before_it_raised(
    sync_rig, origin, background, answer_on
):
    reader = sync_rig.reader(keep="none")
    item = reader.cache("item")

    @reader.cached(ttl="1h", background=background, answer_on=answer_on)
    def product():
        if (value := item.get(1)) == "v1":
            raise Missing
        return value

    @reader.cached(ttl="1h")
    def page():
        with contextlib.suppress(Missing):
            return product()
        return "not found"

    assert page() == "not found"
    origin.rows[1] = "v2"
    item.invalidate(1)
    assert page() == "v2"


def test_a_value_follows_what_its_function_read_when_it_called_itself(sync_rig, origin):
    reader = sync_rig.reader(keep="none")

    @reader.cached(ttl="1h", ignore=["again"])
    def page(again=False):
        return reader.cache("item").get(1) if again else page(again=True)

    page()
    origin.rows[1] = "v2"
    reader.cache("item").invalidate(1)
    assert page() == "v2"


@pytest.mark.parametrize("background", [False, True])
def test_a_book_is_not_stored_if_its_page_was_built_on_an_invalidated_local_copy(
    sync_rig, origin, background
):
    site, writer = Site(sync_rig, background), Site(sync_rig, background)
    hold_locally(site.item, 1)
    deafen(site.reader)
    origin.rows[1] = "v2"
    writer.item.invalidate(1)
    assert (site.book(1), writer.book(1)) == ("book of page of v1", "book of page of v2")


def test_a_page_is_not_stored_if_its_input_seemed_lost_and_had_been_invalidated(sync_rig, origin):
    site, writer = Site(sync_rig), Site(sync_rig)
    hold_locally(site.item, 1)
    deafen(site.reader)
    origin.rows[1] = "v2"
    writer.item.invalidate(1)
    site.item._open().local.recheck_all()
    with origin.paused():
        assert site.page(1) == "page of v1"
    assert writer.page(1) == "page of v2"


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("sandboxed", [False, True])
def test_functions_above_a_refresh_are_stored(sync_rig, background, sandboxed):
    if sandboxed:
        sync_rig.enter_context(sandbox())
    reader, calls = warmer.Reader(**sync_rig.settings()) if sandboxed else sync_rig.reader(), []
    rate = reader.cached(ttl="1h", name="rate", background=background)(lambda: len(calls))
    price = reader.cached(ttl="1h", name="price")(lambda: calls.append("price") or rate.refresh())
    page = reader.cached(ttl="1h", name="page")(lambda: calls.append("page") or price())
    assert [page(), page(), price()] == [2] * 3
    assert calls == ["page", "price"]


@pytest.mark.parametrize("terms", [{}, {"within": "10m"}])
def test_a_function_that_reads_its_own_former_value_does_not_outdate_itself(sync_rig, terms):
    reader, former = sync_rig.reader(), []

    @reader.cached(ttl="1h", local=False)
    def count(id: int):
        return 1 + (reader.cache(count.name).get(id) if former else 0)

    assert count(1) == 1
    former.append(True)
    if terms:
        count.invalidate(1, **terms)
    else:
        key = f"warmer:{{0}}:{count.name}:v:1"
        sync_rig.name = lambda id: key
        sync_rig.age(1, 3200)
    assert [seen(count, 1), seen(count, 1)] == [(2, "origin"), (2, "redis")]


def test_values_that_read_each_other_come_to_rest(sync_rig):
    reader, linked = sync_rig.reader(), []
    one = reader.cached(ttl="1h", name="one", local=False)(lambda: other() + 1 if linked else 0)
    other = reader.cached(ttl="1h", name="other", local=False)(lambda: one() + 1)
    assert other() == 1
    linked.append(True)
    assert one.refresh() == 2
    assert seen(one) == (2, "redis")


@pytest.mark.parametrize("background", [False, True])
def test_a_read_ends_although_its_value_s_dependencies_cannot_be_checked(sync_rig, origin, background):
    site = Site(sync_rig, background)
    site.page(1)
    runtime = site.reader._runtime()
    runtime.store.invalidations.replay = lambda: None  # as when only the input's shard is away
    origin.rows[1] = "v2"
    runtime.invalidate_soon(Change("tagged", "", ["brand:1"]))
    try:
        assert sync_rig.spawn(site.page, 1).result(PATIENCE / 2) == "page of v1"
    finally:
        del runtime.store.invalidations.replay
    assert site.built == [1, 1]


@pytest.mark.parametrize("processes", [1, 4])
def test_waiters_share_the_loads_of_a_page_whose_input_is_always_written(sync_rig, processes):
    sites = [Site(sync_rig, background=True) for _ in range(processes)]
    writer, gate, boarded = Site(sync_rig), threading.Event(), []

    def write(site):
        gate.wait(PATIENCE)
        writer.item.invalidate(1)
        site.item.invalidate(1)

    for site in sites:
        site.then = lambda site=site: write(site)
        loads = site.reader.cache("page")._open().loads
        loads._board = lambda *args, board=loads._board, **terms: boarded.append(board(*args, **terms))
    reads = [sync_rig.spawn(sites[number % processes].page, 1) for number in range(8)]
    wait_until(lambda: len(boarded) == 8 and any(site.built for site in sites))
    late = "warmer:{0}:page:late:1"
    wait_until(lambda: processes == 1 or sync_rig.server.admin.exists(late))
    gate.set()
    assert {read.result() for read in reads} == {"page of v1"}
    assert sum(len(site.built) for site in sites) <= 3


def test_a_flood_of_invalidations_elsewhere_does_not_turn_a_waiter_away(sync_rig, origin):
    reader = sync_rig.reader(keep="none")
    cache, other = reader.cache("item"), reader.cached(ttl="1h", name="other")(lambda id: id)
    entry = (cache.get(1), cache._open().reads.fetch(["1"])["1"])[1]
    for _ in range(2):
        reader.cache(other.name).invalidate_many(range(9000))
    assert not reader._runtime()._dependents.invalidated_since(0.0, entry)


def test_a_refresh_that_is_fenced_by_a_new_input_leaves_no_older_value(sync_rig):
    reader, version = sync_rig.reader(), ["v1"]

    @reader.cached(ttl="1h")
    def page():
        if version == ["v2"]:
            warmer.context().depends_on("new")
            reader.invalidate_tag("new")
        return version[0]

    page()
    version[0] = "v2"
    assert (page.refresh(), page()) == ("v2", "v2")


@pytest.mark.parametrize("tag", ["\0", "\1item", "\1item:1", "\1nothing", "\2", "\3", "", "a\0b", "~x", "é:"])
def test_a_tag_is_only_text(sync_rig, redis_server, tag):
    reader = sync_rig.reader(tags=["item:{id}"], keep="none", local=False)
    item = reader.cache("item")
    by_key = reader.cached(ttl="1h", name="by_key", tags=["{text}"], local=False)(lambda text: 1)
    by_call = reader.cached(ttl="1h", name="by_call", local=False)(
        lambda text: warmer.context().depends_on(text)
    )
    page = reader.cached(ttl="1h", name="page", local=False)(lambda: item.get(1))

    def loaded():
        found = by_key.lookup(tag), by_call.lookup(tag), item.lookup(1), page.lookup()
        return [each.source == "origin" for each in found]

    loaded()
    reader.invalidate_tag("\3" + tag, "another")
    assert loaded() == [False] * 4
    reader.invalidate_tag(tag)
    assert loaded() == [True, True, False, False]
    assert not redis_server.admin.keys("*nothing:guard")


def test_a_value_that_follows_a_whole_cache_gets_the_terms_of_a_write_during_its_load(sync_rig):
    reader = sync_rig.reader(batch=500, keep="none")
    item, written = reader.cache("item"), []

    @reader.cached(ttl="1h", local=False)
    def listing():
        count = len(item.get_many(range(MOST_KEYS + 1)))
        item.invalidate_many(written, within="10m")
        return count

    listing()
    written.append(3)
    listing.refresh()
    (entry,) = reader.cache(listing.name)._open().reads.fetch(["-"]).values()
    assert entry.outdated
    assert entry.margin == pytest.approx(600, abs=30)


def test_many_dependencies_are_committed_in_several_scripts(sync_rig, monkeypatch):
    reader, sizes, call = sync_rig.reader(), [], Shards.call

    def noting(self, script, *where, **arguments):
        sizes.extend([len(arguments["texts"])] if script == "commit" else [])
        return call(self, script, *where, **arguments)

    @reader.cached(ttl="1h", batch=500)
    def cards(ids: list[int]) -> dict[int, int]:
        warmer.context().depends_on(*map(str, range(100)))
        return dict.fromkeys(ids, 1)

    monkeypatch.setattr(Shards, "call", noting)
    cards(list(range(500)))
    assert sum(sizes) == 500
    assert max(sizes) * 100 < 2500


@pytest.mark.parametrize("within", ["10m", 0.001])
def test_a_read_that_joins_a_load_after_its_input_was_outdated_gets_no_fresh_old_value(
    sync_rig, proxy, within
):
    reader = sync_rig.reader(local=False, redis=proxy.url, top={"redis_timeout": "20s"})
    item = reader.cache("item")
    book = reader.cached(ttl="1h", name="book", local=False)(lambda id: item.get(id))
    assert item.get(1) == "v1"
    with proxy.hold_requests(b"book:good") as gate:
        sync_rig.spawn(book, 1)
        gate.wait()
        sync_rig.origin.rows[1] = "v2"
        assert item.invalidate(1, within=within)
        (flight,) = reader._runtime()._open["book"][0].cache.flights._table.values()
        later = sync_rig.spawn(book.lookup, 1)
        wait_until(lambda: flight.wakers, what="the later read to wait")
    found = later.result(20)
    assert found.value == "v2" or found.stale
