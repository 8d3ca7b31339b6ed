"""What a schedule will ask of its origins and of Redis, and whether its events will be ready in time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from warmer.config import CacheSettings, EventSettings, OriginSettings, Schedule
from warmer.errors import WarmerError
from warmer.monitor.forecast.facts import Facts
from warmer.monitor.forecast.flow import Costs, OriginModel, Step, Stream, Task
from warmer.policy import budget, calendar
from warmer.policy.calendar import Occurrence

AIM = 0.8
"""An event fits if its keys are ready within this share of its lead."""

MOST_OCCURRENCES = 20_000

_REACTION = 0.15  # from the opening of a lead to its first call: beat's nudge, and queueing the keys
_VALUE_OVERHEAD = 170  # bytes that Redis spends on an entry besides its value
_KEPT_OVERHEAD = 160  # and on a key's places in the index
_STAGED_OVERHEAD = 150


class TooLong(WarmerError):
    """The period holds more occurrences than a forecast takes."""


@dataclass(frozen=True)
class Run:
    """One occurrence. `takes` is its warm-up time on each origin: infinite if the next one overtakes it."""

    event: EventSettings
    occurrence: Occurrence
    calls: int
    takes: dict[str, float]
    allowed: float
    unknown: str  # what is missing for a verdict

    @property
    def warm_up(self) -> float:
        return max(self.takes.values(), default=0.0)

    @property
    def fits(self) -> bool | None:
        """What is unknown can only add work, so it never saves an event that is late already."""
        if self.warm_up > self.allowed:
            return False
        return None if self.unknown and self.allowed < math.inf else True


@dataclass(frozen=True)
class OriginLoad:
    origin: OriginSettings
    steps: list[Step]
    routine_rate: float  # calls a second between events
    least_rate: float  # the same with every batch full
    capacity: float
    unknown: list[str]  # caches whose keys are left out, for want of a count
    unmeasured: list[str]  # caches whose calls are taken to be instant

    @property
    def calls(self) -> float:
        return sum(step.rate * (step.ends_at - step.begins_at) for step in self.steps)

    @property
    def peak_rate(self) -> float:
        return max((step.rate for step in self.steps), default=0.0)

    @property
    def peak_concurrency(self) -> float:
        return max((step.concurrency for step in self.steps), default=0.0)


@dataclass(frozen=True)
class Forecast:
    since: float
    until: float
    runs: list[Run]  # those that start in the period, in order
    origins: dict[str, OriginLoad]


class Planner:
    def __init__(self, schedule: Schedule, facts: Facts) -> None:
        self.schedule, self.facts = schedule, facts
        self.costs = {
            name: Costs(cache, facts.load_times.get(name, 0.0), budget.shares_origin(cache, schedule))
            for name, cache in schedule.caches.items()
        }

    def forecast(self, since: float, until: float, trigger: EventSettings | None = None) -> Forecast:
        """With `trigger`, that event's lead begins at `since` too. Raises TooLong."""
        events, occurrences = self.schedule.events, list(self._occurrences(since, until))
        if trigger:
            occurrences.append(calendar.occurrence(trigger, since + trigger.lead))
        jobs: dict[str, list[Task]] = {name: [] for name in self.schedule.origins}
        streams: dict[str, list[Stream]] = {name: [] for name in self.schedule.origins}
        for name, cache in self.schedule.caches.items():
            if cache.refresh == "routine":
                streams[cache.origin.name].append(
                    Stream((name,), self.costs[name], self.facts.kept[name].keys)
                )
        periods = {name: period(event, since) for name, event in events.items()}
        needed: dict[Occurrence, list[Task]] = {each: [] for each in occurrences}
        for each, own in needed.items():
            for name in events[each.event].warm:
                origin = self.schedule.caches[name].origin.name
                work, refreshes = self._work(each, name, periods[each.event])
                own += work[:2]  # the third stages for the end of the hold
                jobs[origin] += work
                streams[origin] += refreshes
        origins = {
            name: self._load(origin, jobs[name], streams[name], since, until)
            for name, origin in self.schedule.origins.items()
        }
        blind = {each: self._uncounted(each) for each in needed}
        blind = {each: gaps for each, gaps in blind.items() if gaps}
        runs = [
            self._run(each, own, periods[each.event], blind)
            for each, own in needed.items()
            if since <= each.starts_at < until
        ]
        return Forecast(since, until, sorted(runs, key=lambda run: run.occurrence.starts_at), origins)

    def around(self, event: EventSettings, start: float) -> tuple[Run, Forecast]:
        """One occurrence among its neighbours, from its lead to its start. Any `start` suits a trigger."""
        timed = event.cron is not None or event.at is not None
        found = self.forecast(start - event.lead, start + 0.001, None if timed else event)
        own = [run for run in found.runs if run.event.name == event.name]
        return own[-1], found

    def memory(self, cache: CacheSettings) -> tuple[int, int]:
        """Bytes of Redis for a cache's kept keys, and with its largest event. An unmeasured size is 0."""
        size = self.facts.sizes.get(cache.name, 0.0)
        each = size + _VALUE_OVERHEAD + _KEPT_OVERHEAD
        more = [0.0]
        for event in self.schedule.events.values():
            if keyset := event.warm.get(cache.name):
                count = self.facts.warmed[event.name, cache.name]
                copies = keyset.cutover * (2 if 0 < event.hold < event.lead else 1)
                more.append(count.extra * each + count.keys * copies * (size + _STAGED_OVERHEAD))
        kept = self.facts.kept[cache.name].keys * each
        return round(kept), round(kept + max(more))

    def _occurrences(self, since: float, until: float) -> Iterator[Occurrence]:
        """All that have work in the period. The workers open only the nearest few of one event."""
        room = MOST_OCCURRENCES
        for event in self.schedule.events.values():
            yield from (each for each in calendar.open_occurrences(event, since) if each.starts_at < since)
            starts = list(islice(calendar.starts(event, since, until), room + 1))
            if (room := room - len(starts)) < 0:
                raise TooLong(f"events occur over {MOST_OCCURRENCES:,} times in the period (shorten it)")
            starts += islice(calendar.starts(event, until, until + event.lead), calendar.MAX_OPEN)
            yield from (calendar.occurrence(event, start) for start in starts)

    def _work(self, each: Occurrence, name: str, gap: float) -> tuple[list[Task], list[Stream]]:
        event, costs = self.schedule.events[each.event], self.costs[name]
        keyset, keep, count = event.warm[name], costs.cache.keep, self.facts.warmed[each.event, name]
        queries = bool(keyset.sql or keyset.python) + bool(keyset.kept and (keep.sql or keep.python))
        begin = each.opens_at + _REACTION
        jobs = [Task((each.event, name), costs, begin, costs.calls(count.keys) + queries)]
        held = count.extra if costs.cache.refresh == "routine" else count.keys
        streams = [Stream(jobs[0].queue, costs, held, each.ends_at, jobs[0])]
        # Each instant has a queue of its own, so occurrences whose leads overlap need a queue each.
        turn = int(each.starts_at // gap) % min(calendar.MAX_OPEN, math.ceil(event.lead / gap) or 1)
        for order, cut in enumerate(sorted({each.starts_at, each.ends_at}) if keyset.cutover else ()):
            queue = (each.event, name, f"{order}:{turn}")
            jobs.append(
                Task(queue, costs, max(begin, cut - event.lead), costs.calls(count.keys), staging=True)
            )
            streams.append(Stream(queue, costs, count.keys, cut, jobs[-1], staged_for=cut))
        return jobs, streams

    def _load(
        self, origin: OriginSettings, jobs: list[Task], streams: list[Stream], since: float, until: float
    ) -> OriginLoad:
        facts = self.facts
        caches = [cache for cache in self.schedule.caches.values() if cache.origin.name == origin.name]
        queries = sum(1 / cache.keep.every for cache in caches if cache.keep.sql or cache.keep.python)
        standing = [stream for stream in streams if stream.after is None]
        unknown = [cache.name for cache in caches if facts.kept[cache.name].basis == "unknown"]
        steps = OriginModel(origin, facts.workers, queries, reserve=bool(unknown)).run(
            jobs, streams, since, until
        )
        least = [(stream.costs.least_rate(stream.keys), stream.costs.load_time) for stream in standing]
        needed = sum(rate for rate, _ in least)
        used = {work.costs.cache.name for work in jobs} | {s.costs.cache.name for s in standing if s.keys}
        return OriginLoad(
            origin,
            _within(steps, since, until),
            queries + sum(stream.costs.usual_rate(stream.keys) for stream in standing),
            queries + needed,
            budget.capacity(origin, needed and sum(rate * took for rate, took in least) / needed),
            sorted(
                {
                    *unknown,
                    *(job.queue[1] for job in jobs if facts.warmed[job.queue[0], job.queue[1]].problem),
                }
            ),
            sorted(used - facts.load_times.keys()),
        )

    def _uncounted(self, each: Occurrence) -> dict[str, str]:
        """By origin, a cache of which this occurrence warms an unknown number of keys."""
        names = self.schedule.events[each.event].warm
        return {
            self.schedule.caches[name].origin.name: name
            for name in names
            if self.facts.warmed[each.event, name].basis == "unknown"
        }

    def _run(
        self, each: Occurrence, jobs: list[Task], gap: float, blind: dict[Occurrence, dict[str, str]]
    ) -> Run:
        event, takes = self.schedule.events[each.event], dict[str, float]()
        for job in jobs:
            origin = job.costs.cache.origin.name
            takes[origin] = max(takes.get(origin, 0.0), job.finished_at - each.opens_at)
        ready_at = each.opens_at + max(takes.values(), default=0.0)
        beside = (other for other in blind if other.opens_at < ready_at and each.opens_at <= other.starts_at)
        gaps = (
            f"the keys of {name} in {other.event} are not counted: "
            + self.facts.warmed[other.event, name].problem
            for other in ([each] if each in blind else beside)
            for origin, name in blind[other].items()
            if origin in takes
        )
        allowed = AIM * event.lead if event.lead else gap
        return Run(event, each, round(sum(job.calls for job in jobs)), takes, allowed, next(gaps, ""))


def period(event: EventSettings, since: float) -> float:
    """The shortest time between two of an event's coming starts; infinite if it does not repeat."""
    starts = islice(calendar.starts(event, since, math.inf), 50)
    return min((later - earlier for earlier, later in pairwise(starts)), default=math.inf)


def _within(steps: Iterable[Step], since: float, until: float) -> list[Step]:
    """The steps of a period, merged to last a second or more: one call is no peak, however fast it starts."""
    found: list[Step] = []
    for step in steps:
        begin, end = max(step.begins_at, since), min(step.ends_at, until)
        if begin < end and found and (short := found[-1]).ends_at < short.begins_at + 1:
            begin = min(end, short.begins_at + 1)
            share = (begin - short.ends_at) / (begin - short.begins_at)
            rate = short.rate + share * (step.rate - short.rate)
            concurrency = short.concurrency + share * (step.concurrency - short.concurrency)
            found[-1] = Step(
                short.begins_at, begin, rate, concurrency, max(short.delay, step.delay * (begin == end))
            )
        if begin < end:
            found.append(step._replace(begins_at=begin, ends_at=end))
    return found
