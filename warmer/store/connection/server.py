"""One Redis server: its idle connections, and the breaker that keeps reads away when it is down.

A failed call only raises a suspicion, since a stalled event loop or one huge value looks the same as a
dead server. Reads skip the server from that moment, and a probe on a new connection gives the verdict.
"""

import contextlib
import enum
import logging
import math
import threading
import time
from collections.abc import Callable
from typing import Any

from warmer import threads
from warmer.errors import RedisUnavailable
from warmer.store.connection.dialer import Dialer
from warmer.store.connection.exchange import Demoted, Exchange
from warmer.store.connection.wire import Address, Wire, pack, serves_reads, show

log = logging.getLogger("warmer")

_PING = pack(("PING",))
_PROBE_EVERY = 0.1
_MOST_IDLE = 64


Sent = tuple[Wire, Exchange, bool]
"""A call under way, with whether its connection had been idle."""


class Health(enum.Enum):
    UP = "up"
    SUSPECT = "suspect"
    DOWN = "down"


class Server:
    def __init__(
        self,
        address: Address,
        dialer: Dialer,
        timeout: float,
        on_change: Callable[["Server", Health], None],
        primary_only: bool,
    ) -> None:
        self.address = address
        self.dialer = dialer
        self.health = Health.UP
        self.generation = 0  # of the connections that may be used again
        self.demotions = 0
        self.failing_since = 0.0  # on the monotonic clock, while it is not up
        self.current_at = -math.inf  # a replica has all that its primary had at this monotonic time
        self._primary_only = primary_only
        self._timeout = timeout
        self._on_change = on_change
        self._cause = ""
        self._idle: list[tuple[Wire, Exchange]] = []
        self._lock = threading.Lock()
        self._judged = threading.Event()
        self._closed = threading.Event()

    def usable(self, patient: bool) -> bool:
        """Whether to send. A patient caller waits out a suspicion; a read does not."""
        if patient and self.health is Health.SUSPECT:
            self.await_verdict()
        return self.health is Health.UP

    def given_up(self) -> bool:
        """Whether a probe has found the server down."""
        return self.health is Health.DOWN and self._judged.is_set()

    def await_verdict(self) -> None:
        if self.health is not Health.UP:
            threads.wait(self._judged, self._timeout * 1.5)

    def error(self) -> RedisUnavailable:
        return RedisUnavailable(f"Redis at {show(self.address)} is unreachable: {self._cause}")

    def send(self, packed: bytes, timeout: float) -> Sent:
        """Start a call."""
        try:
            wire, exchange = self._idle.pop()
        except IndexError:
            return self._send_anew(packed, timeout)
        try:
            wire.send(exchange.frame(packed), timeout)
        except BaseException as error:
            wire.close()
            if not was_dropped(error):
                raise
            return self._send_anew(packed, timeout)
        return wire, exchange, True

    def receive(self, sent: Sent, packed: bytes, count: int, timeout: float) -> list[Any]:
        wire, exchange, reused = sent
        try:
            replies = exchange.accept(wire.receive(count + exchange.extra, timeout))
        except BaseException as error:
            wire.close()
            if not (reused and was_dropped(error)):
                raise
            # The server may have closed the connection while it was idle.
            return self.receive(self._send_anew(packed, timeout), packed, count, timeout)
        if exchange.generation == self.generation and len(self._idle) < _MOST_IDLE:
            self._idle.append((wire, exchange))
        else:
            wire.close()
        return replies

    def exchange(self) -> Exchange:
        """For a new connection."""
        generation = -1 if self._closed.is_set() else self.generation
        return Exchange(self._primary_only, generation, self.dialer.login)

    def failed(self, error: OSError, confirmed: bool = False) -> None:
        """Note a failed call. It is `confirmed` if it already waited as long as a probe would."""
        with self._lock:
            self.demotions += isinstance(error, Demoted)
            if self.health is not Health.UP or self.dialer.inherited:
                return
            self._cause = str(error) or type(error).__name__
            waited = self._timeout * (2 if confirmed else 1) if isinstance(error, TimeoutError) else 0.0
            self.failing_since = time.monotonic() - waited
            self._judged.clear()
            self.health = Health.DOWN if confirmed else Health.SUSPECT
        threads.start("probe", self._probe)

    def drop_connections(self) -> None:
        """Those that are in use, or that belong to an event loop, are closed when they are next handled."""
        self.generation += 1
        idle, self._idle = self._idle, []
        with contextlib.suppress(IndexError):  # one by one, since a caller may still be taking from this list
            while True:
                idle.pop()[0].close()

    def close(self) -> None:
        self._closed.set()
        self.drop_connections()

    def _send_anew(self, packed: bytes, timeout: float) -> Sent:
        exchange = self.exchange()
        wire = self.dialer.open(self.address, timeout)
        try:
            wire.send(exchange.frame(packed), timeout)
        except BaseException:
            wire.close()
            raise
        return wire, exchange, False

    def _answers(self, tries: int = 3) -> bool:
        try:
            (pong,) = self.receive(self._send_anew(_PING, self._timeout), _PING, 1, self._timeout)
        except OSError as error:
            self._cause = str(error) or type(error).__name__
            # Whatever cut the caller's connection may cut the probe's too, and trying again takes no time.
            cut = was_dropped(error) and not isinstance(error, ConnectionRefusedError)
            return cut and tries > 1 and self._answers(tries - 1)
        if not serves_reads(pong):
            self._cause = str(pong)
        return serves_reads(pong)

    def _probe(self) -> None:
        self.drop_connections()
        where = {"redis": show(self.address)}
        outage = False
        while not self._closed.is_set() and not self._answers():
            if self.dialer.inherited:
                return
            if not outage:
                outage = True
                self.health = Health.DOWN
                self._judged.set()
                log.warning("%s", self.error(), extra={"event": "redis_down", **where})
                self._on_change(self, Health.DOWN)
            if not threads.may_linger():
                return
            self._closed.wait(_PROBE_EVERY)
        if self._closed.is_set():
            self._judged.set()
            return
        # Before any read: what answers now may lack the latest invalidations.
        self._on_change(self, Health.SUSPECT)
        if outage:
            log.warning("Redis at %s is back", where["redis"], extra={"event": "redis_up", **where})
        with self._lock:
            self.health = Health.UP
            self._judged.set()
        self._on_change(self, Health.UP)


def was_dropped(error: BaseException) -> bool:
    return isinstance(error, OSError) and not isinstance(error, TimeoutError | Demoted)
