"""The subscription on which a reader hears that other processes changed values.

A half-open connection is silent, and so is one whose process was frozen, or whose server has been replaced.
So silence proves nothing. A pong does: all that was published before its ping has arrived by then. That
includes the latest tick that the heartbeat has seen, unless the two no longer reach the same server.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, NamedTuple, Protocol

from warmer import threads
from warmer.policy.dependencies import EVERY_TAG, of_cache, of_key
from warmer.policy.grace import Grace
from warmer.store.clock import Clock
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.connection.server import Health, Server
from warmer.store.connection.wire import Refusal, Wire, pack, serves_reads
from warmer.store.fleet import Fleet
from warmer.store.layout import Layout

log = logging.getLogger("warmer")

_PING = pack(("PING",))
_PING_EVERY = 0.5
_PONG_WITHIN = 1.0
_CLOCK_ERROR = 0.25
PROOF_LASTS = 1.9  # within the 2 s in which a change is seen, and past the time for the next pong


class Change(NamedTuple):
    kind: str  # changed, dropped, cleared or tagged
    cache: str  # empty for tags, which reach every cache
    names: list[str]  # keys or tags
    grace: Grace | None = None

    @property
    def fences(self) -> bool:
        """Whether a load that began before it is not to be stored."""
        return self.kind != "changed" and not (self.grace and self.grace.within is not None)

    def tags(self) -> list[str]:
        """Those by which it reaches the values that depend on what has changed."""
        if self.kind == "tagged":
            return [*self.names, EVERY_TAG]
        if self.kind == "cleared":
            return [of_cache(self.cache)]
        prefix = of_key(self.cache)
        return [prefix, *[prefix + text for text in self.names]]


class Listener(Protocol):
    def apply(self, change: Change) -> None: ...

    def changed_here(self, change: Change) -> None:
        """One of this process's own loads has replaced some values."""

    def subscribed(self, missed_nothing: bool) -> None: ...

    def alive_until(self, instant: float) -> None:
        """The subscription may be relied on until this monotonic time."""

    def unsubscribed(self) -> None: ...


class _Line:
    """The subscribed connection. It cannot log in again, so under a new token another takes over.

    The successor subscribes before a ping and is read from after the pong. A change may so come twice,
    and none is missed.
    """

    def __init__(self, server: Server, channel: str, timeout: float) -> None:
        self._server, self._channel, self._timeout = server, channel, timeout
        self._token = server.dialer.login.token()
        self._successor: _Line | None = None
        self.wire: Wire = server.dialer.open(server.address, timeout)

    def subscribe(self) -> object:
        return self.wire.ask([pack(("SUBSCRIBE", self._channel))], self._timeout)[0]

    def prepare_successor(self) -> None:
        if self._server.dialer.login.token() == self._token:
            return
        with suppress(OSError):  # this one still works, and the next ping tries again
            self._successor = successor = _Line(self._server, self._channel, self._timeout)
            if not isinstance(successor.subscribe(), Refusal):
                return
        self._drop_successor()

    def hand_over(self) -> None:
        if successor := self._successor:
            self.wire.close()
            self.wire, self._token, self._successor = successor.wire, successor._token, None

    def close(self) -> None:
        self._drop_successor()
        self.wire.close()

    def _drop_successor(self) -> None:
        if self._successor:
            self._successor.close()
        self._successor = None


