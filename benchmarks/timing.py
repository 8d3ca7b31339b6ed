"""Times contenders in turns, and checks which tier served them."""

import asyncio
import contextlib
import gc
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from redis import Redis

from benchmarks import data
from benchmarks.report import require

K = TypeVar("K")
Tier = Literal["local", "redis"]

ROUNDS = 9
_TURN = 0.15  # seconds for one contender in one round
_STRAY_GETS = 20  # from background upkeep, in one turn


def interleaved(trials: Mapping[K, Callable[[], float]], rounds: int = ROUNDS) -> dict[K, float]:
    """Each trial's median. They take turns, and the order rotates, so that drift favours none."""
    names = list(trials)
    results: dict[K, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(trials[name]())
    return {name: statistics.median(values) for name, values in results.items()}


@dataclass(eq=False)
class Contender:
    name: str
    tier: Tier
    read: Callable[[Any], Any]
    expected: Callable[[Any], Any]
    loop: asyncio.AbstractEventLoop | None = None  # set if `read` is awaited
    served: Callable[[], int] | None = None  # its own count of keys served from `tier`

    def once(self, key: Any) -> Any:
        return self.loop.run_until_complete(self.read(key)) if self.loop else self.read(key)

    def mean(self, keys: Sequence[Any]) -> float:
        """Seconds a read, the loop's own few nanoseconds included."""
        if self.loop:
            return self.loop.run_until_complete(self._mean_awaited(keys))
        read, began = self.read, time.perf_counter()
        for key in keys:
            read(key)
        return (time.perf_counter() - began) / len(keys)

    async def _mean_awaited(self, keys: Sequence[Any]) -> float:
        read, began = self.read, time.perf_counter()
        for key in keys:
            await read(key)
        return (time.perf_counter() - began) / len(keys)

    def mean_of_eight_threads(self, keys: Sequence[Any]) -> float:
        with ThreadPoolExecutor(8) as pool:
            shares = [keys[start::8] for start in range(8)]
            began = time.perf_counter()
            list(pool.map(self.mean, shares))
            return (time.perf_counter() - began) / len(keys)

    def p99(self, keys: Sequence[Any]) -> float:
        read, clock, times = self.read, time.perf_counter, []
        for key in keys:
            began = clock()
            read(key)
            times.append(clock() - began)
        return sorted(times)[len(times) * 99 // 100]


def time_reads(
    admin: Redis,
    contenders: Sequence[Contender],
    keys: Sequence[Any] = data.HOT_KEYS,
    measure: Callable[[Contender, Sequence[Any]], float] = Contender.mean,
    turn: float = _TURN,
) -> dict[Contender, float]:
    """Each contender's median, over turns of about equal length."""

    def trial(contender: Contender) -> Callable[[], float]:
        for key in [*keys] * 3:
            require(contender.once(key) == contender.expected(key), f"{contender.name} gave a wrong value")
        fastest = min(contender.mean(keys) for _ in range(3))
        reads = [*keys] * max(1, int(turn / fastest / len(keys)))

        def run() -> float:
            # A full collection takes a third of a turn, and tends to fall on the same contender each round.
            gc.collect()
            with served_from_tier(admin, contender, reads):
                return measure(contender, reads)

        return run

    return interleaved({contender: trial(contender) for contender in contenders})


@contextlib.contextmanager
def served_from_tier(admin: Redis, contender: Contender, reads: Sequence[Any]) -> Iterator[None]:
    """Fails unless the origin, Redis's own statistics and the contender's all agree on the tier."""

    def counts() -> tuple[int, int, int]:
        stats: Any = admin.info("commandstats")
        gets = sum(stats.get(f"cmdstat_{name}", {}).get("calls", 0) for name in ("get", "mget"))
        return data.loads.total(), gets, contender.served() if contender.served else 0

    before = counts()
    yield
    loads, gets, served = (after - earlier for after, earlier in zip(counts(), before, strict=True))
    claim = f"{contender.name}: {len(reads)} {contender.tier} hits"
    require(not loads, f"{claim} called the origin {loads} times")
    require(
        gets >= len(reads) if contender.tier == "redis" else gets <= _STRAY_GETS, f"{claim} made {gets} GETs"
    )
    # Threads count without a lock, so a few counts may be lost.
    require(not contender.served or served >= 0.99 * len(reads), f"{claim} were counted as {served}")
