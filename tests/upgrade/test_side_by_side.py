"""Apps of both releases hear each other's changes, and share leases, failures and breakers."""

import itertools
from dataclasses import dataclass

import pytest

from tests.support import wait_until
from tests.upgrade.deployment import Deployment

_ids = itertools.count(7_000_001)  # long enough to be told apart in Redis's commands

CHANGES = {
    "invalidate": "{key.owner}.invalidate({key.id})",
    "soft invalidate": "{key.handle}.invalidate({key.id}, soft=True)",
    "set": "{key.handle}.set({key.id}, 'changed')",
    "clear": "{key.owner}.clear()",
    "invalidate_tag": "reader.invalidate_tag('{key.name}:{key.id}')",
}


@dataclass
class Key:
    name: str
    owner: str  # the cache or the function
    handle: str
    id: int

    @property
    def read(self):
        return f"{self.owner}.lookup({self.id})"

    @property
    def path(self):
        return f"/{self.name}/{self.id}"


@pytest.fixture(scope="module")
def old_and_new(old, new):
    with Deployment() as deployment:
        yield deployment, deployment.app(old), deployment.app(new)


@pytest.fixture(params=["cache", "function"])
def key(request):
    if request.param == "cache":
        return Key("page", "cache('page')", "cache('page')", next(_ids))
    return Key("note", "note", "cache(note.name)", next(_ids))


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_by_one_release_reaches_the_local_cache_of_the_other(pair, key, change):
    deployment, changer, listener = pair
    assert listener.wait_for(key.read, source="local")["value"] == key.path
    if change != "set":
        deployment.api.answers[key.path] = "changed"

    assert changer(CHANGES[change].format(key=key)) is True

    listener.wait_for(key.read, value="changed", stale=False)
    assert deployment.api.count(key.path) == (1 if change == "set" else 2)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_by_one_release_fences_a_load_of_the_other(pair, key, change):
    deployment, changer, loader = pair
    with deployment.api.holding(key.path) as wait_for_call:
        loader.begin(key.read)
        wait_for_call()
        deployment.api.answers[key.path] = "changed"
        changed = changer(CHANGES[change].format(key=key))
    loader.finish()

    assert changed is True
    assert changer(key.read)["value"] == "changed"
    loader.wait_for(key.read, value="changed")


@pytest.mark.parametrize(
    "change",
    [
        "{key.owner}.invalidate({key.id}, within='1h')",
        "{key.owner}.clear(within='1h')",
        "{key.owner}.clear(soft=True)",
        "reader.invalidate_tag('{key.name}:{key.id}', within='1h')",
    ],
)
def test_the_first_release_takes_a_gentle_invalidation_for_a_plain_one(old_and_new, key, change):
    deployment, old, new = old_and_new
    assert old.wait_for(key.read, source="local")["value"] == key.path
    with deployment.api.holding(key.path) as wait_for_call:
        old(CHANGES["soft invalidate"].format(key=key))
        old.begin(key.read)
        wait_for_call()
        deployment.api.answers[key.path] = "changed"
        assert new(change.format(key=key)) is True
    old.finish()
    old.wait_for(key.read, value="changed", stale=False)
    new.wait_for(key.read, value="changed", stale=False)


def test_a_value_with_dependencies_is_a_miss_for_the_first_release_whose_own_stays_warm(old_and_new):
    _, old, new = old_and_new
    assert new("framed.lookup(1)")["source"] == "origin"
    assert old("framed.lookup(1)")["source"] == "origin"
    assert old("framed.lookup(2)")["source"] == "origin"
    assert new("framed.lookup(2)")["source"] == "redis"

    new("framed.lookup(3)")
    old("reader.invalidate_tag('note:3')")
    new.wait_for("framed.lookup(3)", source="origin")


def test_a_miss_in_both_releases_at_once_causes_one_load(pair, key):
    deployment, leader, waiter = pair
    with deployment.api.holding(key.path) as wait_for_call:
        leader.begin(key.read)
        wait_for_call()
        with deployment.redis.client().monitor() as monitor:
            waiter.begin(key.read)
            # A script names its sender. Asking for the lease takes up to three, so by the fourth it waits.
            commands = (each["command"] for each in monitor.listen() if each["client_type"] != "lua")
            about_key = (each for each in commands if str(key.id) in each and f":{waiter.pid}:" in each)
            list(itertools.islice(about_key, 4))

    loaded = {"value": key.path, "source": "origin", "found": True, "stale": False}
    assert [leader.finish(), waiter.finish()] == [loaded, loaded]
    assert deployment.api.count(key.path) == 1


def test_a_value_softly_invalidated_by_one_release_covers_an_outage_in_the_other(deployment, releases):
    changer, reader = map(deployment.app, releases)
    reads = {"cache('page').lookup(1)": "/page/1", "note.lookup(1)": "/note/1"}
    assert [changer(read)["value"] for read in reads] == list(reads.values())
    assert changer("cache('page').invalidate(1, soft=True) and cache(note.name).invalidate(1, soft=True)")

    deployment.api.mode = "500"

    for read, value in reads.items():
        assert {"value": value, "stale": True}.items() <= reader(read).items()


def test_a_key_that_failed_in_one_release_loads_in_the_other_once_the_origin_is_back(deployment, releases):
    first, second = map(deployment.app, releases)
    assert second("cache('quote').get(2)") == "/quote/2"  # started, so that it meets the failure's record
    deployment.vendor.mode = "refuse"

    assert first("cache('quote').lookup(3)") == {"unavailable": "error"}
    assert second("cache('quote').lookup(3)") == {"unavailable": "error"}

    deployment.vendor.mode = "ok"
    assert second.wait_for("cache('quote').lookup(3)", source="origin")["value"] == "/quote/3"


def test_failures_and_an_open_breaker_of_one_release_are_understood_by_the_other(deployment, releases):
    one, other = releases
    first, second = map(deployment.app, releases)
    assert first("cache('quote').get(2)") == "/quote/2"
    deployment.vendor.mode = "refuse"
    deployment.fleet(beat=one, worker=one)  # fails to load the kept key
    deployment.wait_for_status(one, lambda status: status["caches"]["quote"]["failing"], "a failing kept key")
    wait_until(lambda: first(f"cache('quote').lookup({next(_ids)})") == {"unavailable": "breaker"})

    assert {"value": "/quote/2", "source": "redis"}.items() <= second("cache('quote').lookup(2)").items()
    assert second("cache('quote').lookup(3)") == {"unavailable": "breaker"}
    assert second("cache('page').get(1)") == "/page/1"
    status = deployment.status(other)
    assert status["origins"]["vendor"]["breaker"] == "open"
    assert status["caches"]["quote"]["failing"] == 1
    assert ("origin_failing", "vendor") in {(each["kind"], each["subject"]) for each in status["problems"]}
