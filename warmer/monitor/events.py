"""Where an event stands: how many of its keys are ready, and whether it was missed."""

import math
from collections.abc import Sequence
from functools import partial

from warmer.config import EventSettings, PolledQuery
from warmer.monitor.caches import CacheWatch, scaled
from warmer.monitor.snapshot import EventStatus
from warmer.policy import calendar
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
    return min(found, key=lambda each: abs(each.starts_at - now), default=None)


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
    source, behind = source_name(occurrence), False
    for watch in watches:
        name, sources = watch.settings.name, watch.sources()
        late = False
        if not _opened(watch, occurrence):
            status.unopened.append(name)
            # After a flush the event is opened again, which takes a moment.
            indexed_at = max(watch.numbers("index"))
            late = not indexed_at or now > indexed_at + _TIME_TO_CATCH_UP
        elif source in sources:
            sizes = watch.survey.sizes(source)
            keys, total = watch.sample(source, sizes), sum(sizes.values())
            cutover = event.warm[name].cutover
            is_ready = partial(_is_ready, occurrence, cutover, now)
            status.keys += total
            status.ready += scaled(keys, total, is_ready)
            status.estimated |= total > SAMPLE
            # A key that was ready and has just been invalidated is not the event's failure.
            late = any(
                key.urgent or key.failure or (cutover and _predates(key, occurrence.starts_at, now))
                for key in keys
                if not is_ready(key)
            )
        elif not any(each.startswith("event:") for each in sources):
            # With no hold, the keys are let go at the start. What is still queued was not reloaded.
            status.keys += watch.queued(URGENT)
            late = watch.queued(URGENT) > 0
        behind |= late and not watch.paused_until(now)
    if now < occurrence.starts_at:
        status.phase = "warming" if status.unopened or status.ready < status.keys else "ready"
    elif behind:
        # Without a lead, loading only begins at the start.
        status.phase = "not ready" if event.lead else "warming"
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
