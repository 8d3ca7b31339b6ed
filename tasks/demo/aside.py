"""Plain cache-aside, to compare with: ask Redis; on a miss, query the database and store the row."""

import json
import random
import sqlite3
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from redis import Redis

from tasks.demo import meter
from warmer.config.settings import CacheSettings, SqlLoader


class CacheAside:
    """Has the query, the ttl and, unless told otherwise, the jitter of one of warmer's caches."""

    def __init__(self, cache: CacheSettings, redis: Redis, database: Path, *, jitter: bool = True) -> None:
        assert isinstance(cache.loader, SqlLoader)
        self._query = cache.loader.query.replace(":keys", "(:key)")
        self._cache, self._redis = cache, redis
        self._jitter = cache.jitter if jitter else 0.0
        self._database = sqlite3.connect(database, check_same_thread=False)
        self._database.row_factory = sqlite3.Row
        meter.watch(self._database, meter.ASIDE)

    def read(self, key: int) -> tuple[Any, bool]:
        """The row, and whether the read waited for the database."""
        if isinstance(stored := self._redis.get(self._name(key)), bytes):
            return json.loads(stored), False
        now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}"
        [row] = map(dict, self._database.execute(self._query, {"key": key, "as_of": now}))
        lifetime = self._cache.ttl * (1 - self._jitter * random.random())
        self._redis.set(self._name(key), json.dumps(row), px=round(lifetime * 1000))
        return row, True

    def invalidate(self, keys: range) -> None:
        self._redis.delete(*map(self._name, keys))

    def _name(self, key: int) -> str:
        return f"aside:{self._cache.name}:{key}"
