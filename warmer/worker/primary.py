"""Notices that a broker connection leads to a Redis that is no longer the primary.

A failover need not close any connection. A former primary still takes subscriptions and PUBLISH, so a
process that only listens, or only sends events, would never meet an error.
"""

import contextlib
import time

import redis
from kombu import Connection

from warmer.worker.broker import RECONNECT_WAIT

_PROBE_KEY = "_warmer.primary"  # never set


class PrimaryMoved(ConnectionError):
    """The connection must be dropped. A new one may reach the new primary."""


class PrimaryWatch:
    """For an open connection. Make it before the connection is used, so that both reach the same server."""

    def __init__(self, connection: Connection) -> None:
        self._channel = connection.default_channel if connection.transport.driver_type == "redis" else None
        self._address: tuple[str, int] | None = None
        self._ask_at = 0.0
        if self._channel and connection.transport_cls == "sentinel":
            # The address that this connection was made to, which a fresh question might already miss.
            self._address = self._channel.client.connection_pool.master_address
        self.check()

    def check(self) -> None:
        """Raises PrimaryMoved, or the connection's own error."""
        if self._address:
            self._ask_sentinels()
        elif self._channel:
            self._try_a_write()

    def _ask_sentinels(self) -> None:
        assert self._channel
        if time.monotonic() < self._ask_at:
            return
        try:
            with contextlib.suppress(redis.ConnectionError):  # none of them knows
                if self._channel.pool.get_master_address() != self._address:
                    raise PrimaryMoved("the sentinels have named a new primary")
        finally:
            self._ask_at = time.monotonic() + RECONNECT_WAIT

    def _try_a_write(self) -> None:
        """DEL is let through by a full Redis, and by an ACL that forbids ROLE and INFO."""
        assert self._channel
        try:
            with self._channel.conn_or_acquire() as client:
                client.delete(_PROBE_KEY)
        except redis.ReadOnlyError:
            raise PrimaryMoved("the broker is a read-only replica") from None
        except redis.ResponseError:
            return  # any other refusal says nothing of the server's role
