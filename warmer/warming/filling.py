"""Loading a schedule's keys beside the version that is running. Nothing here touches an index."""

import contextlib
from collections.abc import Iterator
from typing import Any

from warmer.keys import Key
from warmer.loading.background_load import BackgroundLoad
from warmer.loading.bound import BoundCache
from warmer.policy.budget import Priority
from warmer.store.outcomes import Outcome
from warmer.store.survey import Survey
from warmer.warming.moving import Leftover
from warmer.warming.reload import reload


def unfresh(cache: BoundCache, keys: dict[str, Key]) -> dict[str, Key]:
    """In the order given. Raises RedisUnavailable."""
    survey, fresh = Survey(cache.shards, cache.index), set[str]()
    for _, page in cache.shards.split(keys):
        states, now = survey.inspect(page), cache.clock.now()
        fresh.update(text for text, state in zip(page, states, strict=True) if state.fresh(now))
    return {text: key for text, key in keys.items() if text not in fresh}


def fill(
    cache: BoundCache, keys: dict[str, Key], since: float, leftover: Leftover | None
) -> Iterator[dict[str, Outcome]]:
    """At the priority of routine reloads, so that the running version's events go first."""

    def make(*arguments: Any) -> BackgroundLoad:
        if leftover:
            leftover.wait()
        load = BackgroundLoad(*arguments)
        load.lease.in_turn = False  # no index has asked for it, so they all have to hear of it
        return load

    if leftover and keys:
        with contextlib.suppress(Exception):  # each load meets the error again
            cache.prepare()  # or the first loads would wait for its imports, and then start together
    return reload(cache, keys, since, Priority.ROUTINE, make, (lambda: leftover.slots) if leftover else None)
