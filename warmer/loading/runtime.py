"""One process's connections, threads and queues. After a fork, the child makes a new one."""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable

from warmer.config import CacheSettings, OriginSettings, Schedule
from warmer.errors import RedisUnavailable
from warmer.loading.bound import BoundCache
from warmer.loading.gate import Gate
from warmer.loading.pacer import Pacer
from warmer.loading.pool import Pool
from warmer.origins import Origins
from warmer.store.budget import Budget
from warmer.store.clock import Clock
from warmer.store.connection import topology
from warmer.store.connection.link import Link
from warmer.store.entries import Entries, Lease
from warmer.store.fleet import Fleet
from warmer.store.invalidations import Invalidations
from warmer.store.layout import Layout

log = logging.getLogger("warmer")

HEARTBEAT = 1.0


class Runtime:
    """`role` is "reader", "worker" or "beat"; any other is not counted in the fleet."""

    def __init__(self, schedule: Schedule, role: str) -> None:
        self.schedule = schedule
        self.me = f"{socket.gethostname()}:{os.getpid()}:{os.urandom(3).hex()}"
        self.clock = Clock()
        self.layout = Layout(schedule)
        # Nobody is waiting on a worker, and a false alarm would cost it more than a slow answer.
        timeout = schedule.redis_timeout if role == "reader" else max(schedule.redis_timeout, 1.0)
        self.link = Link(self._connect(timeout), timeout, schedule.redis.read_from == "replica")
        self.fleet = Fleet(self.link, self.layout, self.clock, role, self.me, schedule.fleet)
        self.origins = Origins(schedule)
        lag = max((each.lag + each.timeout for each in schedule.origins.values() if each.lag), default=0.0)
        self.invalidations = Invalidations(self.link, self.layout, self.me, lag)
        self.link.topology.on_doubt = self.invalidations.doubt
        self.pool = Pool("warmer-load")
        self.greeted = threading.Event()  # the first heartbeat has been tried, and with it the clock set
        self.closed = threading.Event()
        self._bound: dict[int, BoundCache] = {}
        self._gates: dict[str, Gate] = {}
        self._leases: dict[object, tuple[Entries, Lease]] = {}
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        """Begin the heartbeat. Loads need it, to renew their leases."""
        self.repeat("heartbeat", HEARTBEAT, self._heartbeat)

    def repeat(self, name: str, interval: float, work: Callable[[], object]) -> None:
        """Do `work` now and then at intervals, on a thread of its own, until the runtime closes."""

        def loop() -> None:
            while not self.closed.is_set():
                try:
                    work()
                except RedisUnavailable:
                    pass  # already logged, once, where it was noticed
                except Exception:
                    log.exception("The %s failed", name, extra={"event": "internal_error"})
                self.closed.wait(interval)

        self._threads.append(threading.Thread(target=loop, name=f"warmer-{name}", daemon=True))
        self._threads[-1].start()

    def bind(self, cache: CacheSettings) -> BoundCache:
        # No lock: binding may import a module that itself reads a cache.
        if (bound := self._bound.get(id(cache))) is None:
            bound = self._bound.setdefault(
                id(cache), BoundCache(cache, self.link, self.layout, self.origins, self.me)
            )
            self.invalidations.register(cache.name, bound.entries)
        return bound

    def gate(self, origin: OriginSettings) -> Gate:
        return self._gates.get(origin.name) or self._gates.setdefault(origin.name, self._make_gate(origin))

    def budget(self, origin: OriginSettings) -> Budget:
        return Budget(self.link, self.layout, origin, self.me)

    def hold(self, load: object, entries: Entries, lease: Lease) -> None:
        """Renew a lease until `let_go`."""
        self._leases[load] = entries, lease

    def let_go(self, load: object) -> None:
        self._leases.pop(load, None)

    def before_fallback(self, error: BaseException) -> None:
        """Called when a read is about to hide a failure. `warmer.testing` raises it instead."""

    def close(self) -> None:
        if self.closed.is_set():
            return
        self.closed.set()
        for gate in list(self._gates.values()):
            gate.close()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(self.link.timeout * 3)
        if self._threads:
            with contextlib.suppress(RedisUnavailable):
                self.fleet.beat(leaving=True)
        self.link.topology.close()
        self.pool.close()
        self.origins.close()

    def _connect(self, timeout: float) -> topology.Topology:
        return topology.connect(self.schedule.redis, timeout, self.layout.slots)

    def _make_gate(self, origin: OriginSettings) -> Gate:
        return Gate(origin, Pacer(origin, self.budget(origin), self.clock, self.fleet), self.pool)

    def _heartbeat(self) -> None:
        try:
            held = list(self._leases.values())
            self.link.run([call for entries, lease in held for call in entries.renewals(lease)])
            self.fleet.beat()
            self.invalidations.forget_old()
        finally:
            self.greeted.set()
