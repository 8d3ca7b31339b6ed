"""Has the broker's connections log in with the latest password or token, and use the schedule's TLS."""

import contextlib
import functools
from collections.abc import Iterable
from typing import Any

import redis
from kombu import Connection
from kombu.connection import ConnectionPool, PooledConnection
from kombu.utils.url import url_to_parts
from redis.credentials import CredentialProvider

from warmer.access.login import FIRST_TOKEN_WITHIN, Login, Words
from warmer.access.tls import Securer
from warmer.config import RedisSettings, Schedule
from warmer.config.secrets import Secret, current
from warmer.worker.tls import VerifiedConnection

_TLS_WITHIN = 5.0


class _UrlLogin(Login):
    def __init__(self, url: Secret) -> None:
        super().__init__(None, None)
        self._url = url

    def words(self, timeout: float) -> Words:
        return Login(*url_to_parts(current(self._url).partition(";")[0])[3:5]).words(timeout)


class Credentials(CredentialProvider):
    def __init__(self, login: Login) -> None:
        self._login = login

    def get_credentials(self) -> Any:
        try:
            return self._login.words(FIRST_TOKEN_WITHIN)
        except ConnectionError as error:
            raise redis.ConnectionError(str(error)) from None


class _Renewing(redis.connection.AbstractConnection):
    """Mixed into a redis-py connection, which then moves to each new token before its next command."""

    login: Login
    token: Words = ()
    _login_unanswered = False

    def log_in(self) -> None:
        self.token, self._login_unanswered = self.login.token(FIRST_TOKEN_WITHIN), False
        try:
            self.on_connect()
        except redis.AuthenticationError:
            self.login.refused()
            raise

    def check_health(self) -> None:
        if renewal := self._renewal():
            self.send_command(*renewal, check_health=False)
            try:
                self.read_response(disconnect_on_error=False)
            except redis.AuthenticationError:
                self.login.refused()  # the former login still stands
        super().check_health()

    def renew_subscribed(self, patterns: Iterable[bytes]) -> None:
        """A subscriber may log in only between subscriptions. One write leaves the least gap."""
        if not self._login_unanswered and (renewal := self._renewal()):
            self._login_unanswered = True
            commands = [("PUNSUBSCRIBE",), renewal, ("PSUBSCRIBE", *patterns)]
            self.send_packed_command(self.pack_commands(commands), check_health=False)

    def read_response(self, *args: Any, **options: Any) -> Any:
        """Keeps the answer to a subscriber's login from kombu, which takes every reply for a message."""
        if self._login_unanswered:
            try:
                reply = super().read_response(*args, **options | {"disconnect_on_error": False})
            except redis.AuthenticationError as error:
                reply = error  # which redis-py 6 returns, if it has read ahead
            if isinstance(reply, redis.AuthenticationError):
                self.login.refused()
            elif reply != b"OK":
                return reply
            self._login_unanswered = False
        return super().read_response(*args, **options)

    def _renewal(self) -> Words:
        """The command that is due, once for each token."""
        former, self.token = self.token, self.login.token()
        return ("AUTH", *self.token) if self._sock and self.token != former else ()


class _Secured(redis.Connection):
    """Mixed into a redis-py connection, which then accepts the same certificates as the store's do."""

    securer: Securer

    def _connect(self) -> Any:
        dial = functools.partial(redis.Connection._connect, self)
        return self.securer.connect(dial, self.host, _TLS_WITHIN)


def renew_subscriptions(connection: Connection) -> None:
    """Moves those to a new token, since they send no commands that would."""
    for channel in connection.transport.channels if connection.transport.driver_type == "redis" else ():
        subscriber = vars(channel).get("subclient")
        if subscriber and subscriber.patterns and isinstance(subscriber.connection, _Renewing):
            prefix = channel.global_keyprefix.encode()
            subscriber.connection.renew_subscribed([prefix + each for each in subscriber.patterns])


def broker_server(schedule: Schedule) -> RedisSettings | None:
    """None for a broker that is named by a URL alone."""
    return None if isinstance(schedule.broker, str) else schedule.broker or schedule.redis


def connection_class(schedule: Schedule) -> type[Connection]:
    if isinstance(schedule.broker, Secret):
        return _connection_class(_UrlLogin(schedule.broker), None)
    if server := broker_server(schedule):
        login = Login(server.username, server.password, server.credential_provider)
        return _connection_class(login, Securer.of(server))
    return VerifiedConnection


def _connection_class(login: Login, securer: Securer | None) -> type[Connection]:
    def secured(kind: type) -> type:
        return type(kind.__name__, (_Secured, kind), {"securer": securer}) if securer else kind

    def account() -> tuple[str | None, str | None]:
        words: Words = ()
        with contextlib.suppress(ConnectionError):
            words = login.words(0.0)
        user, password = (None, None, *words)[-2:]
        return user, password

    @functools.cache
    def redis_transport(base: Any) -> type:
        class Channel(base.Channel):
            def _connparams(self, asynchronous: bool = False) -> Any:
                params = super()._connparams(asynchronous)
                kind = secured(params["connection_class"])
                return params | {
                    "connection_class": type(kind.__name__, (_Renewing, kind), {"login": login}),
                    "redis_connect_func": _Renewing.log_in,
                    "credential_provider": Credentials(login),
                    "username": None,
                    "password": None,
                }

            def _sentinel_managed_pool(self, asynchronous: bool = False) -> Any:
                pool = super()._sentinel_managed_pool(asynchronous)
                for each in (sentinel.connection_pool for sentinel in pool.sentinel_manager.sentinels):
                    each.connection_class = secured(each.connection_class)
                return pool

        return type(base.__name__, (base,), {"Channel": Channel})

    class LoginConnection(VerifiedConnection):
        def _init_params(self, *, transport: Any, **params: Any) -> None:
            user, password = account()
            if transport in ("redis", "rediss", "sentinel"):
                params |= {"userid": user, "password": password}  # Flower's Broker page connects with these
            elif transport in ("amqp", "amqps", "pyamqp") and password:
                params |= {"userid": user, "password": lambda: account()[1]}
            super()._init_params(transport=transport, **params)

        def get_transport_cls(self) -> Any:
            transport = super().get_transport_cls()
            return redis_transport(transport) if transport.driver_type == "redis" else transport

        def Pool(self, limit: int | None = None, **options: Any) -> ConnectionPool:
            return LoginPool(self, limit, **options)

    class LoginPool(ConnectionPool):
        """kombu's fills itself with plain connections, which would keep their first login for ever."""

        def new(self) -> Connection:
            return Pooled(self, **dict(self.connection._info(resolve=False)))

    class Pooled(PooledConnection, LoginConnection):
        pass

    return LoginConnection
