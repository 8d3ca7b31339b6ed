import shutil
import sqlite3
import subprocess
import uuid
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

SCHEDULE = """
origins:
  db: {{url: "{url}", follow: true}}
  plain: {{url: "{url}"}}
caches:
  item: {{origin: db, key: {{id: int}}, ttl: 1h, sql: "{sql}"}}
"""
TABLE = "CREATE TABLE items (id integer PRIMARY KEY, name text)"


class Database:
    def __init__(self, url, connection, client, triggers):
        self.url, self._connection, self._client, self._triggers = url, connection, client, triggers
        connection.execute(TABLE)
        self.schedule()

    def schedule(self, sql="SELECT id, name FROM items WHERE id IN :keys"):
        Path("schedules").mkdir(exist_ok=True)
        Path("schedules/shop.yaml").write_text(SCHEDULE.format(url=self.url, sql=sql))

    @property
    def has_triggers(self):
        return bool(self._connection.execute(self._triggers).fetchall())

    def paste(self, script):
        if not shutil.which(self._client[0]):
            pytest.skip(f"{self._client[0]} is not installed")
        done = subprocess.run(self._client, input=script, text=True, capture_output=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout


@pytest.fixture
def lite(run):
    with closing(sqlite3.connect("shop.db")) as connection:
        triggers = "SELECT 1 FROM sqlite_master WHERE type = 'trigger'"
        yield Database("sqlite:///shop.db", connection, ["sqlite3", "-bail", "shop.db"], triggers)


@pytest.fixture
def pg(run, postgres_url):
    name = f"cli{uuid.uuid4().hex}"
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    url = f"{postgres_url.rpartition('/')[0]}/{name}"
    with psycopg.connect(url, autocommit=True) as connection:
        yield Database(url, connection, ["psql", "-XqAt", url], "SELECT 1 FROM pg_trigger")


@pytest.fixture(params=["lite", "pg"])
def database(request):
    return request.getfixturevalue(request.param)


def test_install_says_what_it_did_and_remove_undoes_it(run, database):
    status, output = run("follow", "install")
    assert status == 0 and "changes of 1 table" in output and "items: installed" in output
    assert database.has_triggers
    assert "items: was already installed" in run("follow", "install", "db")[1]
    assert run("follow", "remove")[0] == 0 and not database.has_triggers


def test_the_printed_scripts_work_in_the_databases_own_client_and_inside_a_transaction(run, database):
    status, script = run("follow", "install", "--print")
    database.paste(f"BEGIN;\n{script}ROLLBACK;")
    assert status == 0 and not database.has_triggers
    database.paste(f"{script}BEGIN;\n{script}INSERT INTO items VALUES (1, 'pen');\nCOMMIT;")
    assert "was already installed" in run("follow", "install")[1]
    script = run("follow", "remove", "--print")[1]
    assert database.has_triggers
    database.paste(script)
    assert not database.has_triggers


def test_install_asks_for_a_busy_timeout_unless_the_file_is_in_wal_mode(run, lite):
    assert "busy timeout" in run("follow", "install")[1]
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    status, output = run("follow", "install")
    assert status == 0 and "busy timeout" not in output


def test_install_refuses_while_a_cache_cannot_be_followed(run, lite):
    lite.schedule("SELECT id, name FROM items WHERE id + 1 = :id")
    status, output = run("follow", "install")
    assert status == 1 and "cache 'item': " in output and not lite.has_triggers


def test_an_origin_must_exist_and_be_followed_but_any_may_be_cleaned_up(run, lite):
    for name, words in ("bd", "there is no origin"), ("plain", "is not followed"):
        status, output = run("follow", "install", name)
        assert status == 2 and words in output
    run("follow", "install")
    assert run("follow", "remove", "plain")[0] == 0 and not lite.has_triggers
