"""A real Flower, beat and worker, seen through Chromium and plain HTTP."""

from types import SimpleNamespace

import httpx
import pytest

import warmer
from tests.monitor import loaders
from tests.monitor.browser import PROGRAM, Browser
from tests.monitor.rig import at, cache, need, write_schedule
from tests.support import Fleet, Process, RedisServer, free_port, wait_until
from tests.support.fleet import WARMER, environment
from warmer.worker import create_app
from warmer.worker.flower import MAX_TASKS

PASSWORD, TOKEN = "redis-hunter2", "origin-hunter2"
MARKUP = "bad</p><img src=x onerror='window.injected=1'><script>window.injected=1</script>{{ 6*7 }}&amp;"
ITEM = "#caches [data-name=item]"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Under a URL prefix, as behind a proxy, so that every link is shown to follow it."""
    folder, port = tmp_path_factory.mktemp("site"), free_port()
    with RedisServer(password=PASSWORD) as redis, RedisServer(password=PASSWORD) as broker:
        api = {"url": f"http://127.0.0.1:{free_port()}", "headers": {"Authorization": f"Bearer {TOKEN}"}}
        path = write_schedule(
            folder,
            redis,
            broker=broker.url,
            origins={"db": {"rate": "100/s"}, "api": api, "flaky": {"rate": "10/s"}},
            caches={"item": cache(), "broken": cache([MARKUP], origin="flaky")},
            events={"sale": {"at": at(1800), "lead": "1h", "warm": {"item": "kept"}}},
        )
        settings = environment(WARMER_FLOWER_LOGIN="me:sesame", FLOWER_URL_PREFIX="ops")
        url = f"http://127.0.0.1:{port}/ops"
        with (
            Process([*WARMER, "flower", "-s", path, "--port", port], folder / "log", env=settings) as flower,
            Fleet(path),
            httpx.Client(base_url=url, auth=("me", "sesame"), trust_env=False, timeout=30) as http,
        ):
            flower.wait_for_log("flower is ready")
            yield SimpleNamespace(url=url, http=http, path=path, redis=redis, flower=flower)


@pytest.fixture(scope="module")
def browser(site):
    need(PROGRAM, "Chromium")
    with Browser() as browser:
        browser.open(site.url.replace("//", "//me:sesame@") + "/tasks")
        browser.evaluate("[...document.querySelectorAll('nav a')].find(a => a.text == 'Caches').click()")
        browser.wait_for("document.title.startsWith('Caches') && document.readyState == 'complete'")
        browser.evaluate("window.neverReloaded = true")
        yield browser
        assert browser.errors == []


def test_the_page_needs_the_login_and_metrics_do_not(site):
    for path in ("/caches", "/caches/content"):
        assert site.http.get(path, auth=None).status_code == 401
        assert site.http.get(path, auth=("me", "wrong")).status_code == 401
        assert site.http.get(path).status_code == 200
    failing = 'warmer_problem{fleet="warmer",kind="origin_failing",name="flaky"} 1.0'
    metrics = wait_until(lambda: failing in (text := site.http.get("/metrics", auth=None).text) and text)
    assert "flower_events_total" in metrics
    assert "no such item" not in metrics


def test_the_page_shows_caches_origins_and_events_and_updates_itself(site, browser):
    browser.wait_for_text(f"{ITEM} [data-field=fresh]", "3")
    browser.wait_for_text("#events [data-name=sale]", "3 of 3 keys ready")
    assert browser.text("nav .active") == "Caches"
    assert browser.text("[data-field=countdown]").startswith("Starts in ")
    assert "of 100/s" in browser.text("#origins [data-name=db]")
    with warmer.Reader(site.path) as reader:
        reader.cache("item").get_many(["a", "b", "c", "new"])
    browser.wait_for_text(f"{ITEM} [data-field=tiers]", "redis 75.0% · origin 25.0%")
    assert browser.evaluate("window.neverReloaded")


def test_markup_in_keys_and_errors_stays_text(site, browser):
    for place in ("#problems", "#caches [data-name=broken]", "#origins [data-name=flaky]"):
        browser.wait_for_text(place, f"no such item: {MARKUP}")
    assert browser.evaluate("document.querySelectorAll('#snapshot img, #snapshot script').length") == 0
    assert browser.evaluate("window.injected") is None
    assert "<img src=x" not in site.http.get("/caches").text


def test_the_page_asks_for_nothing_outside_flower(site, browser):
    browser.wait_for("performance.getEntriesByType('resource').some(r => r.name.endsWith('/content'))")
    asked = [url.replace("me:sesame@", "") for url in browser.requests if not url.startswith("data:")]
    assert f"{site.url}/caches/content" in asked
    assert [url for url in asked if not url.startswith(site.url + "/")] == []


def test_flower_shows_no_cached_value_and_no_secret(site):
    with warmer.Reader(site.path) as reader:
        assert reader.cache("item").get("a") == loaders.VALUE
    tasks = wait_until(lambda: "'loaded'" in (reply := site.http.get("/api/tasks")).text and reply.json())
    workers = wait_until(lambda: site.http.get("/api/workers?refresh=1").json())
    paths = ["/caches", "/metrics", "/broker", "/workers", "/api/tasks", "/api/workers"]
    paths += [f"/worker/{name}" for name in workers] + [f"/task/{name}" for name in list(tasks)[:5]]
    for path in paths:
        reply = site.http.get(path)
        assert reply.status_code == 200, path
        assert [each for each in (loaders.VALUE, PASSWORD, TOKEN, "sesame") if each in reply.text] == [], path


def test_the_page_says_when_redis_is_unreachable_and_recovers(site, browser):
    site.redis.kill()
    try:
        browser.wait_for_text("#problems", "Redis is unreachable")
        assert browser.text("#caches") == ""
        assert PASSWORD not in browser.text("body")
        assert 'warmer_redis_up{fleet="warmer"} 0.0' in site.http.get("/metrics").text
    finally:
        site.redis.start()
    browser.wait_for_text(f"{ITEM} [data-field=fresh]", "3")
    assert browser.evaluate("window.neverReloaded")


def test_the_page_says_when_flower_is_unreachable(browser):
    browser.call("Network.setBlockedURLs", urls=["*/content"])
    browser.wait_for_text("#outdated", "out of date")
    browser.call("Network.setBlockedURLs", urls=[])
    browser.wait_for("document.getElementById('outdated').textContent == ''")


def test_flower_forgets_old_tasks_so_that_its_memory_levels_off(site):
    app = create_app(site.path)
    with app.connection() as connection:
        events = app.events.Dispatcher(connection, buffer_group={"task"}, buffer_limit=500)
        for number in range(MAX_TASKS + 500):
            events.send("task-received", uuid=f"task-{number}", name="refresh")
        events.flush()
    wait_until(lambda: site.http.get(f"/api/task/info/task-{number}").status_code == 200, 60)
    assert site.http.get("/api/task/info/task-0").status_code == 404
