"""What the processes of a namespace tell each other: who is alive, counters, pauses, coming events."""

import os
import threading
import time
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from warmer.config import EventSettings, OriginSettings
from warmer.errors import RedisUnavailable
from warmer.policy import windows
from warmer.store.clock import Clock
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.layout import Layout

ROLES = ("reader", "worker", "beat")
TASK_SLOT_LIFE = 3.0
"""Seconds for which a running task's mark outlives its worker."""

_NUDGE = 1.5  # a nudge that no worker has taken up by then counts as lost


class Upcoming(NamedTuple):
    """An instant at which readers will want the keys of `source`."""

    cache: str
    source: str
    at: float
    cutover: bool


class Run(NamedTuple):
    """Something that has kept happening, with no break of two minutes."""

    first: float
    last: float


def _by_cache(flat: list[bytes]) -> Iterator[tuple[str, str, bytes]]:
    for field, stored in zip(flat[::2], flat[1::2], strict=True):
        cache, _, name = field.decode().rpartition("|")
        yield cache, name, stored


class Fleet:
    """`beat` refreshes the public attributes; they keep their last values while Redis is away."""

    def __init__(self, link: Link, layout: Layout, clock: Clock, role: str, me: str, assumed: int) -> None:
        self._link = link
        self._layout = layout
        self._clock = clock
        self._role = role
        self._me = me
        self._shard, self._key = layout.shared("fleet")
        self._lock = threading.Lock()
        self._counters: defaultdict[tuple[str, str], float] = defaultdict(int)
        self._pauses: dict[str, tuple[float, float]] = {}
        self._windowed: dict[str, OriginSettings] = {}
        self._sizes: deque[int] = deque(maxlen=10)
        self._assumed = assumed
        self.epoch: bytes | None = None  # changes when Redis loses its data
        self.alive = dict.fromkeys(ROLES, 0)
        self.upcoming: list[Upcoming] = []
        self.on_decision: Callable[[], None] = lambda: None  # a pause, or a closing of breakers
        self.unswept = False  # published keys have outlived an invalidation
        self.tick = 0.0  # when the primary last published a sign of life

    @property
    def size(self) -> int:
        """Processes that share the budgets. The most seen of late, since a flush empties the register."""
        return max(self._sizes, default=self._assumed)

    def add(self, cache: str, amounts: Mapping[str, float]) -> None:
        """Count something for a cache; the next heartbeat takes it to Redis."""
        with self._lock:
            counters = self._counters
            for name, amount in amounts.items():
                if amount:
                    counters[cache, name] += amount

    def paused_until(self, cache: str, origin: str) -> float:
        return max(self.pause_of(f"cache:{cache}"), self.pause_of(f"origin:{origin}"))

    def pause_of(self, name: str) -> float:
        """An origin that is closed counts as paused."""
        kind, _, origin = name.partition(":")
        return max(
            self._pauses.get(name, (0.0, 0.0))[1], self.closed_until(origin) if kind == "origin" else 0.0
        )

    def heed_windows(self, origin: OriginSettings) -> None:
        if origin.windows:
            self._windowed[origin.name] = origin

    def closed_until(self, origin: str, ahead: float = 0.0) -> float:
        """By a window or by `pause --readers`, now or so many seconds from now. 0 if it is open."""
        now = self._clock.now()
        until = self._pauses.get(f"closed:{origin}", (0.0, 0.0))[1]
        if settings := self._windowed.get(origin):
            until = max(until, *(windows.closed_until(settings, at) for at in (now, now + ahead)))
        return until if until > min(now, now + ahead) else 0.0

    def pause(self, name: str, until: float) -> None:
        """Pause `cache:<name>`, `origin:<name>` or `closed:<origin>`; 0 resumes. Raises RedisUnavailable."""
        self.beat(pauses={name: (0.0, until)})

    def close_breakers(self, origin: str) -> float:
        """Have every process close those of an origin and its caches. Raises RedisUnavailable."""
        self.pause(f"breakers:{origin}", 0.0)  # it travels as a pause does, and only its time counts
        return self.breakers_closed_at(origin)

    def breakers_closed_at(self, origin: str) -> float:
        return self._pauses.get(f"breakers:{origin}", (0.0, 0.0))[0]

    def beat(self, leaving: bool = False, pauses: Mapping[str, tuple[float, float]] | None = None) -> None:
        """Raises RedisUnavailable."""
        with self._lock:
            counters, self._counters = self._counters, defaultdict(int)
        arguments = {
            "role": self._role,
            "me": self._me,
            "epoch": os.urandom(8),
            "counters": {f"{cache}|{name}": amount for (cache, name), amount in counters.items()},
            "minute": str(int(self._clock.now() // 60)),
            "pauses": {**self._pauses, **(pauses or {})},
            "leaving": leaving,
            "channel": self._layout.channel,
        }
        call = scripts.evaluate("heartbeat", self._shard, self._key, arguments)
        sent = time.monotonic()
        try:
            now, self.epoch, alive, known, upcoming, self.tick, self.unswept = self._link.one(call)
        except RedisUnavailable:
            for (cache, name), amount in counters.items():
                self.add(cache, {name: amount})
            raise
        self._clock.observe(sent, now, time.monotonic())
        self.alive = {role.decode(): count for role, count in alive.items()}
        self._sizes.append(max(1, self.alive["reader"] + self.alive["worker"]))
        before, self._pauses = (
            self._pauses,
            {name.decode(): (at, until) for name, (at, until) in dict(known).items()},
        )
        if self._pauses != before:
            self.on_decision()
        self.upcoming = [
            Upcoming(cache.decode(), source.decode(), at, cutover)
            for cache, source, at, cutover in map(scripts.decode, upcoming)
        ]

    def check_replicas(self) -> None:
        tick = scripts.command(self._shard, "GET", f"{self._key}:tick")
        if not self._link.check_replicas(tick, self._clock.offset):
            time.sleep(0.02)  # this question may have overtaken the tick
            self._link.check_replicas(tick, self._clock.offset)

    def announce(self, upcoming: Upcoming) -> None:
        self._command("ZADD", "upcoming", repr(upcoming.at), scripts.encode(tuple(upcoming)))

    def retract(self, upcoming: Upcoming) -> None:
        self._command("ZREM", "upcoming", scripts.encode(tuple(upcoming)))

    def members(self, role: str) -> dict[str, float]:
        """Each live process of a role, with the time of its last heartbeat."""
        flat = self._command("ZRANGE", role, 0, -1, "WITHSCORES")
        return {name.decode(): float(at) for name, at in zip(flat[::2], flat[1::2], strict=True)}

    def counters(self) -> dict[str, dict[str, float]]:
        """Totals of the whole fleet, by cache."""
        totals: dict[str, dict[str, float]] = {}
        for cache, name, amount in _by_cache(self._command("HGETALL", "counters")):
            totals.setdefault(cache, {})[name] = float(amount)
        return totals

    def recent_reads(self, now: float) -> dict[str, Counter[str]]:
        """By cache: the counters of reads, for this minute and the four before."""
        keys = [f"{self._key}:counters:{int(now // 60) - back}" for back in range(5)]
        totals: dict[str, Counter[str]] = {}
        for flat in self._link.require([scripts.command(self._shard, "HGETALL", key) for key in keys]):
            for cache, name, amount in _by_cache(flat):
                totals.setdefault(cache, Counter())[name] += int(amount)
        return totals

    def runs(self) -> dict[str, dict[str, Run]]:
        """The latest of each cache's `failed` loads, `succeeded` calls and `unserved` reads.

        Under the empty name are the heartbeats of `worker` and `beat`.
        """
        runs: dict[str, dict[str, Run]] = {}
        for cache, name, packed in _by_cache(self._command("HGETALL", "runs")):
            runs.setdefault(cache, {})[name] = Run(*scripts.decode(packed))
        return runs

    def watch_events(self, events: Iterable[EventSettings], now: float) -> None:
        """Record since when each event has been scheduled as it is: it cannot have been missed earlier."""
        fields = set()
        for event in events:
            terms = event.cron, event.at, str(event.timezone), event.lead, event.hold, sorted(event.warm)
            fields.add(f"{event.name}|{zlib.crc32(repr(terms).encode()):x}".encode())
        for field in set(self._command("HKEYS", "events")) - fields:
            self._command("HDEL", "events", field)
        for field in fields:
            self._command("HSETNX", "events", field, repr(now))

    def events_watched_since(self) -> dict[str, float]:
        flat = self._command("HGETALL", "events")
        pairs = zip(flat[::2], flat[1::2], strict=True)
        return {field.decode().partition("|")[0]: float(at) for field, at in pairs}

    def take_task_slot(self, slot: str, renew: bool = False) -> bool | None:
        """Mark a task as on its way, or with `renew` as running. None if Redis cannot tell."""
        shard, key = self._layout.shared(f"lane:{slot}")
        words = (
            "SET",
            key,
            1,
            "PX",
            int((TASK_SLOT_LIFE if renew else _NUDGE) * 1000),
            *(() if renew else ("NX",)),
        )
        reply = self._link.run([scripts.command(shard, *words)])[0]
        return None if isinstance(reply, RedisUnavailable) else reply is not None

    def free_task_slot(self, slot: str, after: float = 0.0) -> None:
        shard, key = self._layout.shared(f"lane:{slot}")
        self._link.run([scripts.command(shard, "PEXPIRE", key, int(after * 1000))])

    def _command(self, verb: str, suffix: str, *words: object) -> list[bytes]:
        reply: list[bytes] = self._link.one(
            scripts.command(self._shard, verb, f"{self._key}:{suffix}", *words)
        )
        return reply
