"""A real Flower, beat and worker, seen through Chromium and plain HTTP."""

import json
import re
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
ITEM, BROKEN = "#cache-item", "#cache-broken"
PERSONAL = "ann@example.com"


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
            Fleet(path) as fleet,
            httpx.Client(base_url=url, auth=("me", "sesame"), trust_env=False, timeout=30) as http,
        ):
            flower.wait_for_log("flower is ready")
            yield SimpleNamespace(url=url, http=http, path=path, redis=redis, flower=flower, fleet=fleet)


@pytest.fixture(scope="module")
def browser(site):
    need(PROGRAM, "Chromium")
    with Browser() as browser:
        (printed,) = re.findall(r"flower is ready at (\S+)", site.flower.log())
        browser.open(printed.replace("//", "//me:sesame@"))
        browser.evaluate("window.neverReloaded = true")
        yield browser
        assert browser.errors == []


def expand(browser, row):
    browser.evaluate(f"document.querySelector({json.dumps(row)}).open = true")
    browser.wait_for_text(row, "Explain a key")


def test_the_printed_address_and_the_bare_one_lead_to_the_caches_page(site, browser):
    assert browser.evaluate("document.title").startswith("Caches")
    for address in (site.url, site.url.removesuffix("ops")):
        assert 'id="caches"' in site.http.get(address, follow_redirects=True).text
    assert 'href="/ops/caches"' in site.http.get("/tasks").text


def test_the_page_needs_the_login_and_metrics_do_not(site):
    assert site.http.post("/caches/explain/item", json={"key": "a"}, auth=None).status_code == 401
    for path in ("/", "/caches", "/caches/content", "/caches/details/item"):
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
    browser.wait_for_text(f"{ITEM} [data-field=hits]", "75.0%")
    assert browser.evaluate("window.neverReloaded")


def test_a_cache_opens_to_its_hour_its_report_its_top_keys_and_its_tasks(site, browser):
    expand(browser, ITEM)
    with warmer.Reader(site.path) as reader:
        for _ in range(41):
            reader.cache("item").get(PERSONAL)
    browser.wait_for_text(f"{ITEM} .w-tops [data-name=reads] li", f"{PERSONAL}\n41")
    assert int(browser.text(f"{ITEM} .w-hour [data-name=reads] b")) >= 41
    browser.wait_for_text(f"{ITEM} .w-hour [data-name=times] b", "ms")
    assert browser.evaluate(f"document.querySelector('{ITEM} .w-hour path').getBBox().height") == 100
    wait_until(lambda: re.search(r"Reloads\n[1-9]", browser.text(f"{ITEM} [data-name=report]")), 30)
    browser.evaluate(f"document.querySelector('{ITEM} .w-tops button').click()")
    browser.wait_for_text(f"{ITEM} output", f"item {PERSONAL}")
    with warmer.Reader(site.path) as reader:
        reader.cache("item").invalidate("b")
    browser.wait_for_text(f"{ITEM} .w-tasks", "success\nloaded 1")
    link = browser.evaluate(f"document.querySelector('{ITEM} .w-tasks a').pathname")
    assert site.http.get(link.removeprefix("/ops")).status_code == 200


def test_a_typed_key_is_explained_and_reaches_no_address_log_or_metric(site, browser):
    expand(browser, ITEM)
    browser.evaluate(f"document.querySelector('{ITEM} input').focus()")
    browser.press(*"bob@")
    browser.wait_for(f"document.querySelector('{ITEM} .w-hour').remove() ?? true")
    browser.wait_for_text(f"{ITEM} .w-hour", "Reads")  # so the details were updated in mid-word
    browser.press(*"example.com", "Enter")
    browser.wait_for_text(f"{ITEM} output", "item bob@example.com\nValue\nnone in Redis")
    for body in ({"key": "bob@example.com\ud800"}, {"key": "bob@example.com%", "listed": True}):
        assert site.http.post("/caches/explain/item", content=json.dumps(body)).status_code == 200
    assert site.http.post("/caches/explain/item", content="bob@example.com").status_code == 400
    assert site.http.post("/caches/explain/nothing", json={"key": "bob@example.com"}).status_code == 404
    places = [*browser.requests, browser.evaluate("location.href"), site.flower.log(), site.fleet.logs()]
    assert [each for each in (*places, site.http.get("/metrics").text) if "example.com" in each] == []


def test_a_task_whose_loads_all_fail_is_a_failure_with_its_cause(site):
    def tasks(state):
        return site.http.get("/api/tasks", params={"state": state, "taskname": "refresh:broken"}).json()

    failed = next(iter(wait_until(lambda: tasks("FAILURE")).values()))
    assert "ValueError: no such item" in failed["exception"]
    assert [each for each in tasks("SUCCESS").values() if "error" in each["result"]] == []
    assert "TaskFailed" not in site.fleet.logs()  # Celery would log each one


def test_a_workers_page_offers_only_the_pool_controls_that_work(site):
    def controls(name):
        buttons = re.findall(r'id="worker-(pool-\w+|shutdown)"', site.http.get(f"/worker/{name}").text)
        return sorted(buttons)

    def pools():
        workers = site.http.get("/api/workers?refresh=1").json()
        return {w["stats"]["pool"]["implementation"]: name for name, w in workers.items() if "stats" in w}

    forking = site.fleet.add_worker("--pool", "prefork", "-c", "1")
    try:
        names = wait_until(lambda: len(found := pools()) == 2 and found)
        prefork, threads = (controls(names[pool]) for pool in sorted(names))
    finally:
        forking.stop()
    assert (threads, prefork) == (["shutdown"], ["pool-grow", "pool-shrink", "shutdown"])


def test_a_password_in_other_letters_is_asked_for_again(site):
    for path in ("/caches", "/workers"):
        reply = site.http.get(path, auth=("me", "芝麻开门"))
        assert (reply.status_code, "www-authenticate" in reply.headers) == (401, True)


def test_markup_in_keys_and_errors_stays_text(site, browser):
    expand(browser, BROKEN)
    for place in ("#problems", f"{BROKEN} .w-error", "#origins [data-name=flaky]"):
        browser.wait_for_text(place, f"no such item: {MARKUP}")
    browser.wait_for_text(f"{BROKEN} .w-tasks", "failure\nValueError: no such item: ***")
    browser.wait_for_text(f"{BROKEN} .w-tops [data-name=failures]", "<img")
    browser.evaluate(f"document.querySelector('{BROKEN} .w-tops [data-name=failures] button').click()")
    browser.wait_for_text(f"{BROKEN} output", f"no such item: {MARKUP}")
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
        reader.cache("item").invalidate("c")
    tasks = wait_until(lambda: "'loaded'" in (reply := site.http.get("/api/tasks")).text and reply.json())
    workers = wait_until(lambda: site.http.get("/api/workers?refresh=1").json())
    paths = [
        "/caches",
        "/caches/details/item",
        "/metrics",
        "/broker",
        "/workers",
        "/api/tasks",
        "/api/workers",
    ]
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
    assert browser.text("#verdict") == "Out of date"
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
