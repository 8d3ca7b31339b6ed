"""A Redis that is named by one URL on the command line, although it may be a Sentinel group."""

import re
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from warmer.config import scalars
from warmer.config.addresses import parse_nodes, parse_redis_url
from warmer.config.settings import RedisSettings
from warmer.config.table import MAX_SHARDS
from warmer.config.units import parse_count
from warmer.config.words import Invalid

_SENTINEL_OPTIONS = ("master_name", "sentinel_username", "sentinel_password")


class OtherRedis(NamedTuple):
    redis: RedisSettings  # a cluster's node looks like a single server until it is asked
    namespace: str | None
    shards: int | None


def parse_other_redis(url: str) -> OtherRedis:
    """Raises Invalid, whose `problem` and `remedy` hold no part of the URL."""
    address, _, query = url.strip().partition("?")
    options = dict(parse_qsl(query))
    namespace, shards = options.pop("namespace", None), options.pop("shards", None)
    if re.match("sentinels?://", address, re.IGNORECASE):
        redis = _sentinels(address, options)
    else:
        redis = parse_redis_url(f"{address}?{urlencode(options)}")
    try:
        return OtherRedis(
            redis,
            namespace and scalars.NAMESPACE.parse(namespace),
            parse_count(shards, 1, MAX_SHARDS) if shards else None,
        )
    except Invalid as error:
        raise Invalid(
            url, f"has a namespace or a number of shards that {error.problem}", error.remedy
        ) from None


def _sentinels(address: str, options: dict[str, str]) -> RedisSettings:
    """Celery's form. The first URL gives the login of the data servers, and the last the database."""
    master, username, password = (options.pop(name, None) for name in _SENTINEL_OPTIONS)
    if not master:
        raise Invalid(address, "names no primary", "end it with ?master_name=NAME")
    scheme = "rediss" if address.lower().startswith("sentinels") else "redis"
    urls = re.split("(?:^|;)sentinels?://", address, flags=re.IGNORECASE)[1:]
    parts = [parse_redis_url(f"{scheme}://{url}?{urlencode(options)}") for url in urls]
    nodes = tuple(
        node for url in urls for node in parse_nodes(url.rpartition("@")[2].partition("/")[0], 26379)
    )
    return replace(
        parts[0],
        kind="sentinel",
        nodes=nodes,
        db=parts[-1].db or parts[0].db,
        master=master,
        sentinel_username=username,
        sentinel_password=password,
    )
