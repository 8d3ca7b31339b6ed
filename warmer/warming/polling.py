"""Queries that the workers repeat: one of them in each period, within the origin's budget.

A turn counts only once its result has been acted on. If its worker dies first, another takes the turn again.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Protocol

from warmer.config import PolledQuery, Schedule
from warmer.errors import RedisUnavailable
from warmer.loading.permits import permitted_by
from warmer.loading.runtime import Runtime
from warmer.origins import describe
from warmer.policy.budget import Priority
from warmer.store.store import Store
from warmer.store.turns import Turn, Turns
from warmer.warming.from_table import table_polls
from warmer.warming.on_change import change_polls

log = logging.getLogger("warmer")

_RETRY = 3.0
_REST = 10  # a query that fails rests this many times as long as it took
_FIRST_RESULT = 2.0


class Poll(Protocol):
    name: str  # workers share the turns of one name, so it covers all that `take` depends on
    event: str
    query: PolledQuery
    slack: float  # how late a turn may begin

    def take(self, columns: list[str], rows: list[Sequence[Any]], began: float, ended: float) -> float | None:
        """Act on a result. It may be given again, and after a newer one. Raising fails the turn.

        Returns a time by which to ask again, even if the period is not over.
        """


def polls_of(store: Store, schedule: Schedule) -> list[Poll]:
    return [*change_polls(store, schedule.events.values()), *table_polls(store, schedule)]


class Poller:
    """One for each worker process."""

    def __init__(self, runtime: Runtime, polls: Iterable[Poll]) -> None:
        self._runtime = runtime
        self._polls = {poll.name: poll for poll in polls}
        self._turns = Turns(runtime.store.link, runtime.store.layout)
        self._held: dict[str, Turn] = {}
        self._lock = threading.Lock()

    def start(self) -> None:
        if self._polls:
            slack = min(min(poll.query.every / 4, poll.slack) for poll in self._polls.values())
            self._runtime.repeat("polls", max(slack, 0.02), self.step)

    def step(self) -> None:
        """Renew this worker's turns, and begin those that are due."""
        runtime = self._runtime
        runtime.greeted.wait(runtime.store.link.timeout)
        if runtime.closed or runtime.fleet.epoch is None:  # the pauses are not known yet
            return
        self._turns.renew(list(self._held.values()))
        with self._lock:
            idle = [poll for poll in self._polls.values() if poll.name not in self._held]
            wanted = {poll.name: poll.query.every for poll in idle if not self._is_paused(poll)}
            for turn in self._turns.take(wanted):
                self._held[turn.poll] = turn
                runtime.pool.run(partial(self._run, turn))

    def await_first_results(self, cache: str) -> None:
        """Wait briefly for a cache's polls. What is loaded before their first results is loaded again."""
        events, deadline = self._runtime.schedule.events, time.monotonic() + _FIRST_RESULT
        with contextlib.suppress(RedisUnavailable):
            for poll in self._polls.values():
                if cache in events[poll.event].warm and not self._is_paused(poll):
                    while not any(self._turns.state(poll.name)) and time.monotonic() < deadline:
                        self.step()
                        time.sleep(0.02)

    def _is_paused(self, poll: Poll) -> bool:
        return self._runtime.fleet.pause_of(f"origin:{poll.query.origin.name}") > self._runtime.clock.now()

    def _run(self, turn: Turn) -> None:
        runtime, poll, began = self._runtime, self._polls[turn.poll], time.monotonic()
        extra = {"name_of_event": poll.event, "origin": poll.query.origin.name}
        try:
            again_by = poll.take(*self._ask(poll.query), turn.began, self._turns.now(turn))
            if self._turns.finish(turn, again_by):
                log.info("Event %s: its query works again", poll.event, extra={"event": "poll_ok", **extra})
        except Exception as error:
            problem = describe(error, runtime.schedule)
            rest = min(turn.every, max(_RETRY, _REST * (time.monotonic() - began)), 30.0)
            # A worker that is stopping has been refused by its own queue, and leaves the turn to lapse.
            if not runtime.closed and self._turns.fail(turn, problem, rest):
                extra["event"] = "poll_failed"
                log.warning("Event %s: its query fails: %s", poll.event, problem, extra=extra)
        finally:
            del self._held[turn.poll]

    def _ask(self, query: PolledQuery) -> tuple[list[str], list[Sequence[Any]]]:
        runtime = self._runtime
        queue = runtime.executor.queue(query.origin, runtime.store.app(runtime.schedule))
        with permitted_by(queue, query.origin, Priority.EVENT):
            return runtime.origins(runtime.schedule).poll(query, runtime.clock.now())
