"""Builds the settings of Redis and of the origins, and checks the broker against them."""

from dataclasses import replace
from datetime import tzinfo

from warmer.config.addresses import broker_node, is_http
from warmer.config.auth import build_auth
from warmer.config.follow import origin_follow
from warmer.config.http import header_fields
from warmer.config.private import private_socket
from warmer.config.settings import BreakerSettings, OriginSettings, RedisSettings, Schedule, Tls
from warmer.config.shapes import Section
from warmer.config.windows import build_windows
from warmer.errors import Fault

HTTP_RATE = 50.0
CLUSTER_SHARDS = 32

_SENTINEL_ONLY = ("master", "read_from", "sentinel_username", "sentinel_password")


def build_redis(top: Section, path: str) -> RedisSettings:
    given = top.get("redis")
    redis = _from_mapping(given) if isinstance(given, Section) else given
    place = top.nodes.get("redis", top.node).place
    redis = replace(redis or RedisSettings("private", socket=private_socket(path)), place=place)
    return redis


def build_broker(top: Section, redis: RedisSettings) -> str | RedisSettings | None:
    broker: str | RedisSettings | None
    if isinstance(given := top.get("broker"), Section):
        if "cluster" in given:
            given.fault("cluster", "Celery cannot use a Redis Cluster", "use `url` or `sentinels`")
        if "read_from" in given:
            given.fault("read_from", "`read_from` does not apply to a broker", "remove it")
        broker = _from_mapping(given)
        node = broker.nodes[0] if broker and broker.kind == "single" and broker.nodes else None
    else:
        broker, node = given, broker_node(given or "")
    if redis.kind == "cluster" and node in redis.nodes:
        problem = "broker names a node of the Redis Cluster, which Celery cannot use"
        top.report.add(top.nodes["broker"].place, problem, "use a separate single Redis, or RabbitMQ")
    return broker


def _from_mapping(section: Section) -> RedisSettings | None:
    kinds = [name for name in ("url", "sentinels", "cluster") if name in section]
    if len(kinds) > 1:
        section.fault(kinds[1], f"`{kinds[0]}` and `{kinds[1]}` exclude each other", "keep one")
    elif section.nodes and not kinds:
        section.lacks("no server is named", "add `url`, `sentinels` or `cluster`")
    if len(kinds) != 1 or not section.sound(*kinds):
        return None
    if "url" in section:
        redis: RedisSettings = section.get("url")
    else:
        nodes = tuple(dict.fromkeys(node for group in section.get(kinds[0]) for node in group))
        if not nodes:
            section.fault(kinds[0], f"`{kinds[0]}` is empty", "list at least one host:port")
        redis = RedisSettings("sentinel", nodes)
        if "cluster" in section:
            redis = RedisSettings("cluster", nodes, shards=CLUSTER_SHARDS)
    _check_topology(section, redis)
    given = section.pick("username", "password", "credential_provider", "db", "shards", *_SENTINEL_ONLY)
    for name in ("username", "password", "db"):
        if (in_url := getattr(redis, name)) and str(given.get(name, in_url)) != str(in_url):
            section.fault(name, f"`{name}` differs from the one in `url`", "give it once")
    redis = replace(redis, **given, tls=_tls(section, redis))
    if redis.credential_provider is not None and (redis.username or redis.password):
        problem = "`credential_provider` and a user name or password exclude each other"
        section.fault("credential_provider", problem, "have the provider return the user name too")
    return redis


def _check_topology(section: Section, redis: RedisSettings) -> None:
    if redis.kind == "sentinel" and "master" not in section:
        section.lacks("`master` is missing", "add the name that the sentinels watch, such as mymaster")
    for name in _SENTINEL_ONLY:
        if (
            redis.kind != "sentinel"
            and name in section
            and (name, section.get(name)) != ("read_from", "primary")
        ):
            section.fault(name, f"`{name}` applies only with `sentinels`", "remove it")
    if redis.kind != "cluster" and "shards" in section:
        section.fault("shards", "`shards` applies only with `cluster`", "remove it")
    if redis.kind == "cluster" and section.get("db"):
        section.fault("db", "a cluster has only database 0", "remove `db`, and set `namespace`")


def _tls(section: Section, redis: RedisSettings) -> Tls | None:
    given = section.get("tls")
    if given is False and redis.tls:
        section.fault("tls", "`tls` is false, but the URL starts with rediss://", "change one of them")
    if given is None or given is False:
        return redis.tls
    tls = replace(redis.tls or Tls(), **({} if given is True else given.values))
    if redis.socket:
        section.fault("tls", "a Unix socket takes no TLS", "remove `tls`")
    if tls.key and not tls.cert:
        section.fault("tls", "the TLS `key` has no certificate", "add `cert`")
    if tls.key_password and not tls.cert:
        section.fault("tls", "the TLS `key_password` has no certificate", "add `cert`")
    return tls


def broker_faults(schedule: Schedule) -> list[Fault]:
    """What stops beat and workers from running this schedule. A reader needs no broker."""
    if schedule.redis.kind == "cluster" and not schedule.broker:
        problem = "Celery cannot use a Redis Cluster as its broker"
        return [Fault(schedule.redis.place, problem, "set `broker` to a single Redis, or to RabbitMQ")]
    return []


def build_origin(name: str, section: Section, zone: tzinfo) -> OriginSettings:
    values = section.pick("url", "rate", "concurrency", "timeout", "lag")
    if is_http(values.get("url")):
        values.setdefault("rate", HTTP_RATE)
    if headers := section.get("headers"):
        values["headers"] = headers.values
        values["header_fields"] = header_fields(headers)
        if "url" in values and not is_http(values["url"]):
            section.fault("headers", "`headers` apply only to an HTTP origin", "remove them")
    values["auth"] = build_auth(section)
    if breaker := section.get("breaker"):
        values["breaker"] = BreakerSettings(**breaker.values)
    return OriginSettings(
        name, **values, follow=origin_follow(section), windows=tuple(build_windows(section, zone))
    )
