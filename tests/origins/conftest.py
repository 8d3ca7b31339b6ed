import re
import sqlite3
import uuid
from contextlib import closing, contextmanager

import psycopg
import pymysql
import pytest

from tests.origins.scripted import scripted_server
from warmer.config import build_schedule
from warmer.config.settings import CacheSettings, OriginSettings, RedisSettings, Schedule, SqlLoader
from warmer.keys import KeySchema
from warmer.origins import Call, Origins, Scope

NOON = 1_825_934_400.0  # 2027-11-11 12:00 UTC


class Subject:
    """One cache, and the `Origins` that loads it."""

    def __init__(self, loader, key, origin, batch=None, **schedule):
        key = key if isinstance(key, KeySchema) else KeySchema(key)
        self.cache = CacheSettings("things", origin, key, loader, 60, 10, 6, 60, batch=batch)
        self.origins = Origins(Schedule(RedisSettings("private"), **schedule))

    def load(self, *keys, as_of=NOON, **call):
        with Scope(self.cache.name, as_of, None):
            return self.origins.load(self.cache, keys, Call(as_of, **call))

    def pages(self, keyset, at=NOON):
        return self.origins.keys(self.cache, keyset, at)

    def keys(self, keyset):
        return [key for page in self.pages(keyset) for key in page.values()]

    def check(self):
        self.origins.check(self.cache)


@pytest.fixture
def subject(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    made = []

    def make(loader, key=None, url=None, timeout=20.0, headers=None, **settings):
        origin = OriginSettings("source", url, headers or {}, timeout=timeout)
        made.append(Subject(loader, {"id": "int"} if key is None else key, origin, **settings))
        return made[-1]

    yield make
    for one in made:
        one.origins.close()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with scripted_server() as server:
        yield server


@pytest.fixture
def api(server, subject):
    """A cache with these `http` settings, on a server that will send these replies."""

    def make(*replies, key=None, origin=None, path="/things/{id}", **http):
        server.replies += replies
        things = {"origin": "api", "key": key or {"id": "int"}, "http": {"path": path, **http}, "ttl": 60}
        origins = {"api": {"url": server.url} | (origin or {})}
        cache = build_schedule({"origins": origins, "caches": {"things": things}}).caches["things"]
        return subject(cache.loader, cache.key, cache.origin.url, headers=cache.origin.headers)

    return make


class Db:
    def __init__(self, url, run, subject):
        self.url, self.run, self._subject = url, run, subject
        self.kind = re.match("[a-z]+", url)[0]
        self.run("CREATE TABLE items (id integer PRIMARY KEY, name text, shelf integer)")
        self.run("INSERT INTO items VALUES (1, 'pen', 7), (2, 'ink', 7), (3, 'cap', 8), (4, 'nib', NULL)")

    @property
    def caseless(self):
        """A type of text that ignores case."""
        return {"sqlite": "text COLLATE NOCASE", "postgresql": "citext", "mysql": "varchar(20)"}[self.kind]

    def literal(self, value):
        if value is None or isinstance(value, int):
            return "NULL" if value is None else str(value)
        text = str(value).replace("'", "''")
        return "'" + (text.replace("\\", "\\\\") if self.kind == "mysql" else text) + "'"

    def cache(self, query="SELECT 1", key=None, many=False, **settings):
        return self._subject(SqlLoader(query, many), key, **{"url": self.url, **settings})


@pytest.fixture
def sqlite(tmp_path, subject):
    path = tmp_path / "my shop #1.db"
    with closing(sqlite3.connect(path, isolation_level=None, timeout=0)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        yield Db(f"sqlite:///{path}", connection.execute, subject)


@pytest.fixture
def postgres(postgres_url, subject):
    schema = f"s{uuid.uuid4().hex}"
    url = f"{postgres_url}?application_name={schema}&options=-csearch_path%3D{schema},public"
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("CREATE EXTENSION IF NOT EXISTS citext")
        connection.execute(f"CREATE SCHEMA {schema}; SET search_path = {schema}, public")
        db = Db(url, connection.execute, subject)
        db.application = schema
        yield db


@contextmanager
def _mariadb(server, driver, subject):
    name = f"d{uuid.uuid4().hex}"
    with pymysql.connect(host=server.host, port=server.port, user="root", autocommit=True) as connection:

        def run(query, parameters=None):
            cursor = connection.cursor()
            cursor.execute(query, parameters)
            return cursor

        run(f"CREATE DATABASE {name}")
        run(f"USE {name}")
        yield Db(f"{server.url}/{name}".replace("mysql", f"mysql+{driver}", 1), run, subject)


@pytest.fixture
def mariadb(mariadb_server, subject):
    with _mariadb(mariadb_server, "pymysql", subject) as db:
        yield db


@pytest.fixture
def mysqlconnector(mariadb_server, subject):
    with _mariadb(mariadb_server, "mysqlconnector", subject) as db:
        yield db


@pytest.fixture(params=["mariadb", "mysqlconnector"])
def mysql(request):
    """MariaDB, under each driver."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgres", "mariadb", "mysqlconnector"])
def db(request):
    return request.getfixturevalue(request.param)
