"""A value follows the tags that its loader names, and the cached values that its loader reads."""

import asyncio
import threading

import pytest

import warmer
from tests.reader.rig import PATIENCE, Rig, comes_to, cut_off, hold_locally, seen
from tests.support import Cluster, wait_until
from warmer.policy.dependencies import MOST_KEYS
from warmer.testing import sandbox


class Site:
    """One process of an app whose pages contain the cache "item"."""

    def __init__(self, rig, background=False, **options):
        self.reader = rig.reader(tags=["group:{id}"], keep="none", **options)
        self.item = self.reader.cache("item")
        self.built, self.then = [], lambda: None

        def page(id: int):
            value = f"page of {self.item.get(id)}"
            warmer.context().depends_on(f"brand:{id}")
            self.built.append(id)
            self.then()
            return value

        def book(id: int):
            return f"book of {self.page(id)}"

        self.page = self.reader.cached(ttl="1h", name="page", background=background)(page)
        self.book = self.reader.cached(ttl="1h", name="book", background=background)(book)

    def hold(self):
        """Holds the next page after it has read its inputs."""
        reached, over = threading.Event(), threading.Event()

        def wait():
            self.then = lambda: None
            reached.set()
            over.wait(PATIENCE)

        self.then = wait
        return reached, over


WAYS = {
    "key": lambda site, **terms: site.item.invalidate(1, **terms),
    "clear": lambda site, **terms: site.item.clear(**terms),
    "the input's tag": lambda site, **terms: site.reader.invalidate_tag("group:1", **terms),
    "both tags": lambda site, **terms: site.reader.invalidate_tag("brand:1", "group:1", **terms),
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


@every_way
@pytest.mark.parametrize("background", [False, True])
def test_a_page_and_what_contains_it_follow_its_input_in_every_process(sync_rig, origin, way, background):
    here, there = Site(sync_rig, background), Site(sync_rig, background)
    hold_locally(here.item, 1)
    hold_locally(here.book, 1)
    hold_locally(there.book, 1)
    origin.rows[1] = "v2"
    way(here)
    assert here.book(1) == "book of page of v2"
    wait_until(lambda: there.book(1) == "book of page of v2")
    assert (here.built + there.built, origin.loads(1)) == ([1, 1], 2)


def test_on_a_cluster_dependencies_cross_shards(cluster):
    with Rig(cluster, namespace="depends") as rig:
        site, ids = Site(rig), range(20)
        assert {site.book(id) for id in ids} == {"book of page of v1"}
        rig.origin.rows = dict.fromkeys(ids, "v2")
        site.item.invalidate_many(ids[:10])
        assert [Site(rig).book(id)[-2:] for id in (0, 9, 10)] == ["v2", "v2", "v1"]
        site.item.clear(soft=True)
        fresh = Site(rig)
        assert {fresh.book(id) for id in ids} == {"book of page of v2"}


def test_a_set_and_a_named_tag_reach_only_their_own_pages(sync_rig):
    site = Site(sync_rig)
    hold_locally(site.page, 1, 2, 3)
    site.item.set(1, "set")
    site.reader.invalidate_tag("brand:2")
    assert [site.page(id) for id in (1, 2, 3)] == ["page of set", "page of v1", "page of v1"]
    assert site.built == [1, 2, 3, 1, 2]


@every_way
def test_a_page_whose_input_is_invalidated_while_it_loads_is_not_stored(sync_rig, origin, way):
    site, writer = Site(sync_rig), Site(sync_rig)
    reached, over = site.hold()
    loading = sync_rig.spawn(site.page, 1)
    assert reached.wait(PATIENCE)
    origin.rows[1] = "v2"
    way(writer)
    over.set()
    assert loading.result() == "page of v1"
    assert seen(writer.page, 1) == ("page of v2", "origin")


def test_a_tag_that_is_invalidated_before_the_loader_names_it_still_fences(sync_rig, origin):
    site, writer = Site(sync_rig), Site(sync_rig)
    with origin.paused() as pause:
        loading = sync_rig.spawn(site.page, 1)
        pause.wait()
        writer.reader.invalidate_tag("brand:1")
    loading.result()
    assert writer.page.lookup(1).source == "origin"


def test_a_page_built_on_a_local_copy_whose_invalidation_is_still_on_its_way_is_not_stored(sync_rig, origin):
    site, writer = Site(sync_rig), Site(sync_rig)
    hold_locally(site.item, 1)
    site.reader._runtime().apply = lambda change: None
    origin.rows[1] = "v2"
    writer.item.invalidate(1)
    assert (site.page(1), writer.page(1)) == ("page of v1", "page of v2")


@every_way
def test_with_within_a_page_is_served_stale_and_a_load_in_progress_is_stored(sync_rig, origin, way):
    site, writer = Site(sync_rig, background=True), Site(sync_rig, background=True)
    site.page(1)
    site.page.invalidate(1)
    reached, over = site.hold()
    loading = sync_rig.spawn(seen, site.page, 1)
    assert reached.wait(PATIENCE)
    origin.rows[1] = "v2"
    with origin.paused():
        way(writer, within="10m")
        over.set()
        assert loading.result() == ("page of v1", "origin", "stale")
        assert seen(writer.page, 1) == ("page of v1", "redis", "stale")
    wait_until(lambda: seen(writer.page, 1)[::2] == ("page of v2",))


def test_a_page_follows_a_reload_that_finds_its_input_changed(sync_rig, origin):
    site = Site(sync_rig)
    hold_locally(site.page, 1)
    origin.rows[1] = "v2"
    sync_rig.age(1, 3200)
    comes_to(Site(sync_rig).item, 1, "v2")
    wait_until(lambda: site.page(1) == "page of v2")


@pytest.mark.parametrize("lost", ["*@tag:\x01item:1", "*item:guard", "*@tag:brand:1"])
def test_the_eviction_of_a_dependency_is_a_miss(sync_rig, redis_server, lost):
    Site(sync_rig).page(1)
    assert Site(sync_rig).page.lookup(1).source == "redis"
    assert redis_server.admin.delete(*redis_server.admin.keys(lost))
    assert Site(sync_rig).page.lookup(1).source == "origin"


def test_the_eviction_of_the_log_during_a_load_fences_it(sync_rig, redis_server):
    site, writer = Site(sync_rig), Site(sync_rig)
    reached, over = site.hold()
    loading = sync_rig.spawn(site.page, 1)
    assert reached.wait(PATIENCE)
    writer.item.invalidate(1)
    assert redis_server.admin.delete("warmer:{0}:@invalidated")
    over.set()
    loading.result()
    assert writer.page.lookup(1).source == "origin"


def test_a_slow_load_outlasts_the_log(sync_rig, redis_server):
    site, admin = Site(sync_rig), redis_server.admin
    reached, over = site.hold()
    loading = sync_rig.spawn(site.page, 1)
    assert reached.wait(PATIENCE)
    seconds, _ = admin.time()
    (lease,) = site.reader._runtime().store.leases._held
    wait_until(lambda: min(lease.inputs.snapshot().values()) > seconds + 1)
    admin.zadd("warmer:{0}:@invalidated", {"\0": -(seconds + 1)})
    over.set()
    loading.result()
    assert Site(sync_rig).page.lookup(1).source == "redis"


def test_without_redis_a_local_page_follows_its_input(sync_rig, origin, proxy):
    site = Site(sync_rig, redis=proxy.setting)
    hold_locally(site.page, 1)
    with cut_off(proxy):
        for version in ("v2", "v3"):
            origin.rows[1] = version
            assert site.item.invalidate(1) is False
            assert site.page(1) == f"page of {version}"
    wait_until(lambda: Site(sync_rig).page(1) == "page of v3")


@pytest.mark.parametrize(("count", "whole"), [(MOST_KEYS, False), (MOST_KEYS + 1, True)])
def test_past_the_limit_a_value_follows_the_whole_cache(sync_rig, count, whole):
    reader = sync_rig.reader(batch=500, keep="none")
    item = reader.cache("item")
    listing = reader.cached(ttl="1h", name="listing")(lambda: len(item.get_many(range(count))))
    hold_locally(item, 0)
    listing()
    item.invalidate(10_000)
    assert (listing.lookup().source == "origin") is whole
    item.invalidate(3)
    assert listing.lookup().source == "origin"
    assert listing.lookup().source != "origin"


def test_past_the_limit_of_tags_a_value_follows_every_tag(sync_rig):
    reader = sync_rig.reader()
    report = reader.cached(ttl="1h", name="report")(
        lambda: warmer.context().depends_on(*map(str, range(5000)))
    )
    report()
    assert report.lookup().source != "origin"
    reader.invalidate_tag("17")
    assert report.lookup().source == "origin"


def test_a_batch_can_name_a_tag_for_each_value(sync_rig):
    reader, asked = sync_rig.reader(), []

    @reader.cached(ttl="1h", batch=100)
    def products(ids: list[int], lang: str) -> dict[int, str]:
        asked.append(ids)
        warmer.context().depends_on("settings")
        for id in ids:
            warmer.context().depends_on(f"brand:{id % 2}", key=id)
        return dict.fromkeys(ids, lang)

    for tag in ("unrelated", "brand:1", "settings"):
        reader.invalidate_tag(tag)
        products([1, 2, 3], "en")
    assert asked == [[1, 2, 3], [1, 3], [1, 2, 3]]


def test_a_large_page_and_an_async_one_follow_too(sync_rig, redis_server, origin):
    async def run():
        async with warmer.AsyncReader(**sync_rig.settings()) as reader:
            item = reader.cache("item")

            @reader.cached(ttl="1h", local=False)
            async def page() -> str:
                return await item.get(1) + str(range(50_000)).join(map(str, range(20_000)))

            await item.get(1)
            found = [(await page())[:2], (await page.lookup()).source]
            origin.rows[1] = "v2"
            await item.invalidate(1)
            return [*found, (await page())[:2]]

    assert asyncio.run(run()) == ["v1", "redis", "v2"]


def test_a_page_ends_with_an_input_that_set_its_own_expiry(sync_rig):
    reader = sync_rig.reader()
    token = reader.cached(ttl="1h", name="token")(lambda: warmer.context().expires_in(30))
    page = reader.cached(ttl="1h", name="page")(lambda: token())
    page()
    (entry,) = reader.cache("page")._open().reads.fetch(["-"]).values()
    assert entry.hard
    assert entry.expires_at - entry.loaded_at == pytest.approx(30, abs=5)


def test_a_value_without_dependencies_is_stored_in_the_first_format(sync_rig, redis_server):
    Site(sync_rig).page(1)
    versions = [redis_server.client().get(f"warmer:{{0}}:{name}:v:1")[0] for name in ("item", "page")]
    assert versions == [1, 2]


@every_way
def test_the_sandbox_follows_dependencies_and_terms(sync_rig, origin, way):
    with sandbox() as box:
        reader = warmer.Reader(**sync_rig.settings(tags=["group:{id}"]))
        site = Site(type("Same", (), {"reader": lambda self, **_: reader})())
        assert site.book(1) == "book of page of v1"
        origin.rows[1] = "v2"
        way(site)
        assert site.book(1) == "book of page of v2"
        way(site, within="1m", soft=True)
        with box.outage():
            assert seen(site.book, 1)[::2] == ("book of page of v2", "stale")
        origin.rows[1] = "v3"
        box.advance("2m")
        assert seen(site.book, 1) == ("book of page of v3", "origin")
