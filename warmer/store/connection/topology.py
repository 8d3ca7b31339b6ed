"""Which server holds a shard: one server, a Sentinel group, or a cluster.

Discovery runs in the background. A read only ever looks at the last answer.
"""

import logging
import random
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from warmer import threads
from warmer.config.settings import RedisSettings
from warmer.store.connection.dialer import Dialer
from warmer.store.connection.server import Health, Server, was_dropped
from warmer.store.connection.wire import Address, Refusal, Wire, pack, show

log = logging.getLogger("warmer")


class Topology:
    """Knows no server. Subclasses fill `primaries`, which has a server for each shard."""

    def __init__(self, settings: RedisSettings, timeout: float) -> None:
        self.primaries: list[Server | None] = [None] * settings.shards
        self.replicas: list[Server] = []
        self.cause = "no server is known"
        self.version = 0
        # Called with some shards, before reads go to a server that may lack their recent writes.
        self.on_doubt: Callable[[set[int]], None] = lambda shards: None
        self.on_ready: Callable[[], None] = lambda: None  # once that server can be asked
        self._settings = settings
        self._timeout = timeout
        self.dialer = Dialer(settings)
        self._servers: dict[Address, Server] = {}
        self._wake = threading.Event()
        self._closed = False

    def wait_known(self, timeout: float) -> None:
        """Wait for the first attempt at discovery."""

    def look_again(self) -> None:
        self._wake.set()

    def server(self, address: Address) -> Server:
        # Nobody tells of a failover behind a single address, so there each connection has to ask.
        return self._servers.get(address) or self._servers.setdefault(
            address,
            Server(address, self.dialer, self._timeout, self._health_changed, isinstance(self, Single)),
        )

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        for server in list(self._servers.values()):
            server.close()

    def doubt(self, *servers: Server) -> set[int]:
        """Returns the shards of these servers."""
        shards = {shard for shard, primary in enumerate(self.primaries) if primary in servers}
        self.on_doubt(shards)
        return shards

    def _health_changed(self, server: Server, health: Health) -> None:
        if health is Health.SUSPECT:
            self.doubt(server)
        elif health is Health.UP:
            self.on_ready()
        self._wake.set()


class Single(Topology):
    def __init__(self, settings: RedisSettings, timeout: float) -> None:
        super().__init__(settings, timeout)
        self.primaries = [self.server(settings.socket or settings.nodes[0])]


class Discovered(Topology):
    """Asks a list of servers in turn, once a second, and more often while a primary is missing."""

    def __init__(self, settings: RedisSettings, timeout: float, dialer: Dialer | None = None) -> None:
        super().__init__(settings, timeout)
        self._informants: list[Address] = list(settings.nodes)
        self._informant_dialer = dialer or self.dialer
        self._wires: dict[Address, Wire] = {}
        self._known = threading.Event()
        threads.start("topology", self._watch)

    def wait_known(self, timeout: float) -> None:
        threads.wait(self._known, timeout)
        self._known.set()  # only the first reads pay for a slow start

    def _questions(self) -> list[bytes]:
        raise NotImplementedError

    def _learn(self, informant: Address, answers: list[Any]) -> None:
        raise NotImplementedError

    def _adopt(self, primaries: Sequence[Address | None], replicas: Sequence[Address] = ()) -> None:
        servers = [self.server(address) if address else None for address in primaries]
        if servers != self.primaries:
            # A slot that moves between live servers loses no writes.
            replaced = [
                old for old, new in zip(self.primaries, servers, strict=True) if old and old is not new
            ]
            failed = [old for old in replaced if old not in servers or old.health is not Health.UP]
            shards = self.doubt(*failed)
            self.primaries = servers
            if failed:
                # Again: until this moment a write, or the replay just queued, could go to the old primary.
                self.on_doubt(shards)
                self.version += 1
                names = ", ".join(sorted({show(address) for address in primaries if address}))
                log.warning("Redis's primary changed: now %s", names, extra={"event": "redis_failover"})
                self.on_ready()
        self.replicas = [self.server(address) for address in replicas]
        for address in set(self._servers) - {*primaries, *replicas}:
            self._servers.pop(address).close()

    def _watch(self) -> None:
        lost = False
        while not self._closed:
            self._wake.clear()
            was_lost, lost = lost, not self._ask()
            if lost and not was_lost:
                event = "discovery_failed" if any(self.primaries) else "redis_down"
                log.warning("Cannot find Redis's primary: %s", self.cause, extra={"event": event})
            elif was_lost and not lost:
                log.warning("Found Redis's primary", extra={"event": "redis_up"})
            self._known.set()
            if not threads.may_linger():
                return self._hang_up(keep=())
            self._hang_up(keep=self._informants)
            settled = all(server and server.health is Health.UP for server in self.primaries)
            if self._wake.wait(1.0 if settled else 0.2) and not self._closed:
                time.sleep(0.05)  # every refusal wakes us, and a full Redis refuses without end
        self._hang_up(keep=())
        self.close()

    def _hang_up(self, keep: Sequence[Address]) -> None:
        for informant in self._wires.keys() - keep:
            self._wires.pop(informant).close()

    def _answers(self, informant: Address) -> list[Any]:
        if not (reused := informant in self._wires):
            self._wires[informant] = self._informant_dialer.open(informant, self._timeout)
        try:
            answers = self._wires[informant].ask(self._questions(), self._timeout)
            if isinstance(answers[0], Refusal):
                raise ConnectionError(answers[0])
        except OSError as error:
            self._wires.pop(informant).close()
            if not (reused and was_dropped(error)):
                raise
            return self._answers(informant)  # it was closed while idle, or its token has ended
        return answers

    def _ask(self) -> bool:
        for informant in list(self._informants):
            try:
                answers = self._answers(informant)
                for answer in answers:
                    if (not answer and answer != []) or isinstance(answer, Refusal):
                        raise ConnectionError(answer or f"it knows no master {self._settings.master!r}")
                self._learn(informant, answers)
                return True
            except (OSError, ValueError, LookupError, TypeError) as error:  # or a reply of another shape
                self.cause = f"asking {show(informant)} failed: {error}"
                self._informants.remove(informant)
                self._informants.append(informant)
        return False


