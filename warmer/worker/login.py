"""Has each new connection to the broker log in with what the schedule's secret files hold by then."""

import re
from collections.abc import Callable
from typing import Any

from kombu import Connection
from kombu.utils.url import url_to_parts
from redis.credentials import CredentialProvider

from warmer.config import Schedule
from warmer.config.secrets import Secret, current
from warmer.worker.tls import VerifiedConnection

Login = tuple[str | None, str | None]


class Credentials(CredentialProvider):
    def __init__(self, read: Callable[[], Login]) -> None:
        self.read = read

    def get_credentials(self) -> Any:
        user, password = self.read()
        return (user, password or "") if user else (password,) if password else ()


def credentials_of(user: str | None, password: str | None) -> Credentials | None:
    """None unless one of them comes from a file."""
    if isinstance(user, Secret) or isinstance(password, Secret):
        return Credentials(lambda: (current(user), current(password)))
    return None


def connection_class(schedule: Schedule) -> type[Connection]:
    broker, server = schedule.broker, schedule.redis
    credentials = None if broker else credentials_of(server.username, server.password)
    if isinstance(broker, Secret):
        credentials = Credentials(lambda: url_to_parts(current(broker).partition(";")[0])[3:5])
    return _rotating(credentials) if credentials else VerifiedConnection


def _rotating(credentials: Credentials) -> type[Connection]:
    class RotatingConnection(VerifiedConnection):
        def _init_params(self, *, hostname: str | None, transport: Any, ssl: Any, **params: Any) -> None:
            user, password = credentials.read()
            if transport in ("redis", "rediss", "sentinel"):
                params |= {"userid": user, "password": password, "credential_provider": credentials}
                # kombu would give redis-py the login of a socket's URL too, and it takes only one.
                hostname = hostname and re.sub("^socket://[^/]*@", "socket://", hostname)
            elif transport in ("amqp", "amqps", "pyamqp") and password:
                params |= {"userid": user, "password": lambda: credentials.read()[1]}
            super()._init_params(hostname=hostname, transport=transport, ssl=ssl, **params)

    return RotatingConnection
