"""What the commands, the page and the metrics say of an event `from` a table."""

import contextlib
import json
import time

import pytest
from prometheus_client import generate_latest

from tests.cli.shop import shop as shop
from tests.support import wait_until
from tests.warming.rig import Staff
from warmer.config import load_schedule
from warmer.monitor import page
from warmer.monitor.metrics import SnapshotCollector
from warmer.monitor.observer import Observer

EVENT = """
events:
  sales:
    from: {origin: db, sql: "SELECT id, starts_at, ends_at FROM sales", every: 0.1s}
    lead: 10m
    warm:
      product: {sql: "SELECT product_id FROM sale_items WHERE sale_id = :event_id"}
"""


@pytest.fixture
def sales(shop):
    shop.add(EVENT)
    shop.sql("CREATE TABLE sales (id, starts_at, ends_at)")
    shop.sql("CREATE TABLE sale_items (sale_id, product_id)")
    return shop


def add(shop, sale, begins, ends, keys=()):
    now = int(time.time())
    shop.sql(f"INSERT INTO sales VALUES ({sale!r}, {now + begins}, {now + ends})")
    for key in keys:
        shop.sql(f"INSERT INTO sale_items VALUES ({sale!r}, {key})")


def planned(shop, *options):
    found = json.loads(shop.run("plan", "--json", *options)[1])
    return {each["name"]: each["keys"]["product"]["count"] for each in found["events"]}


def test_plan_runs_the_query_and_counts_the_keys_of_each_row(sales):
    assert "No row of sales is running or to come." in sales.run("plan")[1]
    add(sales, 1, -9000, -8000, [1])
    add(sales, 2, 3 * 86400, 4 * 86400, [1])
    assert planned(sales) == {"sales[2]": 1}
    add(sales, 3, 3600, 7200, [1, 2, 4])
    add(sales, 4, 3600, 1800)
    assert planned(sales) == {"sales[3]": 3}
    assert planned(sales, "--until", "7d") == {"sales[3]": 3, "sales[2]": 1}
    assert "cannot run sales[4]: ends_at is before starts_at" in " ".join(sales.run("plan")[1].split())
    offline = sales.run("plan", "--offline")[1]
    assert "from a table" in offline and "The rows of sales are not known, because" in offline


def test_check_tries_the_query_and_the_key_queries(sales):
    status, out, _ = sales.run("check")
    assert status == 0 and "Whether sales will fit depends on keys that are not counted" in out
    assert "ok      event sales" in sales.run("check", "--connect")[1]
    sales.edit("id, starts_at, ends_at FROM", "id, starts_at AS begins FROM")
    status, _, err = sales.run("check", "--connect")
    assert status == 1 and "FAILED  event sales: the query selects id, begins; it needs" in err
    sales.edit("starts_at AS begins", "starts_at")
    sales.edit("sale_id = ", "sale = ")
    status, _, err = sales.run("check", "--connect")
    assert status == 1 and "no such column: sale" in err


def test_a_table_past_the_limit_is_refused_with_a_remedy(sales):
    numbers = "WITH n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)"
    sales.sql(f"INSERT INTO sales {numbers} SELECT i, '2020-01-01', '2020-01-02' FROM n")
    status, _, err = sales.run("check", "--connect")
    assert status == 1 and "more than 10,000 rows" in err and "WHERE ends_at > :as_of" in err
    sales.edit("ends_at FROM sales", "ends_at FROM sales WHERE ends_at > :as_of")
    assert sales.run("check", "--connect")[0] == 0


def test_warm_refuses_the_event(sales):
    status, _, err = sales.run("warm", "--event", "sales")
    assert status and "takes no triggers" in err


def test_each_row_has_its_own_state_and_no_series_of_its_own(sales):
    add(sales, 1, -60, 3600, [1, 2])
    add(sales, "<b>[red]", 300, 3600, [4])
    add(sales, 3, 7200, 9000, [3])
    add(sales, 4, 3600, 1800)
    schedule = load_schedule(sales.path)
    expected = {
        "sales": ("from table", 0),
        "sales[1]": ("running", 2),
        "sales[<b>%5Bred%5D]": ("ready", 1),
        "sales[3]": ("scheduled", 0),
    }
    with contextlib.closing(Staff(schedule)), Observer(schedule) as observer:
        wait_until(lambda: {e.name: (e.phase, e.ready) for e in observer.snapshot().events} == expected)
        snapshot, shown = observer.snapshot(), sales.run("status")[1]
    assert all(name in shown for name in expected) and "3 rows running or to come" in shown
    assert "Cannot run sales[4]: ends_at is before starts_at" in shown
    html = page.overview(snapshot, schedule)
    assert "sales[&lt;b&gt;%5Bred%5D]" in html and "sales[<b>" not in html
    metrics = generate_latest(SnapshotCollector(snapshot)).decode()
    assert "sales[" not in metrics and f'event="sales",fleet="{sales.name}",phase="ready"}} 1.0' in metrics
    assert "Running already: sales[1]." in sales.run("plan")[1]
    assert list(planned(sales, "--offline")) == ["sales[<b>%5Bred%5D]", "sales[3]"]
