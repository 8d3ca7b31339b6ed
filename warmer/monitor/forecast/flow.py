"""One origin's background work over time, as a fluid.

Streams are refreshes at fixed phases: a steady demand between two instants. Jobs are the reloads and the
staging of events: so many calls, made as fast as the budget allows. Jobs and the refreshes of staged
values come first, and share alike. Routine streams get the rest, and never less than a fifth of the
calls; what they are denied becomes a backlog, which they work off as soon as there is room.

Every rate is constant between two instants at which something begins or ends, so the run takes one step
for each such instant, however long the period.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from warmer.config import CacheSettings, OriginSettings
from warmer.policy import budget, timing, windows

ROUTINE_SHARE = 0.2
_TINY = 1e-6
_MOST_OVERTIME = 1000  # closed windows after the period, in which work may never end

# A worker's own time for a call and for a key, which is what binds when the budget is ample.
_CALL_COST = 0.0006
_KEY_COST = 0.00003


@dataclass(frozen=True)
class Costs:
    """A cache, with what its calls take. `load_time` is 0 if it has not been measured."""

    cache: CacheSettings
    load_time: float
    shares_origin: bool = False

    @property
    def cycle(self) -> float:
        return timing.cycle(self.cache, timing.margin(self.cache, self.load_time))

    def calls(self, keys: float) -> int:
        return math.ceil(keys / (self.cache.batch or 1))

    def least_rate(self, keys: float) -> float:
        """Calls a second that keep `keys` warm if every batch is full, as it is behind a backlog."""
        return keys / (self.cache.batch or 1) / self.cycle

    def usual_rate(self, keys: float) -> float:
        """A batch forms when its first key is due, and takes those whose slots are within `earliness`."""
        company = max(keys - 1, 0) * timing.earliness(self.cache) / self.cycle
        return keys / min(self.cache.batch or 1, 1 + company) / self.cycle


@dataclass(eq=False)
class Task:
    """A later job of the same `queue` requeues the same keys, so an unfinished one never finishes."""

    queue: tuple[str, ...]
    costs: Costs
    begins_at: float
    calls: float
    staging: bool = False
    done: float = 0.0
    finished_at: float = math.inf

    @property
    def handover(self) -> float:
        """After how many calls its keys refresh: on average half, but staged ones queue behind the rest."""
        return self.calls if self.staging else self.calls / 2


@dataclass(eq=False)
class Stream:
    """Keys that are refreshed until `ends_at`, from when the job that they come `after` has loaded them."""

    queue: tuple[str, ...]
    costs: Costs
    keys: int
    ends_at: float = math.inf
    after: Task | None = None
    staged_for: float | None = None


class Step(NamedTuple):
    begins_at: float
    ends_at: float
    rate: float
    concurrency: float
    delay: float  # how late routine refreshes are, by its end


class _Demand(NamedTuple):
    usual: float = 0.0
    least: float = 0.0
    load_time: float = 0.0
    lap: float = 0.0  # calls that reload every key once
    costs: tuple[Costs, ...] = ()


@dataclass
class OriginModel:
    """`run` sets each job's `finished_at`. With `reserve`, routine work is taken to use all of its fifth."""

    origin: OriginSettings
    workers: int
    queries: float = 0.0  # calls a second that resolve `keep`
    reserve: bool = False

    def run(self, jobs: list[Task], streams: list[Stream], since: float, until: float) -> list[Step]:
        coming = sorted(jobs, key=lambda job: -job.begins_at)
        waiting: dict[Task | None, list[Stream]] = {}
        for stream in streams:
            waiting.setdefault(stream.after, []).append(stream)
        flowing = {stream.queue: stream for stream in waiting.pop(None, ())}
        active: dict[tuple[str, ...], Task] = {}
        now, backlog, steps = min([since, *(job.begins_at for job in jobs)]), 0.0, []
        usual, timetable, overtime = self.origin, windows.timetable(self.origin.windows), 0
        while (now < until or coming or active) and overtime < _MOST_OVERTIME:
            self.origin, standing = windows.in_force(usual, now), timetable.at(now)
            while coming and coming[-1].begins_at <= now:
                job = coming.pop()
                if earlier := active.get(job.queue):
                    flowing |= {stream.queue: stream for stream in waiting.pop(earlier, ())}
                active[job.queue] = job
            for job in list(active.values()):
                if job.done >= job.handover - _TINY:
                    flowing |= {stream.queue: stream for stream in waiting.pop(job, ())}
                if job.done >= job.calls - _TINY:
                    self._finish(active.pop(job.queue), now)
            flowing = {queue: stream for queue, stream in flowing.items() if stream.ends_at > now}

            routine = _demand([stream for stream in flowing.values() if stream.staged_for is None])
            staged = _demand([stream for stream in flowing.values() if stream.staged_for is not None])
            if standing.closure and standing.closure.starts_at <= now:
                # Routine reloads are moved out of it, and leave no backlog.
                steps.append(Step(now, standing.until, 0.0, 0.0, 0.0))
                now, overtime = standing.until, overtime + (now >= until)
                continue
            speeds, served, rate, concurrency = self._share(list(active.values()), routine, staged, backlog)
            growth = routine.least - served
            ends = [stream.ends_at for stream in flowing.values()] + [job.begins_at for job in coming[-1:]]
            for job, speed in speeds.items():
                ends.append(now + ((job.handover if job in waiting else job.calls) - job.done) / speed)
            if backlog and growth < 0:
                ends.append(now + backlog / -growth)
            if now < until:
                ends.append(until)
            if ends:
                ends.append(standing.until)
            end = max(min(ends, default=now), math.nextafter(now, math.inf))
            for job, speed in speeds.items():
                job.done += speed * (end - now)
            # A key waits in line once, however many of its slots pass.
            backlog = min(backlog + growth * (end - now), routine.lap)
            backlog = backlog if backlog > _TINY or growth > 0 else 0.0
            steps.append(Step(now, end, rate, concurrency, backlog and backlog / routine.least))
            now = end
        return steps

    def _share(
        self, jobs: list[Task], routine: _Demand, staged: _Demand, backlog: float
    ) -> tuple[dict[Task, float], float, float, float]:
        """Calls a second for each job and for routine work; then the rate and concurrency of all."""
        wanted = routine.usual + self.queries
        if backlog:
            wanted = max([wanted, *(self._most(costs, 1) for costs in routine.costs)])
        limits = {job: self._most(job.costs, len(jobs)) for job in jobs}
        asked = staged.usual + sum(limits.values())
        busy = staged.usual * staged.load_time + sum(limits[job] * job.costs.load_time for job in jobs)
        load_time = asked and busy / asked
        mixed = (1 - ROUTINE_SHARE) * load_time + ROUTINE_SHARE * routine.load_time
        fifth = ROUTINE_SHARE * budget.capacity(self.origin, mixed)
        owed = fifth if self.reserve else min(wanted, fifth)
        first = min(asked, self._room(owed, routine.load_time, load_time))
        served = min(wanted, self._room(first, load_time, routine.load_time))
        # Queues take turns, so refreshes of staged values cannot crowd out a job.
        left = first - min(staged.usual, first / (len(jobs) + 1))
        speeds = {}
        for place, job in enumerate(sorted(jobs, key=limits.__getitem__)):
            speeds[job] = min(limits[job], left / (len(jobs) - place))
            left -= speeds[job]
        concurrency = first * load_time + served * routine.load_time
        return speeds, max(0.0, served - self.queries), first + served, concurrency

    def _room(self, others: float, their_time: float, load_time: float) -> float:
        """Calls a second that are left for work of `load_time`, beside `others`."""
        free = budget.background_slots(self.origin.concurrency) - others * their_time
        slots = free / load_time if load_time else math.inf
        return max(0.0, min(self.origin.rate - others, slots))

    def _most(self, costs: Costs, queues: int) -> float:
        """The fastest that the workers go through one of so many queues, whatever the rate."""
        own = _CALL_COST + _KEY_COST * (costs.cache.batch or 1)
        in_hand = budget.window(replace(costs.cache, origin=self.origin), costs.load_time)
        most = self.workers * min(1 / own / queues, in_hand / (costs.load_time + own))
        limited = costs.shares_origin and costs.load_time
        slots = min(
            budget.cache_slots(at_once := self.origin.concurrency), budget.background_slots(at_once) - 1
        )
        return min(most, max(1, slots) / costs.load_time) if limited else most

    def _finish(self, job: Task, now: float) -> None:
        """Calls are not really a fluid: the last one still has most of its time to run."""
        load_time = job.costs.load_time if job.calls else 0.0
        slots = budget.background_slots(self.origin.concurrency)
        tail = load_time * (1 - 1 / min(slots, max(1.0, self.origin.rate * load_time)))
        job.finished_at = now + tail


def _demand(streams: list[Stream]) -> _Demand:
    """Streams of one cache and instant are one queue, and share their batches."""
    keys: Counter[tuple[str, float | None]] = Counter()
    costs = {stream.costs.cache.name: stream.costs for stream in streams}
    for stream in streams:
        keys[stream.costs.cache.name, stream.staged_for] += stream.keys
    queues = [(costs[name], number) for (name, _), number in keys.items() if number]
    if not queues:
        return _Demand()
    usual = sum(each.usual_rate(number) for each, number in queues)
    return _Demand(
        usual,
        sum(each.least_rate(number) for each, number in queues),
        sum(each.usual_rate(number) * each.load_time for each, number in queues) / usual,
        sum(each.least_rate(number) * each.cycle for each, number in queues),
        tuple(costs.values()),
    )
