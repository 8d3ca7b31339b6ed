"""Where an event stands: how many of its keys are ready, and whether it was missed."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from warmer.config import EventSettings, PolledQuery
from warmer.monitor.caches import CacheWatch, scaled
from warmer.monitor.snapshot import EventStatus
from warmer.policy import budget, calendar
from warmer.policy.calendar import Occurrence
from warmer.store.index import URGENT
from warmer.store.survey import SAMPLE, KeyState
from warmer.store.turns import PollState
from warmer.warming.occurrences import Triggered, is_withdrawn, source_name, triggered

MISS_SHOWN = 86400.0
"""How long a miss is reported, unless the event runs again first."""

_TIME_TO_CATCH_UP = 5.0


def event_status(
    event: EventSettings, watches: Sequence[CacheWatch], watched_since: float | None, now: float
) -> EventStatus:
    status = EventStatus(event.name, "on trigger", list(event.warm))
    status.paused = all(watch.paused_until(now) for watch in watches)
    status.missed_at = _missed(event, watches, watched_since or math.inf, now)
    occurrence = _under_way(event, watches, now)
    if occurrence:
        _add_readiness(status, event, occurrence, watches, now)
    elif (start := calendar.next_start(event, now) or calendar.last_start(event, now)) is not None:
        occurrence = calendar.occurrence(event, start)
        status.phase = "missed" if status.missed_at else "scheduled" if start > now else "over"
    if occurrence:
        status.opens_at, status.starts_at = occurrence.opens_at, occurrence.starts_at
        status.ends_at = occurrence.ends_at
    return status


def add_poll(status: EventStatus, query: PolledQuery, state: PollState, origin_paused: bool) -> None:
    status.every, status.checked_at = query.every, state.checked_at
    status.paused |= origin_paused
    status.query_error = None if status.paused else state.error
    if status.phase == "on trigger":
        status.phase = "on change"


def _under_way(event: EventSettings, watches: Sequence[CacheWatch], now: float) -> Occurrence | None:
    """Of the occurrences whose window is open, the one that starts nearest to now."""
    found = calendar.open_occurrences(event, now)
    asked = max(at for watch in watches for at in watch.numbers(f"trigger:{event.name}"))
    if asked and now < (occurrence := triggered(event, asked)).closes_at:
        found.append(occurrence)
    if not found and not event.hold:
        # Nothing else shows an overrun once the window has closed.
        start = calendar.last_start(event, now)
        past = [triggered(event, asked)] * bool(asked) + (
            [calendar.occurrence(event, start)] if start else []
        )
        found = [each for each in past if any(_overruns(watch, each) for watch in watches)]
    return min(found, key=lambda each: abs(each.starts_at - now), default=None)


def _overruns(watch: CacheWatch, occurrence: Occurrence) -> bool:
    return bool(watch.event_size(occurrence)) and watch.waiting_since(URGENT) <= occurrence.starts_at


def _time_needed(unready: Mapping[CacheWatch, int]) -> float:
    """With each origin's whole budget, and the calls that may be under way left out: so never too long."""
    seconds: defaultdict[str, float] = defaultdict(float)
    for watch, keys in unready.items():
        cache, origin = watch.settings, watch.settings.origin
        origin = replace(origin, rate=max([origin.rate, *(each.rate or 0.0 for each in origin.windows)]))
        begun = budget.burst(origin.rate) + min(origin.concurrency, origin.rate * watch.load_time)
        calls = max(0.0, math.ceil(keys / (cache.batch or 1)) - begun)
        seconds[origin.name] += calls / budget.capacity(origin, watch.load_time)
    return max(seconds.values(), default=0.0)


def _opened(watch: CacheWatch, occurrence: Occurrence) -> bool:
    if any(is_withdrawn(occurrence, state) for state in watch.states.values()):
        return False
    if isinstance(occurrence, Triggered):
        return min(watch.numbers(f"triggered:{occurrence.event}")) >= occurrence.opens_at
    return min(watch.numbers(f"opened:{occurrence.event}")) >= occurrence.starts_at


