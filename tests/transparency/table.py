"""The table of products, as it is seen without an ORM."""

import uuid

import psycopg

GIVE_UP = 30
"""Seconds after which a wait for a lock or a pooled connection fails, so that a deadlock ends its test."""


class Table:
    """In a schema of its own. Each product's price begins as "old"."""

    def __init__(self, url, rows=4):
        self.schema = f"shop_{uuid.uuid4().hex}"
        self.options = f"-c search_path={self.schema} -c lock_timeout={GIVE_UP}s"
        self._admin = psycopg.connect(url, autocommit=True, options=self.options)
        self._admin.execute(f"""
            CREATE SCHEMA {self.schema};
            CREATE TABLE product (id int PRIMARY KEY, price text NOT NULL);
            INSERT INTO product SELECT generate_series(1, {rows}), 'old';
            CREATE FUNCTION time_out() RETURNS void LANGUAGE plpgsql
                AS 'BEGIN RAISE query_canceled; END'
        """)

    def committed(self):
        return dict(self._admin.execute("SELECT id, price FROM product"))

    def commit(self, id, price):
        self._admin.execute(
            "INSERT INTO product VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET price = excluded.price",
            (id, price),
        )

    def blocked(self):
        """How many connections are waiting for a lock on one of its rows."""
        waiting = """
            SELECT count(DISTINCT pid) FROM pg_locks
            WHERE relation = 'product'::regclass AND pid IN (SELECT pid FROM pg_locks WHERE NOT granted)
        """
        return self._admin.execute(waiting).fetchone()[0]

    def close(self):
        with self._admin:
            self._admin.execute(f"DROP SCHEMA {self.schema} CASCADE")