class Subscription:
    def __init__(
        self, link: Link, layout: Layout, clock: Clock, fleet: Fleet, me: str, listener: Listener
    ) -> None:
        self._link = link
        self._layout = layout
        self._clock = clock
        self._fleet = fleet
        self._me = me.encode()
        self._listener = listener
        self._stop = threading.Event()
        self._sure_until = self._tick = 0.0
        self._refused = False
        self.tried = threading.Event()

    def start(self) -> None:
        threads.start("changes", self._run)

    def close(self) -> None:
        self._stop.set()

    def logs(self) -> list[Any]:
        """What each shard has logged since the subscription was last heard. An empty one notes its age."""
        since = {"since": self._sure_until}
        places = enumerate(self._layout.prefixes)
        return self._link.run([scripts.evaluate("history", at, f"{key}@born", since) for at, key in places])

    def _run(self) -> None:
        topology = self._link.topology
        topology.wait_known(self._link.timeout * 2)
        while not self._stop.is_set():
            version = topology.version
            # A cluster passes every message to every server, so any one will do.
            start = hash(self._me) % len(topology.primaries)
            servers = topology.primaries[start:] + topology.primaries[:start]
            if server := next((server for server in servers if server and server.health is Health.UP), None):
                try:
                    self._session(server, version)
                except Exception:
                    log.exception("The subscription failed", extra={"event": "internal_error"})
                    self._stop.wait(1.0)
            self.tried.set()
            self._stop.wait(1.0 if self._refused else 0.05)

    def _session(self, server: Server, version: int) -> None:
        timeout, demotions = self._link.timeout, server.demotions
        try:
            with closing(_Line(server, self._layout.channel, timeout)) as line:
                asked_at = time.monotonic()
                if self._was_refused(line.subscribe()):
                    return
                self._listener.subscribed(self._sure_until > 0 and self._catch_up())
                self._sure_until = self._clock.now()
                self._listener.alive_until(asked_at + PROOF_LASTS)
                self.tried.set()
                try:
                    self._listen(
                        line, lambda: (self._link.topology.version, server.demotions) == (version, demotions)
                    )
                except ConnectionError:
                    # It may be a failover or a restart from a snapshot, which no other call has noticed.
                    server.drop_connections()
                    self._link.topology.doubt(server)
                    self._link.topology.on_ready()
                    raise
                finally:
                    self._listener.unsubscribed()
        except OSError as error:
            # Later on, this connection alone may be at fault, and reads must go on checking with Redis.
            if not self.tried.is_set():
                server.failed(error)

    def _was_refused(self, reply: object) -> bool:
        if isinstance(reply, Refusal) and not self._refused:
            log.warning(
                "Redis refused the subscription. Its user needs the channel %s to announce changes too: %s",
                self._layout.channel,
                reply,
                extra={"event": "subscription_refused"},
            )
        self._refused = isinstance(reply, Refusal)
        return self._refused

    def _catch_up(self) -> bool:
        """After a restart of Redis, apply all that was dropped since. Returns whether that was possible."""
        logs = self.logs()
        whole = all(isinstance(messages, list) for messages in logs)
        for message in [message for messages in logs for message in messages] if whole else ():
            self._deliver(message)
        return whole

    def _listen(self, line: _Line, still_primary: Callable[[], bool]) -> None:
        pinged_at, answered, published = time.monotonic(), True, 0.0
        # Within a cluster a message may arrive after the pong, and a replaced server is told by discovery.
        self._tick = math.inf if len(self._layout.shards) > 1 else self._clock.now() + _CLOCK_ERROR
        while not self._stop.is_set() and still_primary():
            waited = time.monotonic() - pinged_at
            if answered and waited >= _PING_EVERY:
                line.prepare_successor()
                pinged_at, answered, published = time.monotonic(), False, self._fleet.tick
                line.wire.send(_PING, _PONG_WITHIN)
            elif not answered and waited > _PONG_WITHIN:
                return
            try:
                reply = line.wire.receive(1, _PING_EVERY / 2)[0]
            except TimeoutError:
                continue
            if not serves_reads(reply):
                return
            if not isinstance(reply, list) or reply[0] == b"pong":
                if published > self._tick:
                    raise ConnectionError("the subscription is on another server than the heartbeat")
                answered, self._sure_until = True, self._clock.now()
                self._listener.alive_until(pinged_at + PROOF_LASTS)
                line.hand_over()
            elif reply[0] == b"message":
                self._deliver(reply[2])

    def _deliver(self, message: bytes) -> None:
        try:
            if isinstance(decoded := scripts.decode(message), float | int):
                self._tick = max(self._tick, decoded)
                return
            sender, kind, cache, names, *terms = decoded
            grace = Grace(*terms[0][:2]) if terms else Grace(soft=True) if kind == b"softened" else None
            kind = "dropped" if kind == b"softened" else kind.decode()
            change = Change(kind, cache.decode(), [name.decode() for name in names], grace)
        except (ValueError, TypeError, AttributeError):
            return  # not one of ours
        if sender != self._me:
            self._listener.apply(change)
        elif change.kind == "changed":
            self._listener.changed_here(change)