def _is_ready(occurrence: Occurrence, cutover: bool, now: float, key: KeyState) -> bool:
    slot = key.slot_at(now)
    if not (slot and slot.loaded_at >= occurrence.opens_at and now < slot.expires_at):
        return False
    staged = any(each.as_of == occurrence.starts_at for each in key.slots)
    return staged or not cutover or now >= occurrence.starts_at


def _predates(key: KeyState, instant: float, now: float) -> bool:
    slot = key.slot_at(now)
    return slot is not None and slot.as_of < instant


def _add_readiness(
    status: EventStatus,
    event: EventSettings,
    occurrence: Occurrence,
    watches: Sequence[CacheWatch],
    now: float,
) -> None:
    source, behind, unready = source_name(occurrence), False, {}
    # With no hold, the keys are let go at the start. What is still queued was not reloaded.
    let_go = not event.hold and now >= occurrence.starts_at
    for watch in watches:
        name, sources = watch.settings.name, watch.sources()
        late = False
        if not _opened(watch, occurrence):
            status.unopened.append(name)
            # After a flush the event is opened again, which takes a moment.
            indexed_at = max(watch.numbers("index"))
            late = not indexed_at or now > indexed_at + _TIME_TO_CATCH_UP
        elif (size := watch.event_size(occurrence)) == 0:
            status.empty.append(name)
        elif source in sources and (not let_go or event.warm[name].cutover):
            sizes = watch.survey.sizes(source)
            keys, total = watch.sample(source, sizes), sum(sizes.values())
            cutover = event.warm[name].cutover
            is_ready = partial(_is_ready, occurrence, cutover, now)
            status.keys += total
            status.ready += (ready := scaled(keys, total, is_ready))
            unready[watch] = 0 if watch.paused_until(now) else total - ready
            status.estimated |= total > SAMPLE
            # A key that was ready and has just been invalidated is not the event's failure.
            late = any(
                key.urgent or key.failure or (cutover and _predates(key, occurrence.starts_at, now))
                for key in keys
                if not is_ready(key)
            )
        elif not any(each.startswith("event:") for each in sources - {source}):
            queued = watch.queued(URGENT)
            status.keys += (size := max(size or 0, queued))
            status.ready += size - queued
            late = queued > 0
        # A pause excuses slow warming, but not a cutover that nobody prepared.
        unprepared = name in status.unopened and event.warm[name].cutover
        behind |= late and (unprepared or not watch.paused_until(now))
    if len(status.empty) == len(watches):
        status.phase = "no keys"
    elif now < occurrence.starts_at:
        status.phase = "warming" if status.unopened or status.ready < status.keys else "ready"
        status.needs = _time_needed(unready)
        status.at_risk = now + status.needs > occurrence.starts_at
    elif behind:
        # Without a lead, loading only begins at the start.
        status.phase = "not ready" if event.lead or status.paused else "warming"
    else:
        status.phase = "running" if now < occurrence.ends_at else "over"


def _missed(
    event: EventSettings, watches: Sequence[CacheWatch], watched_since: float, now: float
) -> float | None:
    """The start of the last occurrence that has closed, if it was never opened."""
    start = calendar.last_start(event, now - (event.hold or calendar.CATCH_UP))
    if start is None or now > (occurrence := calendar.occurrence(event, start)).closes_at + MISS_SHOWN:
        return None
    # Records that begin later than this cannot show a miss: Redis lost the earlier ones, or the event is new.
    known_by = max(start, occurrence.closes_at - _TIME_TO_CATCH_UP)
    skipped = any(
        not _opened(watch, occurrence) and min(watch.numbers(f"triggered:{event.name}")) < start
        for watch in watches
        if not watch.paused_until(now) and all(0 < at < known_by for at in watch.numbers("index"))
    )
    return start if skipped and watched_since < known_by else None
