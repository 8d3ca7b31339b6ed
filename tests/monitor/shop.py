"""A followed SQLite database."""

import contextlib
import sqlite3

from warmer.follow.plan import make_plan
from warmer.origins import Origins
from warmer.origins.feeds import open_feed


class Shop:
    def __init__(self, folder):
        self.path = folder / "shop.db"
        self.run("CREATE TABLE products (id integer PRIMARY KEY, price integer)")
        self.run("INSERT INTO products VALUES (1, 10), (2, 20), (3, 30)")
        self.origins = {"shop": {"url": f"sqlite:///{self.path}", "follow": True, "rate": "1000/s"}}
        sql = "SELECT id, price FROM products WHERE id IN :keys"
        self.caches = {
            "price": {"origin": "shop", "key": {"id": "int"}, "sql": sql, "ttl": "1h", "keep": [1, 2, 3]}
        }

    def run(self, statement):
        with contextlib.closing(sqlite3.connect(self.path, timeout=30)) as connection, connection:
            return connection.execute(statement).fetchall()

    def install(self, schedule):
        origin = schedule.origins["shop"]
        with contextlib.closing(open_feed(origin)) as feed, contextlib.closing(Origins(schedule)) as origins:
            feed.install(make_plan(schedule, origin, origins).needs)
