"""What to change where a forecast falls short. Each remedy is found by forecasting with it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import islice

from warmer.config import EventSettings, OriginSettings, format_duration
from warmer.errors import Fault
from warmer.monitor.forecast.planner import AIM, Forecast, OriginLoad, Planner, Run, period
from warmer.policy import calendar, timing, windows
from warmer.policy.event_rows import parent_of

_AMPLE = 1_000_000
_MOST_STARTS = 400  # a year of a daily event


@dataclass(frozen=True)
class Remedy:
    """Either the lead will do, or all of the budgets. With neither, the workers are the limit."""

    lead: float | None
    rates: dict[str, float] = field(default_factory=dict)
    concurrencies: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        budgets = [f"`rate: {format_rate(rate)}` on {name}" for name, rate in self.rates.items()]
        budgets += [f"`concurrency: {most}` on {name}" for name, most in self.concurrencies.items()]
        ways = [f"`lead: {format_duration(self.lead)}`" if self.lead else "", " and ".join(budgets)]
        ways = [way for way in ways if way]
        return f"it would fit with {', or with '.join(ways)}" if ways else "warm fewer keys, or add workers"


def format_rate(rate: float) -> str:
    """As a schedule would have it."""
    for unit, seconds in (("s", 1), ("min", 60), ("h", 3600)):
        if (amount := rate * seconds) >= 1 or not rate or unit == "h":
            return f"{amount:.0f}/{unit}" if amount >= 100 else f"{amount:.3g}/{unit}"
    raise AssertionError


def next_runs(planner: Planner, now: float, known: Sequence[Run] = ()) -> list[Run]:
    """Each event's next occurrence. One that waits for a trigger is taken to get it now."""
    starts = {
        name: calendar.next_start(event, now - 0.001) if is_timed(event) else now + event.lead
        for name, event in planner.schedule.events.items()
    }
    # A table may have a hundred rows, and a forecast around each of them would take minutes.
    rows = {run.event.name: run for run in known if parent_of(run.event.name) != run.event.name}
    events = planner.schedule.events
    return [rows.get(name) or planner.around(events[name], at)[0] for name, at in starts.items() if at]


def is_timed(event: EventSettings) -> bool:
    return event.cron is not None or event.at is not None


def worst_runs(runs: Sequence[Run]) -> dict[str, Run]:
    """For each event that does not fit, its slowest occurrence, or of a table its slowest row."""
    late = sorted((run for run in runs if run.fits is False), key=lambda run: run.warm_up)
    return {parent_of(run.event.name): run for run in late}


def remedy(planner: Planner, run: Run) -> Remedy:
    rates, concurrencies = {}, {}
    for name in (name for name, takes in run.takes.items() if takes > run.allowed):
        origin = planner.schedule.origins[name]
        if (enough := _budget_for(planner, run, origin)) is None:
            return Remedy(_lead_for(planner, run))
        if enough.rate > origin.rate:
            rates[name] = enough.rate
        if enough.concurrency > origin.concurrency:
            concurrencies[name] = enough.concurrency
    return Remedy(_lead_for(planner, run), rates, concurrencies)


def _lead_for(planner: Planner, run: Run) -> float | None:
    longest = period(run.event, run.occurrence.starts_at)
    for _ in range(8):  # a longer lead may run into other events
        lead = max(run.warm_up / AIM, run.event.lead * 1.01)
        if lead > longest or lead == math.inf:
            return None
        unit = 1 if lead < 120 else 60 if lead < 86400 else 3600
        event = replace(run.event, lead=float(math.ceil(lead / unit) * unit))
        schedule = replace(planner.schedule, events={**planner.schedule.events, event.name: event})
        run, _ = Planner(schedule, planner.facts).around(event, run.occurrence.starts_at)
        if run.fits is not False:
            return event.lead
    return None


