"""One namespace in one Redis, as one process reaches it."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable
from functools import partial

from warmer import threads
from warmer.access.login import FIRST_TOKEN_WITHIN, Login
from warmer.config import CacheSettings, EventSettings, OriginSettings, Schedule
from warmer.errors import RedisUnavailable
from warmer.policy import apps
from warmer.store import needs, published, triggers
from warmer.store.apps import App
from warmer.store.budget import Budget
from warmer.store.census import Census
from warmer.store.changes import Change, Listener, Subscription
from warmer.store.clock import Clock
from warmer.store.commits import SHARE_FAILURE
from warmer.store.connection.link import Link
from warmer.store.connection.topology import Topology, connect
from warmer.store.entries import Entries
from warmer.store.feeds import Feeds
from warmer.store.fleet import Fleet
from warmer.store.interface import EntryStore
from warmer.store.invalidations import Invalidations, Sort
from warmer.store.layout import Layout
from warmer.store.leases import Leases
from warmer.store.ledger import Ledger
from warmer.store.shards import Shards

_LONGEST_SWEEP = 0.3  # at one heartbeat, which must also renew the leases


class Store:
    """`role` is "reader", "worker" or "beat"; any other is not counted in the fleet."""

    has_workers = True
    shares_failures_for = SHARE_FAILURE

    def __init__(
        self, schedule: Schedule, role: str, clock: Clock | None = None, topology: Topology | None = None
    ) -> None:
        self.me = f"{socket.gethostname()}:{os.getpid()}:{os.urandom(3).hex()}"
        self.clock = clock or Clock()
        self.layout = Layout(schedule)
        self._role = role
        timeout = self._timeout(schedule)
        if not topology and (provider := schedule.redis.credential_provider):
            # A reader goes on without Redis until the token is there. Others have nothing to do without it.
            Login(None, None, provider).token(0.0 if role == "reader" else FIRST_TOKEN_WITHIN)
        topology = topology or connect(schedule.redis, timeout, self.layout.slots)
        self.link = Link(topology, timeout, schedule.redis.read_from == "replica")
        self.link.on_script_denied = partial(
            threads.start, "probe", partial(needs.log_refused, topology, self.layout, schedule)
        )
        self.fleet = Fleet(self.link, self.layout, self.clock, role, self.me, schedule.fleet)
        for origin in schedule.origins.values():
            self.fleet.heed_windows(origin)
        self.invalidations = Invalidations(self.link, self.layout, self.clock, self.me)
        self.invalidations.allow_for(schedule)
        self.leases = Leases(self.link, self.clock)
        self.feeds = Feeds(self.link, self.layout, self.me)
        self.census = Census(self.link, self.layout)
        self.census.add(schedule.caches)
        self._apps: dict[str, App] = {}
        self._last_app: tuple[Schedule, App] | None = None  # nearly every process has one schedule
        self._ledgers: dict[tuple[str, float], Ledger] = {}
        self._subscription: Subscription | None = None
        self._tell: Callable[[Change], None] = lambda change: None
        topology.on_doubt, topology.on_ready = self.invalidations.doubt, self.invalidations.replay

    def shards(
        self, schedule: Schedule, cache: CacheSettings, definition: bytes, tags: Callable[[str], list[str]]
    ) -> Shards:
        self.fleet.heed_windows(cache.origin)
        link = self.link.with_timeout(self._timeout(schedule))
        shards = Shards(link, self.layout, cache, definition, self.me, tags)
        self.app(schedule).serve(shards)
        self.census.add([cache.name])
        return shards

    def app(self, schedule: Schedule) -> App:
        if (last := self._last_app) and last[0] is schedule:
            return last[1]
        own = apps.record_of(schedule)
        if (app := self._apps.get(identity := apps.identity(own))) is None:
            app = self._apps.setdefault(identity, App(self.link, self.layout, own, self._clear))
        self._last_app = schedule, app
        return app

    def entries(self, shards: Shards) -> EntryStore:
        return Entries(shards, self.clock, self.leases, self.invalidations)

    def ledger(self, shards: Shards) -> Ledger:
        return self._ledgers.setdefault((shards.cache.name, shards.cache.ttl), Ledger(shards, self.clock))

    def send_ledgers(self, only_if_due: bool = False) -> None:
        with contextlib.suppress(RedisUnavailable):
            for ledger in list(self._ledgers.values()):
                ledger.send(only_if_due)

    def budget(self, origin: OriginSettings, app: App, holder: str = "") -> Budget:
        return Budget(self.link, self.layout, origin, app, self.me + holder)

    def invalidate(self, change: Change) -> bool:
        """True once Redis has it; False if it is queued."""
        return self.invalidations.send(*_sorted(change))

    def queue_invalidation(self, change: Change) -> None:
        self.invalidations.queue(*_sorted(change))

    def trigger(self, event: EventSettings) -> bool:
        return triggers.trigger(self.link, self.layout, event, self.clock.now())

    def subscribe(self, listener: Listener) -> threading.Event:
        """Tell `listener` of other processes' changes. The event is set after the first attempt."""
        self._subscription = Subscription(self.link, self.layout, self.clock, self.fleet, self.me, listener)
        self._tell = listener.apply
        self._subscription.start()
        return self._subscription.tried

    def heartbeat(self, on_clock_set: Callable[[], object] = lambda: None) -> None:
        """Raises RedisUnavailable."""
        first = self.fleet.epoch is None
        self.leases.renew()
        self.fleet.beat()
        if self._subscription:
            self.fleet.check_replicas()
        on_clock_set()
        if self._subscription and first:
            self._subscription.logs()  # so that a later miss does not take a new Redis for an emptied one
        for app in list(self._apps.values()):
            app.renew(self.fleet.epoch)
        self.invalidations.check()
        self.census.renew()
        self.leases.tidy()
        if self.fleet.unswept and (self._role == "worker" or not self.fleet.alive["worker"]):
            published.sweep(self.link, self.layout, None, _LONGEST_SWEEP)

    def close(self, leave_fleet: bool) -> None:
        if self._subscription:
            self._subscription.close()
        self.invalidations.replay(patient=True)  # there is no later one
        self.leases.end_all()
        self.send_ledgers()
        if leave_fleet:
            with contextlib.suppress(RedisUnavailable):
                self.fleet.beat(leaving=True)
                self.census.renew()
        self.link.close()

    def _clear(self, cache: str) -> None:
        self.invalidate(change := Change("cleared", cache, []))
        self._tell(change)

    def _timeout(self, schedule: Schedule) -> float:
        # Nobody is waiting on a worker, and a false alarm would cost it more than a slow answer.
        return schedule.redis_timeout if self._role == "reader" else max(schedule.redis_timeout, 1.0)


def _sorted(change: Change) -> tuple[Sort, list[str]]:
    if change.kind == "tagged":
        return Sort("tags", "", change.grace), change.names
    if change.kind == "cleared":
        return Sort("caches", "", change.grace), [change.cache]
    return Sort("keys", change.cache, change.grace), change.names
