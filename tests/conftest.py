import gc
import logging
import math
import os
import runpy
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import MariaDb, MariaDbMissing, Postgres, PostgresMissing, RedisServer
from warmer.store.connection import distance, scripts

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")

# In this process and in those that it starts, a script that touches an undeclared key fails its test.
KEY_GUARD = Path(__file__).parent / "support" / "key_guard"
if str(KEY_GUARD) not in os.environ.get("PYTHONPATH", ""):
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(KEY_GUARD)]))
    runpy.run_path(str(KEY_GUARD / "sitecustomize.py"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Leaves the collector only the test's own objects.

    A pass over the whole run's objects outlasts `redis_timeout`, and it stops this process's proxies too.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _own_servers_only():
    """A developer's shell may name real servers, which no test should reach."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("WARMER_", "CELERY_", "FLOWER_")):
                patch.delenv(name)
        for name in ("REDIS_URL", "BROKER_URL", "DATABASE_URL"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def _no_keys_learnt():
    """Keys that scripts asked for in earlier tests would hide an undeclared one from the guard."""
    scripts._declaration.cache_clear()


@pytest.fixture(autouse=True)
def _logging_restored():
    """A command that is run in this process sets up logging, on a stream that closes with its test."""
    root, own = logging.getLogger(), logging.getLogger("warmer")
    handlers, levels = root.handlers[:], (root.level, own.level)
    yield
    for handler in root.handlers[:]:
        if type(handler) is logging.StreamHandler and handler not in handlers:
            root.removeHandler(handler)
    root.setLevel(levels[0])
    own.setLevel(levels[1])


@pytest.fixture(autouse=True)
def _near(monkeypatch):
    """Or a busy loopback may pass for a network, where a miss returns before its value is stored."""
    monkeypatch.setattr(distance, "FAR", math.inf)


@pytest.fixture
def far(_near, monkeypatch):
    """The test's own process takes every Redis for a distant one."""
    monkeypatch.setattr(distance, "FAR", 0.0)
    monkeypatch.setattr(distance, "_FEWEST_CALLS", 1)


@pytest.fixture
def redis_server():
    with RedisServer() as server:
        yield server


def _installed(server):
    try:
        return server()
    except (PostgresMissing, MariaDbMissing) as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def postgres_url():
    with _installed(Postgres) as postgres:
        yield postgres.url


@pytest.fixture(scope="session")
def mariadb_server():
    with _installed(MariaDb) as server:
        yield server
