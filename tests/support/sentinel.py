"""A primary and its replicas, watched by real sentinels that fail over quickly."""

import contextlib
from collections import Counter

import redis

from tests.support.process import Service, wait_until
from tests.support.redis_server import RedisServer, quoted


class _Sentinel(RedisServer):
    def _arguments(self):
        return [*super()._arguments(), "--sentinel"]


class SentinelGroup(Service):
    """`servers` hold the data, whatever their present role; `sentinels` watch them."""

    master = "mymaster"

    def __init__(self, *, replicas=1, sentinels=3, sentinel_password=None, down_after=1.0, **server_options):
        self._replicas, self._sentinels, self._down_after = replicas, sentinels, down_after
        self.sentinel_password = sentinel_password
        self._options = server_options

    def _open(self):
        first = self._stack.enter_context(RedisServer(**self._options))
        follow = {"config": first.config | {"replicaof": f"{first.host} {first.port}"}}
        self.servers = [first]
        for _ in range(self._replicas):
            self.servers.append(self._stack.enter_context(RedisServer(**self._options | follow)))
        for replica in self.servers[1:]:
            replica.wait_for_sync()
        watch = {
            "monitor": f"{first.host} {first.port} {self._sentinels // 2 + 1}",
            "down-after-milliseconds": int(self._down_after * 1000),
            "failover-timeout": 3000,
            "auth-user": first.username,
            "auth-pass": first.password and quoted(first.password),
        }
        config = {f"sentinel {name} {self.master}": value for name, value in watch.items() if value}
        self.sentinels = [
            self._stack.enter_context(
                _Sentinel(password=self.sentinel_password, tls=first.tls, config=config)
            )
            for _ in range(self._sentinels)
        ]
        # Sentinels otherwise take seconds to find each other and to notice a change of role.
        self._set_periods("info-period", 500, "publish-period", 100)
        wait_until(self._acquainted, 30, "the sentinels to find every server and each other")
        # A server in an unexpected role is demoted after four of these: leave time for a promotion.
        self._set_periods("publish-period", 1000)

    def _set_periods(self, *periods):
        with contextlib.suppress(redis.ResponseError):  # Redis 6.2 has no such command, and takes its time
            for sentinel in self.sentinels:
                sentinel.admin.execute_command("SENTINEL DEBUG", *periods)

    def _views(self):
        running = [each.admin for each in self.sentinels if each.process.running]
        return [each.execute_command("SENTINEL MASTER", self.master) for each in running]

    def _acquainted(self):
        return all(
            (view["num-slaves"], view["num-other-sentinels"]) == (self._replicas, self._sentinels - 1)
            for view in self._views()
        )

    @property
    def setting(self):
        setting = {"sentinels": [each.address for each in self.sentinels], "master": self.master}
        if self.sentinel_password:
            setting["sentinel_password"] = self.sentinel_password
        return setting | self.servers[0].access

    def primary(self):
        """The server that most sentinels name."""
        [(port, _)] = Counter(view["port"] for view in self._views()).most_common(1)
        return next(server for server in self.servers if server.port == port)

    def replicas(self):
        primary = self.primary()
        return [server for server in self.servers if server is not primary]

    def client(self, **options):
        """A client of the present primary."""
        return self.primary().client(**options)

    def failover(self, *, kill=False):
        """Promotes a replica and returns it. The old primary lives on, unless `kill`."""
        old = self.primary()
        if kill:
            old.kill()
        else:
            order = self.sentinels[0].admin.execute_command
            wait_until(
                lambda: order("SENTINEL", "FAILOVER", self.master),
                30,
                "a replica fit for promotion",
                ignore=redis.ResponseError,
            )
        wait_until(lambda: all(view["port"] != old.port for view in self._views()), 60, "a new primary")
        return self.primary()
