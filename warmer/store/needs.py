"""All that the store needs of a Redis server, and which of it a server refuses."""

import logging
import re
from collections import defaultdict
from contextlib import closing
from typing import NamedTuple

from warmer.access.trial import Trial
from warmer.config import Schedule
from warmer.errors import RedisUnavailable
from warmer.store.connection import scripts
from warmer.store.connection.server import Server
from warmer.store.connection.topology import Cluster, Topology
from warmer.store.connection.wire import pack, show
from warmer.store.layout import Layout

log = logging.getLogger("warmer")

LEAST_VERSION = (6, 2)
OPTIONAL = {"INFO", "MEMORY USAGE"}
"""Without these warmer works, but assumes the worst of a restart and does not measure memory."""
CLUSTER = {"ASKING", "CLUSTER SLOTS"}
_TRIED_IN_EARNEST = {"SCRIPT LOAD", "EVALSHA", "PUBLISH", "SUBSCRIBE"}

# Those that Python sends, or whose names a script computes. A test holds this against the source.
_OTHERS = """
    DBSIZE DEL ECHO EXISTS GET HDEL HELLO HGET HGETALL HKEYS HLEN HMGET HRANDFIELD HSCAN HSETNX HVALS LRANGE
    MGET PEXPIRE PING SCAN SET TIME TTL UNLINK ZADD ZCARD ZMSCORE ZRANDMEMBER ZRANGE ZREM
    ZREMRANGEBYSCORE ZSCAN
"""
_TIMEOUT = 2.0


class Refused(NamedTuple):
    needed: list[str]
    optional: list[str]


def commands() -> set[str]:
    """Those that every server must allow."""
    lua = "".join(path.read_text() for path in scripts.FOLDER.glob("*.lua"))
    return {*re.findall(r"call\('([A-Z]+)'", lua), *_OTHERS.split(), *_TRIED_IN_EARNEST} - OPTIONAL


def refused(topology: Topology, layout: Layout, schedule: Schedule) -> Refused:
    """Tries each primary, since rights are set server by server. Raises RedisUnavailable."""
    topology.wait_known(_TIMEOUT)
    names = commands() - _TRIED_IN_EARNEST | (CLUSTER if isinstance(topology, Cluster) else set())
    published = [cache.publish for cache in schedule.caches.values() if cache.publish]
    found = Refused([], [])
    for server, prefix in dict(zip(topology.primaries, layout.prefixes, strict=True)).items():
        if server is None:
            raise RedisUnavailable(f"Redis is unreachable: {topology.cause}")
        place = f"Redis at {show(server.address)}"
        try:
            own = _refused_by(server, names, prefix, layout.channel, published)
        except OSError as error:
            raise RedisUnavailable(f"{place} is unreachable: {error}") from None
        for listed, problems in zip(found, own, strict=True):
            listed += [f"{place}: {'; '.join(problems)}"] if problems else []
    return found


def log_refused(topology: Topology, layout: Layout, schedule: Schedule) -> None:
    """For when a script was refused something, which Redis before 7.2 does not name."""
    try:
        problems = refused(topology, layout, schedule).needed
    except RedisUnavailable:
        return  # which the next call finds and logs
    for problem in problems:
        log.warning("%s", problem, extra={"event": "redis_refused"})


def _refused_by(server: Server, names: set[str], prefix: str, channel: str, published: list[str]) -> Refused:
    with closing(server.dialer.open(server.address, _TIMEOUT)) as wire:
        needed, optional = (Trial(lambda calls: wire.ask([*map(pack, calls)], _TIMEOUT)) for _ in range(2))
        needed.commands(names, prefix)
        for template in published:
            key = template.format_map(defaultdict(int))
            needed.writing(key, f"the published keys {template}")
        optional.commands(OPTIONAL, prefix)
        version = re.search(rb"redis_version:(\d+)\.(\d+)", optional.call("INFO", "server") or b"")
        if sha := needed.call("SCRIPT LOAD", "return cmsgpack.pack(0)"):
            needed.call("EVALSHA", sha, "0")
        else:
            needed.commands({"EVALSHA"}, prefix)
        # Readers skip a message that is no change.
        needed.call("PUBLISH", channel, scripts.encode(None), place=f"the channel {channel}")
        needed.call("SUBSCRIBE", channel, place=f"the channel {channel}")
    problems = needed.problems()
    if version and (number := (int(version[1]), int(version[2]))) < LEAST_VERSION:
        problems.insert(0, "it is version {}.{}, and warmer needs {}.{}".format(*number, *LEAST_VERSION))
    return Refused(problems, [] if problems else optional.problems())
