"""The Caches page with 200 caches, in a phone's width, and by keyboard alone."""

from types import SimpleNamespace

import pytest

from tests.monitor.browser import PROGRAM, Browser
from tests.monitor.rig import cache, need, write_schedule
from tests.support import Fleet, HttpOrigin, Process, RedisServer, free_port
from tests.support.fleet import WARMER, environment

LONG = "availability_by_warehouse_and_delivery_window_for_signed_in_user"
FAILING = [f"weather{number:02}" for number in range(15)]
ORDER = "[...document.querySelectorAll('#caches > details:not([hidden])')].map(row => row.dataset.name)"
FOCUS = "document.activeElement.closest('details')?.dataset.name"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    need(PROGRAM, "Chromium")
    folder, port = tmp_path_factory.mktemp("site"), free_port()
    with RedisServer() as redis, HttpOrigin() as api:
        weather = {"origin": "api", "key": {"id": "int"}, "http": "/{id}", "ttl": "4s", "keep": [1]}
        caches = {f"item{number:03}": cache(keys=()) for number in range(184)}
        caches |= {LONG: cache(["k" * 150])} | dict.fromkeys(FAILING, weather)
        breaker = {"failures": 2, "recovery": "1s", "probes": 1}
        origins = {"db": {"rate": "1000/s"}, "api": {"url": api.url, "rate": "1000/s", "breaker": breaker}}
        path = write_schedule(folder, redis, origins=origins, caches=caches)
        with (
            Process(
                [*WARMER, "flower", "-s", path, "--port", port], folder / "log", env=environment()
            ) as flower,
            Fleet(path) as fleet,
            Browser() as browser,
        ):
            flower.wait_for_log("flower is ready")
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}", api=api, fleet=fleet, browser=browser)
            assert browser.errors == []


@pytest.fixture
def browser(site):
    site.browser.resize(390)
    site.browser.open(site.url)
    site.browser.wait_for_text("#shown", "200 caches")
    return site.browser


def test_a_selection_survives_and_the_verdict_stays_live(site, browser):
    browser.wait_for_text("#verdict", "No problems")
    browser.evaluate("getSelection().selectAllChildren(document.querySelector('#cache-item003 b'))")
    (worker,) = site.fleet.workers
    worker.freeze()
    try:
        browser.wait_for_text("#problems", "No worker is alive")
        assert (browser.text("#verdict"), browser.text("#problems .w-since b")[:4]) == ("1 problem", "for ")
    finally:
        worker.thaw()
    assert browser.evaluate("getSelection().toString()") == "item003"


def test_the_filter_and_a_caches_details_work_by_keyboard_and_keep_their_focus(browser):
    browser.press("/", *"DB item")
    browser.wait_for_update()
    browser.press(*"18")
    assert browser.evaluate(ORDER) == ["item180", "item181", "item182", "item183"]
    assert browser.text("#shown") == "4 of 200 caches"
    browser.press("Tab", "Tab", "Enter")
    browser.wait_for_text("#cache-item181", "Explain a key")
    browser.wait_for_update()
    assert browser.evaluate(FOCUS) == "item181"
    browser.press("Tab", *"a/b", "Enter")
    browser.wait_for_text("#cache-item181 output", "none in Redis")
    assert browser.evaluate("document.activeElement.value") == "a/b"


def test_one_failing_origin_is_one_line_and_its_caches_come_first_once_nobody_is_in_the_list(site, browser):
    browser.wait_for_text("#verdict", "No problems")
    before = browser.evaluate(ORDER)
    browser.press("/", "Tab", "Tab")
    site.api.mode = "refuse"
    try:
        browser.wait_for_text("#problems", "and 9 more")
        assert browser.evaluate("document.querySelectorAll('#problems li').length") == 1
        assert browser.text("#problems").startswith("Origin api is failing")
        assert "since 20" in browser.text("#problems")
        assert (browser.evaluate(ORDER), browser.evaluate(FOCUS)) == (before, before[1])
        browser.press("/")
        browser.wait_for(f"{ORDER}[0] == 'weather00'")
        assert browser.evaluate(ORDER) == FAILING + before[:185]
        browser.evaluate("document.querySelector('#problems a').focus()")
        browser.press("Enter")
        browser.wait_for_text("#cache-weather00", "Explain a key")
        assert browser.evaluate(FOCUS) == "weather00"
    finally:
        site.api.mode = "ok"


@pytest.mark.parametrize("width", [390, 1024])
def test_nothing_overflows(browser, width):
    browser.resize(width)
    browser.evaluate(f"document.getElementById('cache-{LONG}').open = true")
    browser.wait_for_text(f"#cache-{LONG} .w-tops", "kkk")
    browser.evaluate(f"document.querySelector('#cache-{LONG} .w-tops button').click()")
    browser.wait_for_text(f"#cache-{LONG} output", "k" * 150)
    overflowing = f"""[...document.querySelectorAll('#snapshot *')].filter(each =>
        each.getBoundingClientRect().right > {width}
        || (each.scrollWidth > each.clientWidth + 1 && each.clientWidth
            && getComputedStyle(each).overflowX == 'visible')
    ).map(each => each.outerHTML.slice(0, 80))"""
    assert browser.evaluate(overflowing) == []
