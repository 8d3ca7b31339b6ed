"""The subscription on which a reader hears that other processes changed values."""

import logging
import threading
import time
from contextlib import closing
from typing import NamedTuple, Protocol

from warmer.store.clock import Clock
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.connection.server import Health, Server
from warmer.store.connection.wire import Refusal, Wire, pack
from warmer.store.layout import Layout

log = logging.getLogger("warmer")

_PING = pack(("PING",))
_PING_EVERY = 0.5
_PONG_WITHIN = 1.0


class Change(NamedTuple):
    kind: str  # changed, softened, dropped, cleared or tagged
    cache: str  # empty for tags, which reach every cache
    names: list[str]  # keys or tags


class Listener(Protocol):
    def apply(self, change: Change) -> None: ...

    def subscribed(self, missed_nothing: bool) -> None: ...

    def unsubscribed(self) -> None: ...


class Subscription:
    def __init__(self, link: Link, layout: Layout, clock: Clock, me: str, listener: Listener) -> None:
        self._link = link
        self._layout = layout
        self._clock = clock
        self._me = me.encode()
        self._listener = listener
        self._stop = threading.Event()
        self._sure_until = 0.0
        self._refused = False
        self.tried = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="warmer-changes", daemon=True).start()

    def close(self) -> None:
        self._stop.set()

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
        timeout = self._link.timeout
        try:
            with closing(server.dialer.open(server.address, timeout)) as wire:
                wire.send(pack(("SUBSCRIBE", self._layout.channel)), timeout)
                if self._was_refused(wire.receive(1, timeout)[0]):
                    return
                self._listener.subscribed(self._catch_up())
                self.tried.set()
                try:
                    self._listen(wire, version)
                except ConnectionError:
                    # It may be a restart from a snapshot, too quick for any other call to notice.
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
        since = {"since": self._sure_until}
        calls = [
            scripts.evaluate("history", at, f"{key}@born", since)
            for at, key in enumerate(self._layout.prefixes)
        ]
        logs = self._link.run(calls)
        whole = self._sure_until > 0 and all(isinstance(messages, list) for messages in logs)
        for message in [message for messages in logs for message in messages] if whole else ():
            self._deliver(message)
        self._sure_until = self._clock.now()
        return whole

    def _listen(self, wire: Wire, version: int) -> None:
        """A half-open connection is silent too, so only a pong shows that nothing was missed."""
        pinged_at, answered = time.monotonic(), True
        while not self._stop.is_set() and self._link.topology.version == version:
            waited = time.monotonic() - pinged_at
            if answered and waited >= _PING_EVERY:
                wire.send(_PING, _PONG_WITHIN)
                pinged_at, answered = time.monotonic(), False
            elif not answered and waited > _PONG_WITHIN:
                return
            try:
                reply = wire.receive(1, _PING_EVERY / 2)[0]
            except TimeoutError:
                continue
            if not isinstance(reply, list):
                return
            if reply[0] == b"pong":
                answered, self._sure_until = True, self._clock.now()
            elif reply[0] == b"message":
                self._deliver(reply[2])

    def _deliver(self, message: bytes) -> None:
        try:
            sender, kind, cache, names, *_ = scripts.decode(message)
            change = Change(kind.decode(), cache.decode(), [name.decode() for name in names])
        except (ValueError, TypeError, AttributeError):
            return  # not one of ours
        if sender != self._me:
            self._listener.apply(change)
