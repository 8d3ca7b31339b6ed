"""Reloading keys here and now, as `warmer warm` does. Needs no worker."""

import queue
import time
from collections import deque
from collections.abc import Callable, Iterator

from warmer.errors import Unavailable
from warmer.keys import Key
from warmer.loading.background_load import BackgroundLoad
from warmer.loading.bound import BoundCache
from warmer.policy.budget import Priority, window
from warmer.store.outcomes import Kind, Outcome

_PATIENCE = 60.0


def reload(
    cache: BoundCache,
    keys: dict[str, Key],
    since: float,
    priority: Priority = Priority.EVENT,
    make: Callable[..., BackgroundLoad] = BackgroundLoad,
    most_calls: Callable[[], int] | None = None,
) -> Iterator[dict[str, Outcome]]:
    """See that each key has a value loaded after `since`, within budget. Yields outcomes as they are final.

    A key that is being loaded elsewhere, or that waits for budget, is tried again, until nothing has
    moved for a minute.
    """
    settings, origin = cache.settings, cache.settings.origin
    batch = settings.batch or 1
    finished: queue.SimpleQueue[dict[str, Outcome]] = queue.SimpleQueue()
    waiting, in_hand, moved_at = deque(keys), 0, time.monotonic()
    patience = _PATIENCE + origin.timeout + 2 / origin.rate
    most_calls = most_calls or (lambda: window(settings, cache.load_time))
    while waiting or in_hand:
        while waiting and in_hand < batch * most_calls():
            page = [waiting.popleft() for _ in range(min(batch, len(waiting)))]
            in_hand += len(page)
            deadline = time.monotonic() + patience
            for texts in cache.batches(page, keys):
                part, loaded_after = {text: keys[text] for text in texts}, dict.fromkeys(texts, since)
                make(cache, part, loaded_after, priority, deadline, finished.put).submit()
        outcomes = finished.get()
        in_hand -= len(outcomes)
        again = {
            text
            for text, each in outcomes.items()
            if _passing(each) and time.monotonic() < moved_at + patience
        }
        waiting.extend(again)
        if len(again) < len(outcomes):
            moved_at = time.monotonic() if not any(map(_passing, outcomes.values())) else moved_at
            yield {text: each for text, each in outcomes.items() if text not in again}
        elif finished.empty():
            time.sleep(0.05)


def _passing(outcome: Outcome) -> bool:
    error = outcome.error
    refused = outcome.kind is Kind.REFUSED and isinstance(error, Unavailable)
    return outcome.kind in (Kind.BUSY, Kind.FENCED) or (
        refused and getattr(error, "reason", "") in ("budget", "throttled")
    )
