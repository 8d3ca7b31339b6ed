"""Budget for a call that is not a load, such as the query of a key set."""

import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from warmer.errors import RetryAfter, Unavailable
from warmer.loading.gate import Gate, Job, Permit
from warmer.loading.load import calling
from warmer.policy.budget import Priority


class _Request(Job):
    def __init__(self, priority: Priority, deadline: float) -> None:
        self.priority = priority
        self.deadline = deadline
        self.answer: Future[Permit] = Future()

    def run(self, permit: Permit) -> None:
        self.answer.set_result(permit)

    def refuse(self, error: Unavailable) -> None:
        self.answer.set_exception(error)


@contextmanager
def permitted(gate: Gate, priority: Priority) -> Iterator[None]:
    """Wait for one call's budget, and hold its slot. Raises Unavailable."""
    request = _Request(priority, time.monotonic() + max(10.0, 3 / gate.origin.rate))
    gate.submit(request)
    permit = request.answer.result()
    try:
        with calling(gate.origin.name):
            yield
    except RetryAfter as pause:
        gate.pacer.throttle(pause.seconds)
        raise
    finally:
        # A broken key query says nothing about the origin's health.
        gate.finish(permit, "neutral")
