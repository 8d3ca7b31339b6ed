import sqlite3
from contextlib import closing

WORKERS = 2


def test_workers_run_the_slow_query_and_every_page_process_gets_the_frame(example):
    dashboard = example("dashboard")
    dashboard.run("import_sales.py")
    dashboard.start_uvicorn(WORKERS)
    assert dashboard.http.get("/revenue/south").status_code == 202  # the app never runs a query itself

    with closing(sqlite3.connect(dashboard.folder / "warehouse.db")) as db:
        db.execute("BEGIN EXCLUSIVE")  # queries last until this ends
        dashboard.start("warmer", "up", "--no-flower", "--workers", 1).wait_for_log("worker is ready")
        assert dashboard.http.get("/revenue/south").status_code == 202
    for region in ("north", "south"):
        dashboard.until_each(WORKERS, f"/revenue/{region}", lambda reply: "Total: 7800<" in reply.text)

    dashboard.until_each_has_a_copy(WORKERS, "/revenue/north")
    dashboard.run("import_sales.py")
    dashboard.until_each(WORKERS, "/revenue/north", lambda reply: "Total: 15600<" in reply.text)
