"""What a cache opens to. Keys may be personal data: nothing here logs one, or lets one into an exception."""

import ast
import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from warmer.config import CacheSettings, Schedule
from warmer.errors import InvalidKey, RedisUnavailable
from warmer.loading.bound import QUALIFIER
from warmer.loading.runtime import Runtime
from warmer.monitor import answers, words
from warmer.monitor.explain import explain_text
from warmer.monitor.page import render
from warmer.monitor.snapshot import CacheStatus

_TOP_KEYS = 8


class Task(NamedTuple):
    """One that Flower has heard of."""

    link: str
    job: str
    state: str
    at: float
    outcome: str  # the `repr` of its report or its error

    @property
    def summary(self) -> str:
        try:
            report = ast.literal_eval(self.outcome.removeprefix("TaskFailed"))
        except (ValueError, SyntaxError):  # Celery has cut it short
            return self.outcome
        if not isinstance(report, dict):
            return str(report)
        facts = [f"{name} {value}" for name, value in report.items() if value and name != "cache"]
        return ", ".join(facts) or "nothing to do"


class Series(NamedTuple):
    """A chart of the last hour. `outer` is drawn behind `values`, and sets the scale."""

    name: str
    title: str
    figure: str
    values: Sequence[float | None]
    peak: str
    outer: Sequence[float | None] = ()


def _series(minutes: Sequence[answers.Minute]) -> list[Series]:
    def counts(name: str, title: str, values: list[int], note: str = "") -> Series:
        return Series(
            name,
            title,
            f"{sum(values):,}{note}",
            values,
            f"peak {max(values):,}/min" if any(values) else "none",
        )

    reads, stale = [each.reads for each in minutes], [each.stale_reads for each in minutes]
    calls, p95 = sum(each.calls for each in minutes), [each.p95_seconds for each in minutes]
    mean = sum(each.calls * (each.mean_seconds or 0.0) for each in minutes) / calls if calls else None
    slowest = max(each or 0.0 for each in p95)
    return [
        counts("reads", "Reads", reads),
        counts("stale", "Stale reads", stale, f" ({words.share(sum(stale), sum(reads))})" * any(stale)),
        Series(
            "times",
            "Mean load time",
            "-" if mean is None else words.latency(mean),
            [each.mean_seconds for each in minutes],
            f"p95 up to ~{words.latency(slowest)}" if calls else "no loads",
            p95,
        ),
        counts("failures", "Failed loads", [each.failures for each in minutes]),
    ]


class Details:
    """For an event loop. It asks Redis on a thread of its own, so that the snapshots go on meanwhile."""

    def __init__(self, schedule: Schedule) -> None:
        self._runtime = Runtime.connect(schedule, "tool")
        self._thread = ThreadPoolExecutor(1, "warmer-details")

    async def of_cache(self, cache: CacheSettings, status: CacheStatus | None, tasks: Sequence[Task]) -> str:
        return await self._ask(partial(self._of_cache, cache, status, tasks))

    async def of_key(self, cache: CacheSettings, key: str, listed: bool) -> str:
        """`key` is as on the command line, or if `listed`, as in Redis."""
        return await self._ask(partial(self._of_key, cache, key, listed))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._runtime.close()

    async def _ask(self, question: Callable[[], str]) -> str:
        def answer() -> str:
            try:
                self._runtime.store.heartbeat()
                return question()
            except (InvalidKey, RedisUnavailable) as error:
                return render("refusal.html", error=error)

        return await asyncio.wrap_future(self._thread.submit(answer))

    def _of_cache(self, cache: CacheSettings, status: CacheStatus | None, tasks: Sequence[Task]) -> str:
        runtime = self._runtime
        return render(
            "cache.html",
            settings=cache,
            status=status,
            now=runtime.clock.now(),
            series=_series(answers.last_hour(runtime, cache.name)),
            report=answers.report(runtime, cache.name),
            tops=[answers.top(runtime, cache.name, by, _TOP_KEYS) for by in answers.MEASURES],
            tasks=tasks,
        )

    def _of_key(self, cache: CacheSettings, key: str, listed: bool) -> str:
        if listed:
            cache.key.parse(key.partition(QUALIFIER)[0])
        text = key if listed else cache.key.text(cache.key.from_cli(key))
        return render("explain.html", lines=explain_text(self._runtime, cache, text))