def _budget_for(planner: Planner, run: Run, origin: OriginSettings) -> OriginSettings | None:
    def fits(rate: float, concurrency: float) -> bool:
        trial = replace(origin, rate=rate, concurrency=math.ceil(concurrency))
        schedule = replace(planner.schedule, origins={**planner.schedule.origins, origin.name: trial})
        found, _ = Planner(schedule, planner.facts).around(run.event, run.occurrence.starts_at)
        return found.takes[origin.name] <= run.allowed

    if not fits(_AMPLE, _AMPLE):
        return None
    rate = _least(origin.rate, lambda rate: fits(rate, _AMPLE))
    concurrency = _least(origin.concurrency, lambda concurrency: fits(rate, concurrency))
    return replace(origin, rate=rate, concurrency=math.ceil(concurrency))


def _least(present: float, enough: Callable[[float], bool]) -> float:
    """The present value if it is enough; else nearly the least that is, rounded up to two figures."""
    if enough(present):
        return present
    low, high = present, float(_AMPLE)
    while high > low * 1.01:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(middle) else (middle, high)
    unit = 10.0 ** (math.floor(math.log10(high)) - 1)
    return round(math.ceil(high / unit) * unit, 9)


def warnings(planner: Planner, forecast: Forecast, runs: Sequence[Run]) -> Iterator[Fault]:
    """What is valid, and will not do what its author hopes."""
    for load in forecast.origins.values():
        yield from _of_origin(planner, load)
    for name, cache in planner.schedule.caches.items():
        took, life = planner.costs[name].load_time, cache.ttl * (1 - cache.jitter)
        if cache.refresh == "routine" and took > timing.margin(cache, took) and took > life / 2:
            problem = f"cache {name!r} cannot stay warm: a load takes {format_duration(took)}"
            yield Fault(cache.place, problem, f"raise `ttl` to {format_duration(4 * took)}")
    for run in worst_runs(runs).values():
        yield Fault(run.event.place, _lateness(planner, run), str(remedy(planner, run)))
    for event in planner.schedule.events.values():
        yield from islice(_closed_cutovers(planner, event, forecast), 1)
    for table in planner.facts.tables.values():
        yield from table.faults
    for name, event in planner.schedule.events.items():
        if is_timed(event) and calendar.next_start(event, forecast.since - event.hold - 0.001) is None:
            yield Fault(event.place, f"event {name!r} is over, and will not occur again", "remove it")
        for function in (each for each in event.warm if planner.schedule.caches[each].in_caller):
            problem = (
                f"event {name!r} has workers load {function!r}, which otherwise runs in its caller, "
                "and there sees the caller's language, tenant and session"
            )
            yield Fault(event.place, problem, "add background=True if its arguments are all that it needs")
        cutover = any(keyset.cutover for keyset in event.warm.values())
        if cutover and event.lead + event.hold > (gap := period(event, forecast.since)):
            problem = (
                f"event {name!r} has a cutover, and its occurrences overlap: its lead and hold come to "
                f"{format_duration(event.lead + event.hold)}, and its period is {format_duration(gap)}"
            )
            yield Fault(event.place, problem, "shorten `lead` or `hold`")


def _closed_cutovers(planner: Planner, event: EventSettings, forecast: Forecast) -> Iterator[Fault]:
    """Starts and ends whose whole lead is in a closed window, however far off."""
    caches = [planner.schedule.caches[name] for name, keyset in event.warm.items() if keyset.cutover]
    for cache in (each for each in caches if any(window.closed for window in each.origin.windows)):
        timetable = windows.Timetable(cache.origin.windows)
        for start in islice(calendar.starts(event, forecast.since - event.hold, math.inf), _MOST_STARTS):
            for instant, edge in sorted({start + event.hold: "end", start: "start"}.items()):
                if instant < forecast.since or timetable.closed_until(instant - event.lead) < instant:
                    continue
                expiring = "all values" if edge == "start" else "its values"
                problem = (
                    f"event {event.name!r} cannot stage its {edge} at {_when(planner, instant)}, because "
                    f"origin {cache.origin.name!r} is closed throughout the lead: {expiring} of "
                    f"{cache.name!r} expire then, and are served stale until it opens"
                )
                yield Fault(event.place, problem, "lengthen `lead` to begin before the window, or move one")


