"""An origin's fleet-wide budget and breaker, in Redis."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from warmer.config.settings import OriginSettings
from warmer.errors import RedisUnavailable
from warmer.policy import breaker, budget
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.layout import Layout


class Grant(NamedTuple):
    calls: list[int]  # for each priority
    wait: float
    open_until: float
    throttled_until: float
    streak: int


@dataclass(frozen=True)
class OriginState:
    open_until: float = 0.0
    throttled_until: float = 0.0
    streak: int = 0
    in_flight: int = 0
    error: str | None = None
    error_at: float = 0.0
    calls: dict[float, int] = field(default_factory=dict)  # by the start of each ten seconds


class Budget:
    def __init__(self, link: Link, layout: Layout, origin: OriginSettings, me: str) -> None:
        self._link = link
        self._shard, self._key = layout.shared(f"origin:{origin.name}")
        self._terms = {
            "me": me,
            "rate": origin.rate,
            "burst": budget.burst(origin.rate),
            "concurrency": origin.concurrency,
            "timeout": origin.timeout,
            "failures": origin.breaker.failures,
            "failure_rate": origin.breaker.failure_rate,
            "recovery": origin.breaker.recovery,
            "probes": origin.breaker.probes,
            "window": breaker.WINDOW,
        }

    def exchange(
        self,
        *,
        wanted: Sequence[int],
        holding: int,
        results: Sequence[str],
        error: str | None,
        open_until: float,
        throttled_until: float,
        waited: Sequence[float],
    ) -> Grant | None:
        """Report finished calls and ask for new ones. None if Redis does not answer."""
        arguments = {
            **self._terms,
            "wanted": wanted,
            "holding": holding,
            "results": results,
            "error": error or False,
            "open_until": open_until,
            "throttled_until": throttled_until,
            "waited": waited,
        }
        reply = self._link.run([scripts.evaluate("budget", self._shard, self._key, arguments)])[0]
        return None if isinstance(reply, RedisUnavailable) else Grant(*reply)

    def state(self, now: float, history: bool = False) -> OriginState:
        """Raises RedisUnavailable."""
        calls = [scripts.command(self._shard, "GET", self._key)]
        if history:
            calls.append(scripts.command(self._shard, "HGETALL", self._key + ":calls"))
        packed, *rest = self._link.require(calls)
        flat = rest[0] if history else []
        if packed is None:
            return OriginState()
        state = scripts.decode(packed)
        return OriginState(
            open_until=state[b"open_until"],
            throttled_until=state[b"throttled_until"],
            streak=state[b"streak"],
            in_flight=sum(count for count, until in dict(state[b"holders"]).values() if until > now),
            error=state[b"error"].decode() if b"error" in state else None,
            error_at=state.get(b"error_at", 0.0),
            calls={
                int(period) * 10.0: int(count) for period, count in zip(flat[::2], flat[1::2], strict=True)
            },
        )
