"""The leases that one process holds, and what taking them has shown of the age of Redis's data."""

import time
import weakref
from collections.abc import Callable, Iterator

from warmer.store.clock import Clock
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.outcomes import Lease

LEASE = 3.0
"""Seconds that a lease outlives its last renewal: short enough for a waiting read to take over."""

Renewals = Callable[[Lease], list[scripts.Command]]

_NEWLY_EMPTY = 60.0
_FIRST_CONTACT = 2.0  # data that began this soon after the process is of its own making


class Leases:
    def __init__(self, link: Link, clock: Clock) -> None:
        self._link = link
        self._clock = clock
        self._started = time.monotonic()
        # Weakly, so that the lease of a load that an interrupt has cut short lapses.
        self._held: weakref.WeakKeyDictionary[Lease, tuple[list[str], Renewals]] = weakref.WeakKeyDictionary()
        self._untidy: dict[tuple[int, str], bytes] = {}  # where leases were taken, with a cursor
        self._data_since: dict[int, float] = {}
        self.emptied_at = 0.0  # when Redis last lost its data, if it has in this process's life

    def hold(self, lease: Lease, prefixes: list[str], renewals: Renewals) -> None:
        """Renew a lease, and what else its load needs, until `let_go`."""
        self._held[lease] = prefixes, renewals
        for shard in lease.shards:
            self._untidy.setdefault((shard, prefixes[shard]), b"0")

    def let_go(self, lease: Lease) -> None:
        self._held.pop(lease, None)

    def end(self, lease: Lease) -> None:
        calls = [
            scripts.command(shard, "DEL", key) for shard, key in self._keys() if key.endswith(lease.token)
        ]
        self.let_go(lease)
        self._link.run(calls)

    def renew(self) -> None:
        life = int(LEASE * 1000)
        calls = [scripts.command(shard, "SET", key, 1, "PX", life) for shard, key in self._keys()]
        self._link.run(calls + [call for lease, _, renewals in self._leases() for call in renewals(lease)])

    def tidy(self) -> None:
        """Take one step in clearing away the leases of killed processes. Raises RedisUnavailable."""
        for shard, prefix in list(self._untidy)[:1]:
            arguments = {"cursor": self._untidy.pop((shard, prefix))}
            call = scripts.evaluate("tidy", shard, f"{prefix}meta", arguments, scripts.encode({}))
            if (cursor := self._link.one(call)) != b"0":
                self._untidy[shard, prefix] = cursor

    def end_all(self) -> None:
        """So that nobody waits for loads that end with this process. Commits in progress end first."""
        until = time.monotonic() + 4 * self._link.timeout
        while any(lease.on_sent for lease, _, _ in self._leases()) and time.monotonic() < until:
            time.sleep(0.001)
        self._link.run([scripts.command(shard, "DEL", key) for shard, key in self._keys()])

    def note_data_since(self, shard: int, since: float) -> None:
        known, self._data_since[shard] = self._data_since.get(shard), since
        if since != known and (known or since > self._started + self._clock.offset + _FIRST_CONTACT):
            self.emptied_at = max(self.emptied_at, since)

    def newly_empty(self) -> bool:
        return self._clock.now() < self.emptied_at + _NEWLY_EMPTY

    def _leases(self) -> Iterator[tuple[Lease, list[str], Renewals]]:
        for reference in self._held.keyrefs():
            if (lease := reference()) and (held := self._held.get(lease)):
                yield lease, *held

    def _keys(self) -> Iterator[tuple[int, bytes]]:
        for lease, prefixes, _ in self._leases():
            for shard in tuple(lease.shards):
                yield shard, f"{prefixes[shard]}lease:".encode() + lease.token
