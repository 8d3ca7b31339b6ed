"""From a schedule to Celery's broker settings, and what warmer asks of a broker connection."""

import contextlib
import ssl
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

import redis
from kombu import Connection
from kombu.exceptions import OperationalError

from warmer.access.login import Login
from warmer.access.tls import least_version
from warmer.config import broker_faults
from warmer.config.private import ensure_private_dir
from warmer.config.secrets import Secret
from warmer.config.settings import RedisSettings, Schedule, Tls
from warmer.errors import ScheduleError, WarmerError
from warmer.worker.login import Credentials, broker_server

RECONNECT_WAIT = 0.25
CONNECT_TIMEOUT = 1.5
SOCKET_TIMEOUT = 3.0  # above the second for which a worker blocks on its queue
SENTINEL_TIMEOUT = 0.5

_REDIS_SCHEMES = ("redis", "rediss", "redis+socket", "sentinel")


class UnusableBroker(WarmerError):
    """The broker can never work as it is named, so there is no point in waiting for it."""


def queue_name(schedule: Schedule) -> str:
    return f"{schedule.namespace}.warmer"


def broker_settings(schedule: Schedule) -> dict[str, Any]:
    """The `broker_*` settings of a Celery app that serves `schedule`."""
    if faults := broker_faults(schedule):
        raise ScheduleError(faults)
    if server := broker_server(schedule):
        if server.kind == "private" and server.socket:
            ensure_private_dir(server.socket)  # or another user could pose as the broker
        url, tls = _url_of(server), server.tls
    else:
        # For Flower's Broker page, which connects by itself and not through `VerifiedConnection`.
        url, tls = str(schedule.broker), Tls() if str(schedule.broker).startswith("rediss:") else None
    options: dict[str, Any] = {"interval_start": RECONNECT_WAIT, "interval_max": RECONNECT_WAIT}
    scheme = url.partition(":")[0]
    if scheme in _REDIS_SCHEMES:
        options |= {
            "global_keyprefix": f"{schedule.namespace}:celery:",
            "socket_timeout": SOCKET_TIMEOUT,
            "socket_connect_timeout": CONNECT_TIMEOUT,
            "socket_keepalive": True,
            "health_check_interval": 2,
            "ack_emulation": False,  # a lost nudge is sent again, so none is worth restoring
        }
    if scheme == "sentinel":
        options |= _sentinel_options(url, server or schedule.redis, tls)
    return {
        "broker_url": url,
        "broker_use_ssl": _tls_options(tls) or False,
        "broker_transport_options": options,
        "broker_connection_timeout": CONNECT_TIMEOUT,
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_channel_error_retry": True,  # a demoted or full Redis answers with errors, then recovers
    }


def _url_of(server: RedisSettings) -> str:
    login = ""
    if server.username or server.password:
        login = f"{quote(server.username or '', safe='')}:{quote(server.password or '', safe='')}@"
    if server.socket:
        return f"redis+socket://{login}{quote(server.socket)}?virtual_host={server.db}"
    scheme = "sentinel" if server.kind == "sentinel" else "rediss" if server.tls else "redis"
    return ";".join(
        f"{scheme}://{login}{f'[{host}]' if ':' in host else host}:{port}/{server.db}"
        for host, port in server.nodes
    )


def _tls_options(tls: Tls | None) -> dict[str, Any]:
    """In redis-py's words."""
    if tls is None:
        return {}
    options = {
        "ssl_cert_reqs": ssl.CERT_REQUIRED if tls.verify else ssl.CERT_NONE,
        "ssl_check_hostname": tls.verify and tls.check_hostname,
        "ssl_ca_certs": tls.ca,
        "ssl_certfile": tls.cert,
        "ssl_keyfile": tls.key,
        "ssl_password": tls.key_password and str(tls.key_password),
        "ssl_ca_path": tls.ca_path,
        "ssl_ca_data": tls.ca_data,
        "ssl_min_version": tls.min_version and least_version(tls.min_version),
        "ssl_ciphers": tls.ciphers,
    }
    return {name: value for name, value in options.items() if value is not None}


def _sentinel_options(url: str, server: RedisSettings, tls: Tls | None) -> dict[str, Any]:
    sentinel: dict[str, Any] = {
        "socket_timeout": SENTINEL_TIMEOUT,
        "socket_connect_timeout": SENTINEL_TIMEOUT,
        "retry": None,  # by default redis-py tries a dead sentinel eleven times before the next
    }
    parts = [urlsplit(each) for each in url.split(";")]
    if named := [name for part in parts for name in parse_qs(part.query).get("master_name", ())]:
        return {"master_name": named[0], "sentinel_kwargs": sentinel}
    if server.master is None:
        raise UnusableBroker("a sentinel:// broker must name its primary (add ?master_name=NAME to the URL)")
    access: dict[str, Any] = {"username": server.sentinel_username, "password": server.sentinel_password}
    if any(isinstance(each, Secret) for each in access.values()):
        access = {"credential_provider": Credentials(Login(**access))}
    access["ssl"] = bool(tls)
    return {"master_name": server.master, "sentinel_kwargs": sentinel | access | _tls_options(tls)}


def refuse_cluster(connection: Connection) -> None:
    """Connects, and raises `UnusableBroker` if the broker turns out to be a node of a Redis Cluster."""
    if connection.transport.driver_type != "redis":
        return
    try:
        connection.ensure_connection(max_retries=0)
        clustered = connection.default_channel.client.info("cluster").get("cluster_enabled")
    except redis.ResponseError:  # an ACL may forbid INFO
        clustered = False
    except OperationalError as error:
        if not (clustered := "SELECT is not allowed in cluster mode" in str(error)):
            raise
    if clustered:
        raise UnusableBroker(
            f"the broker {connection.as_uri()} is a Redis Cluster node, which Celery cannot use "
            "(set `broker` to a single Redis, a Sentinel group or RabbitMQ)"
        )


def drop(connection: Connection) -> None:
    """Closes a connection that may be broken."""
    with contextlib.suppress(Exception):
        connection.collect(socket_timeout=CONNECT_TIMEOUT)
