"""A small schedule on SQLite and HTTP, for the commands that act on caches."""

import contextlib
import sqlite3
import sys
import uuid

import pytest

import warmer
from tests.support import HttpOrigin
from warmer import cli

SCHEDULE = """
redis: {redis}
namespace: {name}
origins:
  db: {{url: "sqlite:///{folder}/shop.db"}}
  api: {{url: "{api}", rate: 200/s}}
caches:
  product:
    origin: db
    key: {{id: int}}
    sql: SELECT id, name FROM products WHERE id IN :keys
    ttl: 1h
    tags: ["product:{{id}}"]
    keep: {{sql: SELECT id FROM products WHERE id BETWEEN 1 AND 3}}
  total: {{origin: db, sql: SELECT count(*) AS n FROM products, ttl: 1h}}
  word: {{origin: api, key: {{text: str}}, http: "/word?is={{text}}", ttl: 1h, keep: none}}
  weather: {{origin: api, key: {{city: str, day: date}}, http: "/{{city}}/{{day}}", ttl: 1h, default: murky}}
"""


class Shop:
    def __init__(self, folder, redis, api, invoke):
        self.folder, self.redis, self.api, self.run = folder, redis, api, invoke
        self.name = f"shop_{uuid.uuid4().hex[:8]}"  # modules and decorated functions outlive a test
        self.path = folder / "schedules" / "shop.yaml"
        self.path.parent.mkdir()
        self.path.write_text(SCHEDULE.format(redis=redis.url, name=self.name, folder=folder, api=api.url))
        self.sql("CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT)")
        self.sql("INSERT INTO products VALUES (-5, 'refund'), (1, 'tea'), (2, '茶'), (3, 'pot'), (4, 'cup')")

    def sql(self, statement):
        with contextlib.closing(sqlite3.connect(self.folder / "shop.db")) as database, database:
            database.execute(statement)

    def add(self, text):
        self.path.write_text(self.path.read_text() + text + "\n")

    def edit(self, old, new):
        assert old in self.path.read_text()
        self.path.write_text(self.path.read_text().replace(old, new))

    def module(self, source):
        (self.folder / f"{self.name}.py").write_text(source)

    def lookup(self, cache, key=()):
        with warmer.Reader(self.path.parent) as reader:
            return reader.cache(cache).lookup(key)


@pytest.fixture
def shop(tmp_path, monkeypatch, capsys, redis_server):
    """`shop.run(ARGUMENTS)` gives the exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def invoke(*words):
        monkeypatch.setattr(sys, "argv", ["warmer", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code or 0, *capsys.readouterr()

    with HttpOrigin() as api:
        yield Shop(tmp_path, redis_server, api, invoke)
