"""Following an origin before its workers do, so that they find no gap and leave loaded values alone."""

import contextlib
import time
from collections.abc import Iterator

from warmer.config import OriginSettings
from warmer.errors import WarmerError
from warmer.follow.follower import Follower
from warmer.follow.follower_turn import Turn
from warmer.follow.subjects import Subjects
from warmer.loading.bound import BoundCache
from warmer.loading.runtime import Runtime
from warmer.store.feeds import LEAD
from warmer.store.scan import Scan
from warmer.store.survey import Survey

_PATIENCE = 30.0
_MOST_STEPS = 20_000


@contextlib.contextmanager
def following(runtime: Runtime, origin: OriginSettings) -> Iterator[None]:
    """On entry the feed has been joined, and any gap marked. Raises WarmerError."""
    if runtime.fleet.closed_until(origin.name):
        raise WarmerError("it is closed")
    _join(runtime, Subjects(runtime, origin))
    follower = Follower(runtime, origin, lambda caches: None)  # or the feed would drop us in a long run
    follower.start()
    with contextlib.closing(follower):
        yield


def _join(runtime: Runtime, subjects: Subjects) -> None:
    feeds, origin, began = runtime.store.feeds, subjects.origin.name, runtime.clock.now()
    feeds.refresh()
    new = {
        name: cache
        for name, cache in subjects.caches.items()
        if not feeds.current_at([subjects.by_name[name]])
    }
    empty = {name for name, cache in new.items() if _is_empty(cache)}
    deadline = time.monotonic() + _PATIENCE
    while not (identity := feeds.lead(subjects.feed, origin)):
        feeds.refresh()
        if feeds.current_at(subjects.by_name.values()) > began - LEAD:
            return  # a worker of this schedule reads it
        _raise_faults(runtime, subjects)
        if time.monotonic() > deadline:
            raise WarmerError("the worker that reads its feed is not getting on (see `warmer status`)")
        time.sleep(0.1)
    try:
        with contextlib.closing(Turn(runtime, subjects, identity, lambda caches: None, empty)) as turn:
            turn.begin()
            while not turn.step()[1] and turn.report() and time.monotonic() < deadline:
                pass
            turn.report()
    finally:
        feeds.lead(subjects.feed, origin, leaving=True)
    _raise_faults(runtime, subjects)


def _raise_faults(runtime: Runtime, subjects: Subjects) -> None:
    state = runtime.store.feeds.state(subjects.feed, subjects.origin.name)
    if state.faults:
        raise WarmerError("; ".join(f"{name}: {fault}" for name, fault in state.faults.items()))


def _is_empty(cache: BoundCache) -> bool:
    """Whether this definition is known to have no value, so that a gap would mark only those of others."""
    survey, scan = Survey(cache.shards, cache.index), Scan(cache.shards, _MOST_STEPS)
    return not any(key.slots for page in scan for key in survey.inspect(cache.parse(page))) and scan.complete
