"""Finds out whether a cache is failing or only some of its keys are, by loading keys that worked lately."""

import contextvars
import time
from dataclasses import replace

from warmer import transactions
from warmer.errors import Unavailable
from warmer.keys import Key
from warmer.loading.bound import BoundCache
from warmer.loading.jobs import CallResult, Job, Permit
from warmer.loading.meter import attach
from warmer.origins import Call, Scope
from warmer.policy.budget import Priority
from warmer.policy.cache_breaker import Reach
from warmer.policy.failures import Failure

_MOST_WITNESSES = 3  # after an error such as KeyError, since one good key may have been deleted too


def start_trial(cache: BoundCache, reach: Reach, call: Call) -> None:
    """`call` is the one that failed last."""
    health, function = cache.health, cache.settings.function
    texts = health.witnesses(cache.entries.good_keys())
    by_key = not function or not (function.in_caller or function.needs_caller or function.takes_ignored)
    if keys := list(cache.parse(texts).values()) if by_key else []:
        Trial(cache, keys[: _MOST_WITNESSES if reach is Reach.KEY else 1], call).submit()
    elif reach is Reach.KEY or not texts:
        health.end_trial(guilty=reach is not Reach.KEY)
    else:
        health.tried_by_callers = True  # the next to read a good key loads it again


class Trial(Job):
    """Stores nothing. The cache is guilty if every one of the keys fails."""

    priority = Priority.READER

    def __init__(self, cache: BoundCache, keys: list[Key], call: Call) -> None:
        self.health = self._health = cache.health
        self._cache = cache
        self._keys = keys
        self._call = Call(0.0, loop=call.loop, restart=True, flask_app=call.flask_app)

    def submit(self) -> None:
        self.deadline = time.monotonic() + self._cache.settings.wait
        self._cache.queue.submit(self)

    def run(self, permit: Permit) -> None:
        cache, key = self._cache, self._keys.pop(0)
        permit.begin(cache.settings.origin.timeout)
        passed = contextvars.Context().run(self._loads, key, permit)
        if not cache.queue.finish(permit, CallResult.OK if passed else CallResult.NEUTRAL):
            return
        if passed:
            self._health.succeeded([cache.settings.key.text(key)])
        elif self._keys:
            self.submit()
        else:
            self._health.end_trial(guilty=True)

    def refuse(self, error: Unavailable) -> None:
        self._health.end_trial(guilty=False)

    def overran(self) -> None:
        self._health.end_trial(guilty=True)

    def _loads(self, key: Key, permit: Permit) -> bool:
        cache, now = self._cache, self._cache.clock.now()
        scope = Scope(cache.name, now, None, origin=cache.settings.origin.name)
        meter = attach(scope, cache, permit)
        try:
            with scope, transactions.watch() as usage:
                cache.origins.load(cache.settings, [key], replace(self._call, as_of=now, spend=meter.spend))
        except Exception as error:
            return cache.blame(error).failure is Failure.ANSWER or scope.is_nested(error)
        finally:
            usage.end_own_transactions()
        return True
