"""A small shop on either database, a schedule with every shape of query, and random transactions.

Values come from tiny domains and there are no foreign keys, so that rows often meet, move and dangle.
"""

import itertools
import random
import sqlite3
import uuid
from contextlib import closing, contextmanager, suppress
from datetime import date

import psycopg

from tests.follow.shapes import shapes_for

IDS, FEW = range(1, 9), range(1, 5)
WORDS, CODES, LANGUAGES, REGIONS = list("abcde"), ["de", "DE", "a:b", ""], ["en", "fr"], ["eu", "us"]
EMAILS = ["ann@x", "ANN@x", "bob@x", "Bob@X"]
UUIDS = [uuid.uuid5(uuid.NAMESPACE_OID, word) for word in WORDS]
DAYS = [date(2027, 1, 1), date(2027, 1, 2)]

# By table: its primary key, and each column's type and values.
TABLES = {
    "countries": ("code", {"code": ("varchar(8)", CODES), "name": ("text", WORDS)}),
    "brands": (
        "id",
        {
            "id": ("integer", FEW),
            "name": ("text", WORDS),
            "country": ("text", [*CODES, None]),
            "contact": ("caseless", EMAILS),
        },
    ),
    "categories": (
        "id",
        {"id": ("integer", FEW), "parent_id": ("integer", [*FEW, None]), "name": ("text", WORDS)},
    ),
    "products": (
        "id",
        {
            "id": ("integer", IDS),
            "brand_id": ("bigint", [*FEW, *FEW, None]),
            "category_id": ("integer", FEW),
            "name": ("text", WORDS),
            "price": ("integer", IDS),
            "uid": ("uuid", UUIDS),
            "launched": ("date", DAYS),
            "active": ("boolean", [True, False]),
            "note": ("text", WORDS),
        },
    ),
    "stock": (
        "product_id, region",
        {"product_id": ("integer", IDS), "region": ("text", REGIONS), "n": ("integer", FEW)},
    ),
    "users": ("id", {"id": ("integer", FEW), "email": ("caseless", EMAILS), "name": ("text", WORDS)}),
    "reviews": (
        "id",
        {
            "id": ("integer", range(1, 13)),
            "product_id": ("integer", [*IDS, None]),
            "user_id": ("integer", FEW),
            "region": ("text", REGIONS),
            "stars": ("integer", FEW),
        },
    ),
    "tags": ("id", {"id": ("integer", FEW), "name": ("text", WORDS)}),
    "product_tags": ("product_id, tag_id", {"product_id": ("integer", IDS), "tag_id": ("integer", FEW)}),
    "translations": (
        "product_id, lang",
        {"product_id": ("integer", IDS), "lang": ("text", LANGUAGES), "title": ("text", WORDS)},
    ),
}
VIEWS = [
    "makers AS SELECT b.*, c.name AS land FROM brands b LEFT JOIN countries c ON c.code = b.country",
    "cards (number, title, maker, land) AS SELECT p.id, p.name, m.name, m.land "
    "FROM products p JOIN makers m ON m.id = p.brand_id",
    "ratings AS SELECT product_id, sum(stars) AS stars FROM reviews GROUP BY product_id",
]
# By the name of a key's field.
FIELDS = {
    "id": IDS,
    "lang": LANGUAGES,
    "code": CODES,
    "number": ["1", "01", "2"],
    "email": [*EMAILS, "ANN@X"],
    "uid": UUIDS,
    "day": DAYS,
    "active": [True, False],
}


class Db:
    """An empty database. `connect` gives a connection that commits each statement."""

    def __init__(self, dialect, url, connect):
        self.dialect, self.url, self.connect = dialect, url, connect
        self.connection = connect()

    def run(self, *statements):
        for statement in statements:
            self.connection.execute(statement)

    def table(self, name):
        """As a plan and a feed spell it."""
        return name if self.dialect == "sqlite" else f"public.{name}"


@contextmanager
def sqlite_db(path):
    def connect():
        connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    db = Db("sqlite", f"sqlite:///{path}", connect)
    with closing(db.connection):
        yield db


@contextmanager
def postgres_db(server_url):
    name = f"d{uuid.uuid4().hex}"
    url = f"{server_url.rpartition('/')[0]}/{name}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        db = Db("postgresql", url, lambda: psycopg.connect(url, autocommit=True))
        try:
            with closing(db.connection):
                db.run("CREATE EXTENSION citext")
                yield db
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def keys_of(cache):
    """Every key that can have a value."""
    keys = itertools.product(*(FIELDS[name] for name in cache.key.names))
    return [key[0] if len(key) == 1 else key for key in keys]


