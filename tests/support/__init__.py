"""Real servers on loopback, for tests, drills and benchmarks. Each is a context manager."""

from tests.support.cluster import Cluster
from tests.support.fleet import Fleet
from tests.support.http_origin import HttpOrigin
from tests.support.mariadb import MariaDb, MariaDbMissing
from tests.support.postgres import Postgres, PostgresMissing
from tests.support.process import Process, free_port, wait_until
from tests.support.proxy import Proxy
from tests.support.readers import apart
from tests.support.redis_server import RedisServer
from tests.support.sentinel import SentinelGroup

__all__ = [
    "Cluster",
    "Fleet",
    "HttpOrigin",
    "MariaDb",
    "MariaDbMissing",
    "Postgres",
    "PostgresMissing",
    "Process",
    "Proxy",
    "RedisServer",
    "SentinelGroup",
    "apart",
    "free_port",
    "wait_until",
]
