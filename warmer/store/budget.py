"""An origin's fleet-wide budget, its breaker, and the breakers of its caches, in Redis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from warmer.config.settings import OriginSettings
from warmer.errors import RedisUnavailable
from warmer.policy import breaker, budget
from warmer.policy.budget import Holding, Lane
from warmer.store.apps import App
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.connection.scripts import Command
from warmer.store.layout import Layout

_ACTIVE = 60.0  # a cache counts as active for this long after a call


class Tripped(NamedTuple):
    """A cache's breaker that is open or half open."""

    open_until: float
    error: str
    outage: bool  # the kind of that error


class Request(NamedTuple):
    """One process's news and needs. `budget.lua` describes the fields."""

    lanes: Sequence[Lane]
    holding: Holding = Holding()
    results: Sequence[str] = ()
    error: str | None = None
    open_until: float = 0.0
    throttled_until: float = 0.0
    breakers: Mapping[str, Tripped] = {}
    active: Sequence[str] = ()
    closed_at: float = 0.0
    spare_tokens: int = 0


class Grant(NamedTuple):
    calls: list[int]  # for each lane
    wait: float
    open_until: float
    throttled_until: float
    streak: int
    breakers: dict[str, Tripped]
    spare_tokens: int
    contested: bool  # another process is waiting


@dataclass(frozen=True)
class OriginState:
    open_until: float = 0.0
    throttled_until: float = 0.0
    streak: int = 0
    in_flight: int = 0
    error: str | None = None
    error_at: float = 0.0
    failing_since: float | None = None  # the first failed call since the last that succeeded
    breakers: dict[str, Tripped] = field(default_factory=dict)
    # These two come with the history.
    calls: dict[float, int] = field(default_factory=dict)  # by the start of each ten seconds
    active: frozenset[str] = frozenset()

    @property
    def all_open_until(self) -> float:
        """The origin's breaker counts as open while those of all its active caches are."""
        if not self.breakers or self.active - self.breakers.keys():
            return 0.0
        return min(each.open_until for each in self.breakers.values())

    def blocked_until(self, breaker_name: str) -> float:
        """Until when a cache's loads would be refused."""
        own = self.breakers.get(breaker_name)
        return max(self.open_until, self.throttled_until, own.open_until if own else 0.0)


class Budget:
    def __init__(self, link: Link, layout: Layout, origin: OriginSettings, app: App, me: str) -> None:
        self._link = link
        self._app = app
        self._shard, self._name = layout.shared(f"origin:{origin.name}")
        self._terms = {
            "me": me,
            "concurrency": origin.concurrency,
            "background_slots": budget.background_slots(origin.concurrency),
            "cache_slots": budget.cache_slots(origin.concurrency),
            "timeout": origin.timeout,
            "failures": origin.breaker.failures,
            "failure_rate": origin.breaker.failure_rate,
            "recovery": origin.breaker.recovery,
            "probes": origin.breaker.probes,
            "window": breaker.WINDOW,
        }

    @property
    def _key(self) -> str:
        return f"{self._name}:@{self._app.salt}" if self._app.salt else self._name

    def command(self, request: Request, rate: float) -> Command:
        """Reports finished calls and asks for new ones. `grant` reads its reply."""
        arguments = {**self._terms, **request._asdict(), "error": request.error or False}
        arguments |= {"rate": rate, "burst": budget.burst(rate)}
        return scripts.evaluate("budget", self._shard, self._key, arguments)

    def close_breakers(self, closed_at: float, rate: float) -> None:
        """`closed_at` is from `Fleet.close_breakers`. Raises RedisUnavailable."""
        self._link.one(self.command(Request((), closed_at=closed_at), rate))

    def state(self, now: float, history: bool = False) -> OriginState:
        """Raises RedisUnavailable."""
        calls = [scripts.command(self._shard, "GET", self._key)]
        if history:
            calls += [scripts.command(self._shard, "HGETALL", self._key + s) for s in (":calls", ":active")]
        packed, *hashes = self._link.require(calls)
        if packed is None:
            return OriginState()
        counts, active = [dict(zip(flat[::2], flat[1::2], strict=True)) for flat in hashes] or ({}, {})
        state = scripts.decode(packed)
        return OriginState(
            open_until=state[b"open_until"],
            throttled_until=state[b"throttled_until"],
            streak=state[b"streak"] + state.get(b"outages", 0),
            in_flight=sum(count for count, until in dict(state[b"holders"]).values() if until > now),
            error=state[b"error"].decode() if b"error" in state else None,
            error_at=state.get(b"error_at", 0.0),
            failing_since=state.get(b"failing_since"),
            breakers=_tripped(state.get(b"breakers", ())),
            calls={int(period) * 10.0: int(count) for period, count in counts.items()},
            active=frozenset(name.decode() for name, at in active.items() if float(at) > now - _ACTIVE),
        )


def grant(reply: Any) -> Grant | None:
    """None if Redis did not answer."""
    if isinstance(reply, RedisUnavailable):
        return None
    calls, wait, open_until, throttled_until, streak, breakers, spare_tokens, contested = reply
    return Grant(
        calls, wait, open_until, throttled_until, streak, _tripped(breakers), spare_tokens, contested
    )


def _tripped(packed: Any) -> dict[str, Tripped]:
    return {
        name.decode(): Tripped(until, error.decode(), outage)
        for name, (until, error, outage) in dict(packed).items()
    }
