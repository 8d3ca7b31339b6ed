"""Workers reload the kept values that were built on something that has changed."""

import time

import pytest

import warmer
from tests.support import wait_until
from tests.warming.rig import moment, sleep_until


@pytest.fixture
def shop(rig, origin):
    """Defines the cache "item", and the cache "page", whose values contain it."""

    def define(item=None, page=None, **more):
        built = []

        def load(id):
            warmer.context().depends_on(f"brand:{id}")
            built.append(value := f"page of {reader.cache('item').get(id)}")
            return value

        pages = {"key": {"id": "int"}, "python": load, "ttl": "1h", "keep": [1, 2]}
        rig.define(item=origin.cache(**item or {}), page=pages | (page or {}), **more)
        reader = rig.reader()
        return built

    return define


@pytest.mark.parametrize("terms", [{}, {"within": "10m"}, {"soft": True}])
def test_a_kept_page_is_reloaded_without_a_read(rig, origin, shop, terms):
    built = shop()
    rig.start()
    rig.wait_warm("page", [1, 2])
    reader, origin.answer = rig.reader(), lambda id: "new"
    reader.cache("item").invalidate(1, **terms)
    rig.wait_warm("page", [1], "page of new")
    assert built.count("page of value 2") == 1

    reader.invalidate_tag("brand:2", **terms)
    wait_until(lambda: built.count("page of value 2") == 2)
    reader.cache("item").clear(**terms)
    rig.wait_warm("page", [2], "page of new")


def test_a_page_that_a_reader_loaded_is_followed_from_when_it_is_kept(rig, origin, shop):
    shop()
    reader = rig.reader()
    reader.cache("page").get_many([1, 2])
    origin.answer = lambda id: "new"
    reader.cache("item").invalidate(1)
    rig.start()
    rig.wait_warm("page", [1], "page of new")
    reader.cache("item").invalidate(2)
    rig.wait_warm("page", [2], "page of new")


def test_a_kept_key_that_is_written_during_its_load_is_stored_and_loaded_once_more(rig, origin):
    rig.define(item=origin.cache(keep=[1]))
    origin.gate.clear()
    rig.start()
    origin.wait_for_calls(1)
    origin.answer = lambda id: "new"
    rig.reader().cache("item").invalidate(1, within="10m")
    origin.gate.set()
    rig.wait_warm("item", [1], "new")
    assert len(origin.calls) == 2


def test_a_slow_load_of_a_key_that_is_always_written_rests_between_its_runs(rig, origin):
    rig.define(item=origin.cache(keep=[1]))
    origin.delay = 0.3
    rig.start()
    rig.wait_warm("item", [1])
    cache = rig.reader().cache("item")
    wait_until(lambda: cache.invalidate(1, within="10m") and len(origin.calls) == 3)
    first, second, third = origin.times(1)
    assert min(second - first, third - second) > 1.0


def test_an_event_builds_no_page_from_an_input_that_it_has_yet_to_reload(rig, origin, shop):
    built = shop(events={"import": {"warm": {"page": "kept", "item": [1]}}})
    rig.start()
    rig.wait_warm("page", [1, 2])
    origin.answer = lambda id: "new"
    rig.observer.fleet.pause("cache:item", time.time() + 60)
    del built[:]
    rig.reader().trigger("import")
    rig.wait_warm("page", [1, 2], "page of new")
    assert set(built) == {"page of new"}


@pytest.mark.parametrize("staged", [True, False])
def test_a_page_changes_at_its_input_s_cutover(rig, origin, shop, staged):
    at, start = moment(3.5)
    origin.answer = lambda id: "sale" if warmer.context().as_of.timestamp() >= start - 0.001 else "usual"
    cutover = {"keys": [1], "cutover": True}
    warm = {"item": cutover, "page": cutover} if staged else {"item": cutover}
    shop(events={"sale": {"at": at, "lead": "2.5s", "hold": "1h", "warm": warm}})
    page = rig.reader().cache("page")
    assert page.get(1) == "page of usual"
    rig.start()
    rig.wait_warm("item", [1], "sale", at=start + 1)
    if staged:
        rig.wait_warm("page", [1], "page of sale", at=start + 1)
    assert page.get(1) == "page of usual" or time.time() > start
    sleep_until(start)
    found = page.lookup(1)
    assert found.value == "page of sale"
    assert found.source != "origin" or not staged


def test_a_page_whose_input_stays_outdated_is_reloaded_ever_more_rarely(rig, origin, shop):
    built = shop(page={"keep": [1]})
    rig.start()
    rig.wait_warm("page", [1])
    origin.gate.clear()
    began = time.time()
    rig.reader().cache("item").invalidate(1, within="10m")
    sleep_until(began + 2)
    early = len(built)
    sleep_until(began + 4)
    origin.gate.set()
    assert len(built) - early <= 4
    wait_until(lambda: rig.stored("page", [1]))


@pytest.mark.parametrize("begun", [True, False])
def test_a_page_follows_the_withdrawal_of_its_input_s_cutover(rig, origin, begun):
    at, start = moment(2.5 if begun else 100)
    on = [True]
    origin.answer = lambda id: (
        "sale" if on and warmer.context().as_of.timestamp() >= start - 0.001 else "usual"
    )
    cutover = {"keys": [1], "cutover": True}

    def version(**warm):
        events = {name: {"at": at, "lead": 1000, "hold": 600, "warm": keys} for name, keys in warm.items()}
        return rig.version(item=origin.cache(), page=origin.cache(python=page), events=events)

    def page(id):
        return f"page of {reader.cache('item').get(id)}"

    others = {} if begun else {"banner": {"page": cutover}}
    old = version(sale={"item": cutover}, **others)
    reader, staff = old.reader(), old.start()
    old.wait_warm("item", [1], "sale", at=start + 1)
    if begun:
        sleep_until(start + 0.01)
        assert reader.cache("page").get(1) == "page of sale"
    else:
        old.wait_warm("page", [1], "page of sale", at=start + 1)
    staff.close()
    on.clear()
    (new := version(**others)).start()
    wait_until(lambda: "sale" not in str(new.stored("page", [1], None if begun else start + 1)))


def test_between_events_a_page_whose_dependency_was_evicted_is_reloaded_once_it_is_due(rig, origin, shop):
    built = shop(page={"keep": [1], "refresh": "events"}, events={"import": {"warm": {"page": "kept"}}})
    rig.start()
    rig.wait_warm("page", [1])
    rig.redis.admin.delete("warmer:{0}:@tag:brand:1")
    rig.redis.admin.zadd("warmer:{0}:page:due", {"1": time.time()})
    wait_until(lambda: len(built) == 2)
