"""A PostgreSQL database of a test's own, seen from outside the app."""

import contextlib
import uuid

import psycopg


class Database:
    def __init__(self, url):
        self.url = url

    def execute(self, sql):
        """Commits. Returns the first value, if there is one."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchone()[0] if cursor.description else None

    def idle_in_transaction(self):
        return self.execute(
            "SELECT count(*) FROM pg_stat_activity"
            " WHERE datname = current_database() AND state LIKE 'idle in transaction%'"
        )


@contextlib.contextmanager
def new_database(postgres_url):
    server, name = Database(postgres_url), f"app_{uuid.uuid4().hex}"
    server.execute(f"CREATE DATABASE {name}")
    try:
        yield Database(f"{postgres_url.rpartition('/')[0]}/{name}")
    finally:
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")
