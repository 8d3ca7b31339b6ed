"""A real Prometheus scrapes a real beat and worker, and answers the dashboard's queries."""

import contextlib
import json
import math
import re
import shutil
from types import SimpleNamespace

import httpx
import pytest

import warmer
from tests.monitor.rig import at, cache, need, write_schedule
from tests.monitor.shop import Shop
from tests.support import Fleet, Process, RedisServer, free_port, wait_until
from tests.support.fleet import ROOT
from warmer.config import load_schedule

RULES = ROOT / "deploy" / "alerts.yml"
DASHBOARD = json.loads((ROOT / "deploy" / "grafana.json").read_text())
QUERIES = {
    f"{panel['title']} {target['refId']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", ())
}
CHOSEN = {"fleet": "shop", "cache": ".*", "origin": ".*", "__rate_interval": "1m"}


def filled(query):
    return re.sub(r"\$(\w+)", lambda found: CHOSEN[found[1]], query)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    need(shutil.which("prometheus"), "Prometheus")
    folder, (port, *scraped) = tmp_path_factory.mktemp("site"), (free_port() for _ in range(3))
    shop = Shop(folder)
    jobs = [
        {"job_name": "warmer", "static_configs": [{"targets": [f"127.0.0.1:{each}" for each in scraped]}]}
    ]
    every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    settings = folder / "prometheus.yml"
    settings.write_text(json.dumps({"global": every, "rule_files": [str(RULES)], "scrape_configs": jobs}))
    command = ["prometheus", f"--config.file={settings}", f"--web.listen-address=127.0.0.1:{port}"]
    with contextlib.ExitStack() as stack:
        stack.enter_context(Process([*command, f"--storage.tsdb.path={folder / 'data'}"], folder / "log"))
        path = write_schedule(
            folder,
            stack.enter_context(RedisServer()),
            namespace="shop",
            origins={"db": {}, **shop.origins},
            caches={"item": cache(["a", "b", "bad"]), **shop.caches},
            events={"sale": {"at": at(1800), "lead": "1h", "warm": {"price": "kept"}}},
        )
        shop.install(load_schedule(path))
        fleet = stack.enter_context(Fleet(path, beats=0, workers=0))
        fleet.add_worker("--metrics-port", scraped[0])
        fleet.add_beat("--metrics-port", scraped[1])
        reader = stack.enter_context(warmer.Reader(path))
        http = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1", trust_env=False))

        def ask(path, **parameters):
            return http.get(path, params=parameters).raise_for_status().json()["data"]

        def values(query):
            """The numbers that it gives, after a little more traffic."""
            shop.run("UPDATE products SET price = price + 1 WHERE id = 1")
            reader.cache("price").get_many([1, 2, 3])
            numbers = [float(each["value"][1]) for each in ask("/query", query=filled(query))["result"]]
            return [number for number in numbers if math.isfinite(number)]

        wait_until(lambda: values("sum(warmer_redis_up)") == [2], 60, ignore=httpx.HTTPError)
        yield SimpleNamespace(ask=ask, values=values)


@pytest.mark.parametrize("name", QUERIES)
def test_each_query_of_the_dashboard_returns_data(site, name):
    wait_until(lambda: site.values(QUERIES[name]), 30, name)


def test_each_variable_of_the_dashboard_has_its_choices(site):
    choices = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        choices[variable["name"]] = site.ask(f"/label/{label}/values", **{"match[]": filled(series)})
    assert choices == {"fleet": ["shop"], "cache": ["item", "price"], "origin": ["db", "shop"]}


def test_two_scraped_processes_count_nothing_twice(site):
    wait_until(lambda: site.values(QUERIES["Problems A"]) == site.values(QUERIES["Workers A"]) == [1])
    for query in QUERIES.values():
        assert len(re.findall(r"warmer_", query)) == len(re.findall(r"max( by \([^)]*\) )?\(", query)), query


def test_the_alert_rules_load_and_notice_a_real_problem(site):
    def rules():
        (group,) = site.ask("/rules")["groups"]
        return {rule["name"]: rule for rule in group["rules"]}

    (alert,) = wait_until(lambda: rules()["WarmerKeysFailing"]["alerts"], 30)
    assert (alert["labels"]["fleet"], alert["labels"]["name"]) == ("shop", "item")
    assert {name: rule["health"] for name, rule in rules().items()} == dict.fromkeys(
        re.findall(r"alert: (\w+)", RULES.read_text()), "ok"
    )