class Sentinel(Discovered):
    def __init__(self, settings: RedisSettings, timeout: float) -> None:
        self._epoch = -1
        super().__init__(settings, timeout, Dialer(settings, sentinel=True))

    def _questions(self) -> list[bytes]:
        name = self._settings.master
        return [pack(("SENTINEL", ask, name)) for ask in ("GET-MASTER-ADDR-BY-NAME", "REPLICAS", "MASTER")]

    def _learn(self, informant: Address, answers: list[Any]) -> None:
        (host, port), listed, master = answers
        primary = (host.decode(), int(port))
        epoch = int(_fields(master)[b"config-epoch"])
        current = self.primaries[0]
        # A sentinel that missed a failover still names the old primary.
        if epoch >= self._epoch or not current or current.health is not Health.UP:
            self._epoch = epoch
            healthy = [
                (replica[b"ip"].decode(), int(replica[b"port"]))
                for replica in map(_fields, listed)
                if b"s_down" not in replica[b"flags"]  # one that is being promoted still serves
            ]
            # Each process keeps to one replica while it can.
            known = [server.address for server in self.replicas]
            healthy.sort(
                key=lambda address: known.index(address) if address in known else 99 + random.random()
            )
            self._adopt([primary], [address for address in healthy if address != primary])
        self._informants.append(self._informants.pop(0))


class Cluster(Discovered):
    def __init__(self, settings: RedisSettings, timeout: float, slots: Sequence[int]) -> None:
        self._slots = slots
        super().__init__(settings, timeout)

    def _questions(self) -> list[bytes]:
        return [pack(("CLUSTER", "SLOTS"))]

    def _learn(self, informant: Address, answers: list[Any]) -> None:
        if not answers[0]:
            raise ConnectionError("it serves no slots")
        # A server that does not know its own address leaves the host empty.
        ranges = [
            (first, last, ((owner[0] or b"").decode() or informant[0], int(owner[1])))
            for first, last, owner, *_ in answers[0]
        ]
        owners = [
            next((at for first, last, at in ranges if first <= slot <= last), None) for slot in self._slots
        ]
        self._adopt(owners)
        members = {*self._settings.nodes, *(address for _, _, address in ranges)}
        self._informants = [informant, *(members - {informant})]


def _fields(pairs: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(pairs[::2], pairs[1::2], strict=True))


def connect(settings: RedisSettings, timeout: float, slots: Sequence[int]) -> Topology:
    if settings.kind == "sentinel":
        return Sentinel(settings, timeout)
    if settings.kind == "cluster":
        return Cluster(settings, timeout, slots)
    return Single(settings, timeout)
