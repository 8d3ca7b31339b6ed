import sqlite3
import uuid
from contextlib import ExitStack, closing

import psycopg
import pytest

from tests.origins.feeds.rig import NEEDS, Shop


@pytest.fixture(autouse=True)
def _survey_at_every_poll(monkeypatch):
    monkeypatch.setattr("warmer.origins.feeds.feed.SURVEY_EVERY", 0)


@pytest.fixture
def lite(tmp_path):
    path = tmp_path / "my shop.db"

    def connect():
        connection = sqlite3.connect(path, isolation_level=None, timeout=0)
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    with ExitStack() as stack:
        shop = Shop(f"sqlite:///{path}", "", lambda: stack.enter_context(closing(connect())), stack)
        shop.path = path
        yield shop


@pytest.fixture(scope="session")
def feed_database(postgres_url):
    """A database has one feed, so these tests share none with the others."""
    name = f"feed{uuid.uuid4().hex}"
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres_url.rpartition('/')[0]}/{name}"


@pytest.fixture
def pg(feed_database):
    with ExitStack() as stack:

        def connect():
            return stack.enter_context(closing(psycopg.connect(feed_database, autocommit=True)))

        connect().execute("DROP SCHEMA IF EXISTS warmer_feed, public CASCADE; CREATE SCHEMA public")
        yield Shop(feed_database, "public.", connect, stack)


@pytest.fixture(params=["pg", "lite"])
def shop(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def follower(shop):
    return shop.follow(NEEDS)