class Shop:
    """Creates and fills the tables, and then writes to them at random."""

    def __init__(self, db, seed):
        self.db, self.random = db, random.Random(seed)
        self.shapes = shapes_for(db.dialect)
        self._late = None  # an open transaction's connection, and the table that it has locked
        caseless = "text COLLATE NOCASE" if db.dialect == "sqlite" else "citext"
        for table, (key, columns) in TABLES.items():
            types = ", ".join(f"{name} {kind}" for name, (kind, _) in columns.items())
            db.run(f"CREATE TABLE {table} ({types.replace('caseless', caseless)}, PRIMARY KEY ({key}))")
            db.run(self._insert(table, 12))
        db.run(*(f"CREATE VIEW {view}" for view in VIEWS))

    def schedule(self, **settings):
        """For `build_schedule`. The settings are for every cache."""
        caches = {
            name: {"origin": "db", "sql": shape.sql, "ttl": "1h", "follow": True}
            | ({"key": shape.key} if shape.key else {})
            | ({"rows": "many"} if shape.many else {})
            | settings
            for name, shape in self.shapes.items()
        }
        return {"origins": {"db": {"url": self.db.url, "follow": True}}, "caches": caches}

    def write(self):
        """One transaction. On PostgreSQL it may stay open, and commit after later ones."""
        if self._late and self.random.random() < 0.4:
            self.finish()
        tables = [table for table in TABLES if not self._late or table != self._late[1]]
        if self.db.dialect == "postgresql" and not self._late and self.random.random() < 0.15:
            self._late = self.db.connect(), self.random.choice(tables)
            self._begin(self._late[0], [self._late[1]], may_truncate=False)  # its lock would stop readers
        else:
            self._begin(self.db.connection, tables, may_truncate=True)
            self.db.run("ROLLBACK" if self.random.random() < 0.1 else "COMMIT")

    def finish(self):
        """Commits the transaction that was left open, if any."""
        if self._late:
            with closing(self._late[0]) as connection:
                connection.execute("COMMIT")
            self._late = None

    def _begin(self, connection, tables, may_truncate):
        connection.execute("BEGIN")
        for _ in range(self.random.choice([1, 1, 2, 4])):
            connection.execute("SAVEPOINT s")
            with suppress(sqlite3.IntegrityError, psycopg.IntegrityError):
                for statement in self._statements(self.random.choice(tables), may_truncate):
                    connection.execute(statement)
                continue
            connection.execute("ROLLBACK TO s")

    def _statements(self, table, may_truncate):
        key, columns = TABLES[table]
        one_row = " AND ".join(self._equals(table, column) for column in key.split(", "))
        some_rows = self._equals(table, self.random.choice(list(columns)))
        change = self._equals(table, self.random.choice(list(columns)))
        is_sqlite = self.db.dialect == "sqlite"
        empty = f"TRUNCATE {table}" if may_truncate and not is_sqlite else f"DELETE FROM {table}"
        replace = f"REPLACE INTO {table} VALUES {self._row(table)}"
        upsert = f"INSERT INTO {table} VALUES {self._row(table)} ON CONFLICT ({key}) DO UPDATE SET {change}"
        weighted = [
            (20, [self._insert(table, 3)]),
            (45, [f"UPDATE {table} SET {change} WHERE {one_row}"]),
            (10, [f"UPDATE {table} SET {change} WHERE {some_rows}"]),
            (2, [f"UPDATE {table} SET {change}"]),
            (12, [f"DELETE FROM {table} WHERE {one_row}"]),
            (3, [f"DELETE FROM {table} WHERE {some_rows}"]),
            (6, [replace if is_sqlite and self.random.random() < 0.5 else upsert]),
            (1, [empty]),
            (1, [empty, self._insert(table, 12)]),
        ]
        weights, choices = zip(*weighted, strict=True)
        return self.random.choices(choices, weights)[0]

    def _insert(self, table, count):
        rows = ", ".join(self._row(table) for _ in range(count))
        return f"INSERT INTO {table} VALUES {rows} ON CONFLICT DO NOTHING"

    def _row(self, table):
        return f"({', '.join(self._literal(table, column) for column in TABLES[table][1])})"

    def _equals(self, table, column):
        return f"{column} = {self._literal(table, column)}"

    def _literal(self, table, column):
        value = self.random.choice(TABLES[table][1][column][1])
        if isinstance(value, uuid.UUID) and self.db.dialect == "sqlite":
            return self.random.choice([f"'{value}'", f"'{value.hex}'", f"x'{value.hex}'"])
        return "NULL" if value is None else str(value) if isinstance(value, int) else f"'{value}'"
