"""A shop whose sales are rows of a table, on either database."""

import math
import time
from datetime import UTC, datetime

from tests.support import wait_until

KEYS = [1, 2, 3, 4]
USUAL = 100
ROWS = "SELECT id, starts_at, ends_at FROM sales"
ITEMS = "SELECT product_id FROM sale_items WHERE sale_id = :event_id"
PRICE = """
    SELECT p.id, p.price - coalesce((
        SELECT sum(i.off) FROM sale_items i JOIN sales s ON s.id = i.sale_id
        WHERE i.product_id = p.id AND s.starts_at <= :as_of AND :as_of < s.ends_at
    ), 0) AS price
    FROM products p WHERE p.id IN :keys
"""


def ahead(seconds):
    return round(time.time() + seconds, 3)


class Sales:
    """Writes the tables, and knows what each price should be. Discounts of sales that overlap add up."""

    def __init__(self, db, id_type="integer"):
        self.db, self.sales = db, {}
        instant = "text" if db.dialect == "sqlite" else "timestamptz"
        db.run(
            "CREATE TABLE products (id integer PRIMARY KEY, price integer)",
            f"CREATE TABLE sales (id {id_type}, starts_at {instant}, ends_at {instant}, edited integer)",
            f"CREATE TABLE sale_items (sale_id {id_type}, product_id integer, off integer)",
            f"INSERT INTO products VALUES {', '.join(f'({key}, {USUAL})' for key in KEYS)}",
        )

    def settings(self, sql=ROWS, every=0.1, lead=1000, items=ITEMS, follow=False, **cache):
        """For `Rig.define`."""
        sales = {
            "from": {"origin": "db", "sql": sql, "every": every},
            "lead": lead,
            "warm": {"price": {"sql": items, "cutover": True}},
        }
        price = {"origin": "db", "key": {"id": "int"}, "sql": PRICE, "ttl": "1000d", "keep": KEYS}
        db = {"url": self.db.url, "follow": follow, "timeout": "20s"}
        return {"db": db, "price": price | cache, "events": {"sales": sales}}

    def put(self, sale, start, end, items=None):
        """Inserts a sale or changes it, in one transaction. `items` has each product's discount."""
        items = items or (self.sales[sale][2] if sale in self.sales else {1: 10, 2: 10})
        times = ", ".join(f"'{datetime.fromtimestamp(at, UTC).isoformat()}'" for at in (start, end))
        self._write(
            sale,
            f"INSERT INTO sales VALUES ({_literal(sale)}, {times}, 0)",
            *(f"INSERT INTO sale_items VALUES ({_literal(sale)}, {k}, {off})" for k, off in items.items()),
        )
        self.sales[sale] = start, end, items

    def delete(self, sale):
        self._write(sale)
        del self.sales[sale]

    def price(self, key, at):
        running = (items for start, end, items in self.sales.values() if start <= at < end)
        return USUAL - sum(items.get(key, 0) for items in running)

    def instants(self):
        return [at for start, end, _ in self.sales.values() for at in (start, end)]

    def is_right(self, rig, *more):
        """Whether Redis has every price, now and on both sides of each start and end to come."""
        now = time.time()
        times = [now, *(at + step for at in (*self.instants(), *more) for step in (-0.01, 0.01))]
        return all(
            self.stored(rig, at) == {key: self.price(key, at) for key in KEYS} for at in times if at >= now
        )

    def wait_right(self, rig, *more):
        wait_until(lambda: self.is_right(rig, *more), what="the table's prices")

    def stored(self, rig, at):
        return {key: row["price"] for key, row in rig.stored("price", KEYS, at).items()}

    def _write(self, sale, *statements):
        gone = f"sales WHERE id = {_literal(sale)}", f"sale_items WHERE sale_id = {_literal(sale)}"
        self.db.run("BEGIN", *(f"DELETE FROM {rows}" for rows in gone), *statements, "COMMIT")


def _literal(value):
    return str(value) if isinstance(value, int) else "'" + str(value).replace("'", "''") + "'"


def notes(rig):
    return {
        name: text for s in rig.bound("price").index.poll(False).values() for name, text in s.notes.items()
    }


def sources(rig):
    return {name for state in rig.bound("price").index.poll(False).values() for name in state.sources}


def listed_at(rig):
    found = [float(text.split()[0]) for name, text in notes(rig).items() if name.startswith("rows:")]
    return max(found, default=-math.inf)


def wait_for_polls(rig, count=3):
    for _ in range(count):
        since = time.time()
        wait_until(lambda: listed_at(rig) > since, what="a poll")  # noqa: B023
