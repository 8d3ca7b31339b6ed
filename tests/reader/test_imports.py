import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import warmer
from tests.support import HttpOrigin
from tests.support.fleet import environment

HEAVY = {
    *("celery", "kombu", "flower", "tornado", "sqlalchemy", "croniter", "httpx", "httpcore"),
    *("typer", "click", "rich", "pydantic", "prometheus_client", "django", "sqlglot"),
}

SCHEDULE = """
redis: {redis}
timezone: Asia/Shanghai
origins:
  db: {{url: "sqlite:///{folder}/shop.db"}}
  api: {{url: "{api}"}}
caches:
  product:
    origin: db
    key: {{id: int}}
    sql: SELECT id FROM products WHERE id IN :keys
    ttl: 1h
    tags: ["product:{{id}}"]
    keep: {{sql: SELECT id FROM products, hot: 10}}
  weather: {{origin: api, key: {{city: str}}, http: "/{{city}}", ttl: 1h}}
events:
  sale: {{cron: "0 0 11 11 *", lead: 10m, hold: 2h, warm: {{product: kept}}}}
  morning: {{cron: "30 6 * * mon-fri", warm: {{weather: [Oslo]}}}}
"""

SYNC = """
with warmer.Reader("schedule.yaml") as reader:
    sources = [reader.cache(name).lookup(key).source for name, key in reads]
"""
ASYNC = """
import asyncio

async def main():
    async with warmer.AsyncReader("schedule.yaml") as reader:
        return [(await reader.cache(name).lookup(key)).source for name, key in reads]

sources = asyncio.run(main())
"""


def serve(folder, program, reads):
    """The source of each read in a new process, and the heavy libraries that it then holds."""
    script = (
        f"import json, sys, warmer\nreads = {reads}\n{program}\nprint(json.dumps([sources, [*sys.modules]]))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=environment())
    sources, modules = json.loads(output)
    return sources, HEAVY & set(modules)


@pytest.mark.parametrize("program", [SYNC, ASYNC], ids=["sync", "async"])
def test_serving_hits_imports_no_heavy_library(tmp_path, redis_server, program):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.execute("CREATE TABLE products AS SELECT 1 id")
    with HttpOrigin() as api:
        schedule = tmp_path / "schedule.yaml"
        schedule.write_text(SCHEDULE.format(redis=redis_server.url, folder=tmp_path, api=api.url))
        with warmer.Reader(schedule) as reader:
            reader.cache("product").get(1)
            reader.cache("weather").get("Oslo")

    hits = [("product", 1), ("weather", "Oslo")] * 2
    assert serve(tmp_path, program, hits) == (["redis", "redis", "local", "local"], set())
    assert serve(tmp_path, program, [("product", 2)]) == (["origin"], {"sqlalchemy", "sqlglot"})


@pytest.mark.parametrize("program", [SYNC, ASYNC], ids=["sync", "async"])
def test_a_reader_needs_nothing_that_only_forking_systems_have(tmp_path, redis_server, program):
    """As on Windows. The standard library decides by `os.fork` whether it has the hook."""
    with HttpOrigin() as api:
        (tmp_path / "schedule.yaml").write_text(
            SCHEDULE.format(redis=redis_server.url, folder=tmp_path, api=api.url)
        )
        script = (
            "import os, sys\ndel os.fork, os.register_at_fork, os.geteuid\nsys.modules['fcntl'] = None\n"
            f"import warmer\nreads = [('weather', 'Oslo')]\n{program}\nprint(sources[0].value)"
        )
        output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment())
    assert output.strip() == b"origin"
