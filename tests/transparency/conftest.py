"""These tests run with SQLAlchemy, and test_django.py runs them again with Django."""

import importlib
import os

import pytest

from tests.support import RedisServer
from tests.transparency.rig import ORM, Rig


@pytest.fixture(scope="session")
def make_database(request):
    url = os.environ.get("SUITE_DATABASE") or request.getfixturevalue("postgres_url")
    orm = importlib.import_module(f"tests.transparency.{ORM}_client")
    return lambda **options: orm.Database(url, **options)


@pytest.fixture(scope="module")
def shared_redis():
    with RedisServer() as server:
        yield server


@pytest.fixture
def rig(shared_redis, make_database):
    with Rig(shared_redis, make_database) as rig:
        yield rig


@pytest.fixture
def own_rig(redis_server, make_database):
    """For a test that kills Redis."""
    with Rig(redis_server, make_database) as rig:
        yield rig
