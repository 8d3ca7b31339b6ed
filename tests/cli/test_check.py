from tests.cli.shop import shop as shop
from tests.support import free_port


def test_a_sound_schedule_passes_without_touching_a_server(shop):
    connections = shop.redis.admin.info("stats")["total_connections_received"]
    (shop.folder / "shop.db").unlink()
    assert shop.run("check") == (0, "schedules is valid: 4 caches, 2 origins, 0 events\n", "")
    assert shop.redis.admin.info("stats")["total_connections_received"] == connections


def test_every_fault_is_printed_with_its_place(shop):
    shop.edit("    ttl: 1h", "    tll: 1h")
    shop.edit("rate: 200/s", "rate: fast")
    status, out, err = shop.run("check")
    assert (status, out) == (2, "") and "shop.yaml:6: " in err and "shop.yaml:12: " in err


def test_every_import_that_fails_is_reported(shop):
    shop.module("1 / 0")
    shop.add(f"imports: [no_such_module, {shop.name}]")
    status, _, err = shop.run("check")
    assert status == 2 and "no_such_module" in err and "ZeroDivisionError" in err


def test_warnings_do_not_fail_the_check(shop):
    shop.edit("rate: 200/s", "rate: 1/min")
    shop.edit("keep: none", f"keep: {list(range(100))}")
    shop.add('events: {eve: {cron: "0 0 1 1 *", lead: 1m, warm: {word: kept}}}')
    status, _, err = shop.run("check")
    assert status == 0 and "'api' cannot keep its keys warm" in err and "'eve' does not fit" in err


def test_a_ttl_that_ends_between_a_caches_events_is_a_fault_with_its_remedy(shop):
    shop.edit("keep: none", "keep: [1], refresh: events")
    shop.add('events: {eve: {cron: "0 0 1 1 *", warm: {word: kept}}}')
    status, _, err = shop.run("check")
    assert status == 2 and "caches.word: a ttl of" in err and "or remove `refresh: events`" in err


def test_only_connect_counts_the_keys_of_a_query(shop):
    shop.add('events: {eve: {cron: "0 0 1 1 *", lead: 1m, warm: {total: always, product: kept}}}')
    assert "Whether eve will fit" in shop.run("check")[1]
    status, out, err = shop.run("check", "--connect")
    assert (status, err) == (0, "") and "Whether" not in out
    assert {"ok      Redis", "ok      broker", "ok      cache product"} <= set(out.splitlines())
    assert shop.api.count() == 0


def test_connect_names_each_part_that_fails_and_no_secret(shop):
    shop.edit("SELECT id, name FROM", "SELECT id, colour FROM")
    shop.add("  report: {python: 'no_such_module:report', ttl: 1h}")
    shop.add(f"broker: redis://:opensesame@127.0.0.1:{free_port()}")
    status, out, err = shop.run("check", "--connect")
    failed = [line.split(":")[0] for line in err.splitlines()]
    assert failed == ["FAILED  broker", "FAILED  cache product", "FAILED  cache report"]
    assert status == 1 and "colour" in err and "ok      Redis" in out and "opensesame" not in out + err
    assert out.endswith("not all of it works\n")


def test_an_event_that_names_a_function_that_runs_in_its_caller_is_warned_of(shop):
    shop.module(
        "import warmer\nreader = warmer.Reader('schedules')\n"
        "here = reader.cached(ttl='1h', name='here')(lambda id: id)\n"
        "there = reader.cached(ttl='1h', name='there', background=True)(lambda id: id)"
    )
    shop.add(f"imports: [{shop.name}]\nevents: {{eve: {{warm: {{here: [1], there: [1]}}}}}}")
    status, _, err = shop.run("check")
    assert status == 0 and "'here', which otherwise runs in its caller" in err and "'there'" not in err


def test_a_query_that_runs_a_key_at_a_time_is_named_with_its_remedy_until_that_is_accepted(shop):
    shop.edit("id IN :keys", "id IN :keys LIMIT 10")
    status, _, err = shop.run("check")
    assert status == 0 and "shop.yaml:8: cache 'product' runs a key at a time" in err
    assert "LIMIT" in err and "PARTITION BY" in err
    shop.edit("LIMIT 10", "LIMIT 10\n    batch: 1")
    assert shop.run("check")[::2] == (0, "")


def test_the_forecast_counts_a_call_for_each_key_of_such_a_query(shop):
    shop.edit('shop.db"}', 'shop.db", rate: 1/min}')
    shop.edit("{sql: SELECT id FROM products WHERE id BETWEEN 1 AND 3}", str(list(range(100))))
    assert "cannot keep its keys warm" not in shop.run("check")[2]
    shop.edit("id IN :keys", "id IN :keys LIMIT 10")
    assert "'db' cannot keep its keys warm" in shop.run("check")[2]


def test_a_batch_query_that_does_not_select_its_key_is_a_fault_without_connecting(shop):
    shop.edit("SELECT id, name FROM", "SELECT name FROM")
    status, _, err = shop.run("check")
    assert status == 2 and "shop.yaml:8: " in err and "must select id" in err


def test_connect_tries_the_query_of_an_event_and_plan_and_status_describe_it(shop):
    shop.add(
        "events: {new: {on_change: {origin: db, sql: SELECT max(n) FROM imports}, warm: {total: always}}}"
    )
    assert shop.run("check")[0] == 0
    status, _, err = shop.run("check", "--connect")
    assert status == 1 and "FAILED  event new: " in err and "no such table: imports" in err
    shop.sql("CREATE TABLE imports (n integer)")
    status, out, _ = shop.run("check", "--connect")
    assert status == 0 and "ok      event new" in out
    plan = shop.run("plan")[1]
    assert "on a change" in plan and "new asks db for a change every 30s" in plan
    assert "on change  not checked yet" in shop.run("status")[1]
