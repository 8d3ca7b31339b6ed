"""Plain cache-aside on redis-py, in the shape of a `warmer.Reader`.

It is what a careful team writes without a library: GET, on a miss load and SET with the ttl, absence
cached too. It gets warmer's Redis timeout and no retries, and takes a Redis error for a miss. At
redis-py's own defaults it would do far worse.
"""

import json
import math
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from drills import loaders

_ERRORS = (redis.RedisError, redis.exceptions.RedisClusterException)


class Result(NamedTuple):
    value: Any
    source: str
    found: bool = True
    stale: bool = False


def connect(setting, timeout=0.1):
    options = {"socket_timeout": timeout, "socket_connect_timeout": timeout, "retry": Retry(NoBackoff(), 0)}
    if isinstance(setting, str):
        return redis.Redis.from_url(setting, max_connections=1000, **options)
    addresses = [each.split(":") for each in setting.get("sentinels") or setting["cluster"]]
    if "sentinels" in setting:
        watchers = redis.Sentinel([(host, int(port)) for host, port in addresses], **options)
        return watchers.master_for(setting["master"], max_connections=1000)
    nodes = [redis.cluster.ClusterNode(host, int(port)) for host, port in addresses]
    return redis.RedisCluster(startup_nodes=nodes, max_connections=1000, **options)


def name_of(cache, key):
    # As many slots as warmer uses, so that moving one disturbs as many keys.
    return f"{{{key % 32}}}:{cache}:{key}"


class Reader:
    def __init__(self, path):
        self._schedule = json.loads(Path(path).read_text())

    @cached_property
    def client(self):
        return connect(self._schedule["redis"])

    def cache(self, name):
        return Cache(self.client, name, self._schedule["caches"][name])


class Cache:
    def __init__(self, client, name, settings):
        self._client, self._name, self._settings = client, name, settings

    def lookup(self, key):
        try:
            raw = self._client.get(name_of(self._name, key))
        except _ERRORS:
            raw = None
        if raw is not None:
            return Result(json.loads(raw), "redis")
        try:
            value = loaders.fetch(f"/{self._name}/{key}")
            if "validate" in self._settings:
                loaders.sound(value)
        except (OSError, ValueError):
            if "default" not in self._settings:
                raise
            return Result(self._settings["default"], "default", found=False)
        self.set(key, value)
        return Result(value, "origin")

    def get_many(self, keys):
        return {key: value for key in keys if (value := self.lookup(key).value) is not None}

    def set(self, key, value):
        life = math.ceil(self._settings["ttl"] * 1000)
        return self._write(self._client.set, name_of(self._name, key), json.dumps(value), px=life)

    def invalidate_many(self, keys):
        return self._write(self._client.delete, *(name_of(self._name, key) for key in keys))

    def _write(self, command, *words, **options):
        try:
            command(*words, **options)
        except _ERRORS:
            return False
        return True