def _when(planner: Planner, instant: float) -> str:
    return f"{datetime.fromtimestamp(instant, UTC).astimezone(planner.schedule.timezone):%Y-%m-%d %H:%M}"


def _lateness(planner: Planner, run: Run) -> str:
    counts = [planner.facts.warmed[run.event.name, name] for name in run.event.warm]
    bound = "at least " if run.unknown else "up to " if any(c.basis == "at most" for c in counts) else ""
    start = f"event {run.event.name!r} does not fit: its {bound}{sum(count.keys for count in counts):,} keys"
    if run.warm_up == math.inf:
        return f"{start} are not loaded before it occurs again"
    limit = f"{AIM:.0%} of its lead" if run.event.lead else "its period"
    return f"{start} take {format_duration(run.warm_up)}, and {limit} is {format_duration(run.allowed)}"


def _of_origin(planner: Planner, load: OriginLoad) -> Iterator[Fault]:
    origin, kept = load.origin, planner.facts.kept
    caches = [cache for cache in planner.schedule.caches.values() if cache.origin.name == origin.name]
    if load.least_rate > load.capacity:
        largest = max(caches, key=lambda cache: planner.costs[cache.name].least_rate(kept[cache.name].keys))
        problem = (
            f"origin {origin.name!r} cannot keep its keys warm: they need {format_rate(load.least_rate)}, "
            f"and its budget allows {format_rate(load.capacity)}"
        )
        setting = "rate" if load.least_rate > origin.rate else "concurrency"
        yield Fault(largest.place, problem, f"raise its `{setting}`, or raise `ttl` or keep fewer keys here")
        return
    for window in (each for each in origin.windows if each.closed):
        needed = 0.0
        for cache in caches:
            costs, lead = planner.costs[cache.name], windows.lead_of(cache, window)
            needed += (
                lead
                and costs.least_rate(kept[cache.name].keys) * min(window.length + lead, costs.cycle) / lead
            )
        if needed > AIM * load.capacity:
            problem = (
                f"the reloads before this window of {origin.name!r} need {format_rate(needed / AIM)}, "
                f"and its budget allows {format_rate(load.capacity)}"
            )
            yield Fault(window.place, problem, "lengthen its `lead`, or raise the budget")
    latest = max(load.steps, key=lambda step: step.delay, default=None)
    exposed = [
        cache
        for cache in caches
        if latest
        and kept[cache.name].keys
        and cache.refresh == "routine"
        and latest.delay > cache.refresh_ahead
    ]
    if latest and exposed:
        since = latest.ends_at - latest.delay
        spans = windows.timetable(origin.windows).spans(since, latest.ends_at)
        causes = {
            "events": any(
                calendar.open_occurrences(event, since)
                or any(calendar.starts(event, since, latest.ends_at + event.lead))
                for event in planner.schedule.events.values()
                if any(cache.name in event.warm for cache in caches)
            ),
            "rate windows": any(span.window.rate and span.window.rate < origin.rate for span in spans),
            "closed windows": any(span.window.closed for span in spans),
        }
        cause = " and ".join(name for name, applies in causes.items() if applies) or "events"
        problem = (
            f"{cause} leave origin {origin.name!r} too little for routine refreshes: "
            f"by {_when(planner, latest.ends_at)} they are {format_duration(latest.delay)} late, so keys of "
            f"{', '.join(cache.name for cache in exposed)} may expire"
        )
        raised = "the window's `rate`" if causes["rate windows"] else "its budget"
        yield Fault(exposed[0].place, problem, f"raise {raised}, or `refresh_ahead`")
