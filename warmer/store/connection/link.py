"""Runs commands on the servers that hold their shards, within a deadline."""

import contextlib
import copy
import logging
import math
import re
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from warmer.errors import RedisUnavailable
from warmer.store.connection import scripts
from warmer.store.connection.distance import Distance
from warmer.store.connection.scripts import Command
from warmer.store.connection.server import Health, Server
from warmer.store.connection.topology import Topology
from warmer.store.connection.wire import Refusal, pack

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from warmer.store.connection.async_link import AsyncLink

log = logging.getLogger("warmer")

_SLOWEST_UPLOAD = 10e6  # bytes a second; a large write gets time in proportion
_MOST_LAG = 1.75  # with the time for which a replica's answer is kept, the 2 s in which a change is seen
_MOST_TRIES = 10
_UP = Health.UP
_DENIED_IN_SCRIPT = re.compile(
    "user executing the script|ACL failure in script|command called from.* script|^NOPERM.* key"
)
_ASKING = pack(("ASKING",))


class Link:
    """`timeout` bounds a read. Other calls are patient: they get twice that, and wait out a suspicion.

    A call that fails yields a `RedisUnavailable` in place of its reply, so that one lost shard does not
    fail the calls to the others.
    """

    def __init__(self, topology: Topology, timeout: float, prefer_replica: bool = False) -> None:
        self.topology = topology
        self.timeout = timeout
        self.on_script_denied: Callable[[], object] = lambda: None  # at most once a minute
        self.distance = Distance()
        self._prefer_replica = prefer_replica
        self._complained: dict[str, float] = {}
        self._on_loops: dict[AbstractEventLoop, AsyncLink] = {}

    def with_timeout(self, timeout: float) -> "Link":
        """Another link over the same connections."""
        if timeout == self.timeout:
            return self
        other = copy.copy(self)
        other.timeout = timeout
        return other

    def on_this_loop(self) -> "AsyncLink":
        import asyncio

        loop = asyncio.get_running_loop()
        if (link := self._on_loops.get(loop)) is None:
            from warmer.store.connection.async_link import AsyncLink

            for ended in [each for each in list(self._on_loops) if each.is_closed()]:
                self._close_on(ended)
            link = self._on_loops[loop] = AsyncLink(self)
        return link

    def close(self) -> None:
        for loop in list(self._on_loops):
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._close_on, loop)
        self.topology.close()

    def _close_on(self, loop: "AbstractEventLoop") -> None:
        if link := self._on_loops.pop(loop, None):
            link.close()

    def run(self, calls: Sequence[Command], on_sent: Callable[[], object] | None = None) -> list[Any]:
        """Replies in order. A script's reply is decoded. `on_sent` is called before any is waited for."""
        if not calls:
            return []
        if None in self.topology.primaries:
            self.topology.wait_known(self.timeout * 2)
        primaries = self.topology.primaries
        replies = self._exchange(calls, [primaries[call.shard] for call in calls], True, on_sent)
        again = {}
        for at, call in enumerate(calls):
            if call.call and (reply := replies[at]).__class__ is bytes:
                replies[at] = scripts.decode(reply)
            elif call.call and reply.__class__ is list:  # the script needs more keys
                replies[at] = RedisUnavailable("the keys that a script needs kept changing")
                if call.call.tries < _MOST_TRIES:
                    again[at] = call.call.again(reply)
        for at, reply in zip(again, self.run(list(again.values())), strict=True) if again else ():
            replies[at] = reply
        return replies

    def require(self, calls: Sequence[Command]) -> list[Any]:
        """Like `run`, but raises if any call failed."""
        replies = self.run(calls)
        for reply in replies:
            if isinstance(reply, RedisUnavailable):
                raise reply
        return replies

    def one(self, call: Command) -> Any:
        return self.require([call])[0]

    def reading_server(self, shard: int, replica_ok: bool) -> Server | None:
        primary = self.topology.primaries[shard]
        primary_up = primary is not None and primary.health is _UP
        if replica_ok and (self._prefer_replica or not primary_up):
            # With the primary away, one that had kept up until then.
            since = (primary.failing_since if primary and not primary_up else time.monotonic()) - _MOST_LAG
            for replica in self.topology.replicas:
                if replica.health is _UP and replica.current_at >= since:
                    return replica
        return primary if primary_up else None

    def check_replicas(self, tick: Command, offset: float) -> bool:
        """Call just after a heartbeat. `tick` reads a server's latest. False if a replica is behind."""
        seen_at, replicas = time.monotonic(), list[Server | None](self.topology.replicas)
        replies = self._exchange([tick] * len(replicas), replicas, patient=False)
        for replica, reply in zip(replicas, replies, strict=True):
            if replica and not isinstance(reply, RedisUnavailable):
                replica.current_at = float(reply or -math.inf) - offset
        return all(
            each.current_at > seen_at - 0.5 or each.health is not _UP for each in self.topology.replicas
        )

    def read(self, calls: Sequence[Command], replica_ok: bool) -> tuple[list[Any], bool]:
        """Replies to read-only calls, and whether a replica gave them."""
        if len(calls) == 1 and not self.topology.replicas:
            return [self._read_one(calls[0])], False
        if not calls:
            return [], False
        servers = [self.reading_server(call.shard, replica_ok) for call in calls]
        replies = self._exchange(calls, servers, patient=False)
        if not self.topology.replicas:
            return replies, False
        # Only Sentinel has replicas, and it has one shard.
        server = servers[0]
        if server and isinstance(replies[0], RedisUnavailable):
            other = self.reading_server(0, replica_ok and server is self.topology.primaries[0])
            if other and other is not server:
                server = other
                replies = self._exchange(calls, [server] * len(calls), patient=False)
        return replies, server is not self.topology.primaries[0]

    def _read_one(self, call: Command) -> Any:
        """The usual read, with as little as possible around the socket."""
        server, packed, timeout = self.topology.primaries[call.shard], call.packed, self.timeout
        if server is None or server.health is not _UP:
            return None
        try:
            (reply,) = server.receive(server.send(packed, timeout), packed, 1, timeout)
        except OSError as error:
            return self._failed(server, error, patient=False)
        return reply if reply.__class__ is list else self._mend(call, server, reply, patient=False)

    def _exchange(
        self,
        calls: Sequence[Command],
        servers: list[Server | None],
        patient: bool,
        on_sent: Callable[[], object] | None = None,
    ) -> list[Any]:
        started = time.monotonic()
        if len(calls) == 1 and not on_sent:
            (call,), (server,) = calls, servers
            (reply,) = self._receive(
                server, self._send(server, call.packed, patient), call.packed, 1, patient
            )
            if reply.__class__ is not RedisUnavailable:
                self.distance.observe(started)
            return [self._mend(call, server, reply, patient) if reply.__class__ is Refusal else reply]
        groups: dict[Server | None, list[int]] = {}
        for index, server in enumerate(servers):
            groups.setdefault(server, []).append(index)
        # Everything is sent before anything is awaited, so that servers work, and time out, side by side.
        packs = {server: b"".join([calls[i].packed for i in group]) for server, group in groups.items()}
        sent = {server: self._send(server, packed, patient) for server, packed in packs.items()}
        if on_sent:
            on_sent()
        replies: list[Any] = [None] * len(calls)
        for server, group in groups.items():
            waited = time.monotonic() - started if len(groups) > 1 else 0.0
            answers = self._receive(server, sent[server], packs[server], len(group), patient, waited)
            for index, answer in zip(group, answers, strict=True):
                replies[index] = answer
        return [self._mend(*each, patient) for each in zip(calls, servers, replies, strict=True)]

    def _limit(self, packed: bytes, patient: bool) -> float:
        if not patient:
            return self.timeout
        return self.timeout * 2 + (len(packed) / _SLOWEST_UPLOAD if len(packed) > 16384 else 0.0)

    def _send(self, server: Server | None, packed: bytes, patient: bool) -> Any:
        if server is None:
            primary = next(filter(None, self.topology.primaries), None)
            if primary and primary.health is not _UP:
                return primary.error()
            return RedisUnavailable(f"Redis is unreachable: {self.topology.cause}")
        if server.health is not _UP and not server.usable(patient):
            return server.error()
        try:
            return server.send(packed, self._limit(packed, patient))
        except OSError as error:
            return self._failed(server, error, patient)

    def _receive(
        self, server: Server | None, sent: Any, packed: bytes, count: int, patient: bool, waited: float = 0.0
    ) -> list[Any]:
        if server is None or isinstance(sent, RedisUnavailable):
            return [sent] * count
        limit = self._limit(packed, patient)
        try:
            return server.receive(sent, packed, count, max(limit - waited, limit / 4))
        except OSError as error:
            return [self._failed(server, error, patient)] * count

    def _ask(self, server: Server | None, packed: bytes, count: int, patient: bool) -> list[Any]:
        return self._receive(server, self._send(server, packed, patient), packed, count, patient)

    def _failed(self, server: Server, error: OSError, patient: bool) -> RedisUnavailable:
        server.failed(error, confirmed=patient and isinstance(error, TimeoutError))
        return server.error()

    def _mend(self, call: Command, server: Server | None, reply: Any, patient: bool) -> Any:
        """Deal with an error reply: load the script, follow the slot, or give up."""
        for _ in range(3):
            if not isinstance(reply, Refusal):
                return reply
            code, _, rest = str(reply).partition(" ")
            if code == "NOSCRIPT" and call.call:
                load = pack(("SCRIPT", "LOAD", call.call.declaration.script.source))
                loaded, reply = self._ask(server, load + call.packed, 2, patient)
                reply = loaded if isinstance(loaded, Refusal) else reply
            elif code == "MOVED" and server and len(self.topology.primaries) > 1:
                self.topology.look_again()
                server = self._redirected(server, rest)
                reply = self._ask(server, call.packed, 1, patient)[0]
            elif code == "ASK" and server and not patient:
                # Writes do not follow: on a half-moved slot, a script would take the keys that have
                # not arrived yet for absent, and an invalidation would miss them.
                reply = self._ask(self._redirected(server, rest), _ASKING + call.packed, 2, patient)[1]
            else:
                break
        if not isinstance(reply, Refusal):
            return reply
        self.topology.look_again()
        self._complain(str(reply))
        return RedisUnavailable(f"Redis refused a command: {reply}")

    def _redirected(self, server: Server, redirect: str) -> Server:
        host, _, port = redirect.split()[1].rpartition(":")
        return self.topology.server((host or server.address[0], int(port)))

    def _complain(self, refusal: str) -> None:
        denied = _DENIED_IN_SCRIPT.search(refusal)
        code = "denied" if denied else refusal.partition(" ")[0]
        if time.monotonic() >= self._complained.get(code, 0.0):
            self._complained[code] = time.monotonic() + 60
            log.warning("Redis refused a command: %s", refusal, extra={"event": "redis_refused"})
            if denied:
                self.on_script_denied()
