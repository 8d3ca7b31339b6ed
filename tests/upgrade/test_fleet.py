"""Beat and workers of one release carry on from the index of the other."""

import shutil
from collections import Counter

from tests.support import wait_until
from tests.upgrade.deployment import PROJECT

DECLARED = ["/banner/1", "/banner/2", "/feature/1", "/top/eu", "/top/us"]


def loads(api):
    """Calls by path, less the two that recur by themselves."""
    return Counter(call.path for call in api.calls if call.path not in ("/pulse", "/featured"))


def wait_for_loads(api, expected):
    wait_until(lambda: loads(api) >= expected, what=f"the loads {dict(expected)}")


def wait_for_refreshes(api, count):
    """`pulse` is due more than once a second, so its loads show that beat and a worker go round."""
    target = api.count("/pulse") + count
    wait_until(lambda: api.count("/pulse") >= target, what="routine refreshes")


def is_warm(status):
    kept = {"banner": 2, "feature": 1, "top-sellers": 2, "page": 1, "price": 2}
    caches, sale = status["caches"], status["events"]["sale"]
    return (sale["phase"], sale["keys"], sale["ready"]) == ("ready", 2, 2) and all(
        caches[name]["kept"] == caches[name]["fresh"] == count for name, count in kept.items()
    )


def test_a_new_fleet_takes_over_the_kept_keys_and_reloads_only_what_changes(deployment, old, new):
    api = deployment.api
    old_app, new_app = deployment.app(old), deployment.app(new)
    fleet = deployment.fleet(beat=old, worker=old)
    assert old_app("reader.trigger('sale')") is True
    assert old_app("[cache('page').get(1) for _ in range(5)]") == ["/page/1"] * 5
    old_app("reader.close()")  # reports the reads, which make the key hot
    deployment.wait_for_status(old, is_warm, "the old fleet to warm every key")
    deployment.stop(fleet)
    expected = loads(api)
    assert {*DECLARED, "/page/1", "/price/1/present", "/price/1/staged"} <= set(expected)
    assert is_warm(deployment.status(new))

    deployment.fleet(beat=new, worker=new)
    wait_for_refreshes(api, 2)
    assert is_warm(deployment.status(new))
    assert loads(api) == expected

    api.answers["/featured"] = [1, 2]
    for owner in ("cache('banner')", "cache('page')", "cache('price')"):  # declared, hot, and an event's
        assert new_app(f"{owner}.invalidate(1)") is True
    assert old_app("top_sellers.invalidate('eu')") is True
    expected.update(["/feature/2", "/banner/1", "/page/1", "/price/1/present", "/price/1/staged", "/top/eu"])
    wait_for_loads(api, expected)
    wait_for_refreshes(api, 1)
    assert loads(api) == expected


def test_a_new_fleet_keeps_an_old_pause_and_a_new_app_switches_at_an_old_cutover(deployment, old, new):
    api = deployment.api
    app = deployment.app(new)
    fleet = deployment.fleet(beat=old, worker=old)
    wait_for_loads(api, Counter(DECLARED))
    assert app("reader.trigger('flash-sale')") is True
    wait_for_loads(api, Counter(["/price/3/present", "/price/3/staged"]))
    deployment.cli(old, "pause", "banner")
    deployment.stop(fleet)
    assert app("cache('banner').invalidate(1) and cache('feature').invalidate(1)") is True

    deployment.fleet(beat=new, worker=new)
    wait_for_loads(api, Counter({"/feature/1": 2}))
    wait_for_refreshes(api, 2)
    assert api.count("/banner/1") == 1
    deployment.cli(new, "resume", "banner")
    wait_for_loads(api, Counter({"/banner/1": 2}))

    assert not app.wait_for("cache('price').lookup(3)", value="/price/3/staged")["stale"]
    assert (api.count("/price/3/present"), api.count("/price/3/staged")) == (1, 1)


def test_the_beat_of_one_release_drives_the_worker_of_the_other(deployment, releases):
    beat, worker = releases
    api = deployment.api
    app = deployment.app(beat)
    deployment.fleet(beat=beat, worker=worker)
    assert app("reader.trigger('sale')") is True
    wait_for_loads(api, Counter([*DECLARED, "/price/1/staged", "/price/2/staged"]))
    wait_for_refreshes(api, 2)

    api.answers["/banner/1"] = "changed"
    assert app("cache('banner').invalidate(1)") is True
    wait_for_loads(api, Counter({"/banner/1": 2}))

    assert app("cache('banner').get(1)") == "changed"
    assert api.count("/banner/1") == 2


def test_a_new_worker_takes_back_a_sale_that_an_old_fleet_staged_and_still_has(
    deployment, old, new, tmp_path
):
    project = shutil.copytree(PROJECT, tmp_path / "project")
    schedule = project / "schedules" / "shop.yaml"
    schedule.write_text(schedule.read_text().replace("\n  sale:\n", "\n  clearance:\n"))
    deployment.fleet(beat=old, worker=old)
    assert deployment.app(old)("reader.trigger('sale')") is True
    deployment.wait_for_status(old, lambda status: status["events"]["sale"]["ready"] == 2, "staged prices")
    assert "Staged" in deployment.cli(old, "explain", "price", "1")

    deployment.fleet(worker=new, cwd=project)

    wait_until(lambda: "Staged" not in deployment.cli(old, "explain", "price", "1"))
    wait_for_refreshes(deployment.api, 4)
    assert "Staged" not in deployment.cli(old, "explain", "price", "1")


def test_a_new_fleet_reloads_a_kept_key_whose_tag_an_old_app_invalidates(deployment, old, new):
    app = deployment.app(old)
    assert app("[cache('page').get(1) for _ in range(5)]") == ["/page/1"] * 5
    app("reader.close()")  # reports the reads, which make the key hot
    deployment.fleet(beat=new, worker=new)
    deployment.wait_for_status(new, lambda status: status["caches"]["page"]["kept"], "a hot key")

    assert deployment.app(old)("reader.invalidate_tag('page:1')") is True

    wait_for_loads(deployment.api, Counter({"/page/1": 2}))
