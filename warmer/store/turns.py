"""Whose turn it is to run a query that the fleet repeats, and how the last turn went."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.connection.scripts import Command
from warmer.store.layout import Layout

HOLD = 3.0
"""Seconds for which a turn outlives its worker. It is then due again."""


class Turn(NamedTuple):
    poll: str
    every: float
    token: bytes
    began: float
    period: float


class PollState(NamedTuple):
    checked_at: float | None  # when the last good turn ended
    error: str | None  # of the last turn


class Turns:
    def __init__(self, link: Link, layout: Layout) -> None:
        self._link = link
        self._layout = layout

    def take(self, polls: Mapping[str, float]) -> list[Turn]:
        """The turns that are due and free. `polls` has each name's period."""
        token = os.urandom(8)
        replies = self._link.run([self._call("take", name, every, token) for name, every in polls.items()])
        return [
            Turn(name, every, token, *reply)
            for (name, every), reply in zip(polls.items(), replies, strict=True)
            if isinstance(reply, list)
        ]

    def renew(self, turns: Iterable[Turn]) -> None:
        self._link.run([self._call("renew", *turn[:3]) for turn in turns])

    def finish(self, turn: Turn, again_by: float | None = None) -> bool:
        """Whether the turn before it had failed."""
        call = self._call("end", *turn[:3], period=turn.period, again_by=again_by or False)
        return self._link.run([call])[0] is True

    def fail(self, turn: Turn, error: str, rest: float) -> bool:
        """Make it due again after `rest`. Whether the turn before it is known to have gone well."""
        return self._link.run([self._call("end", *turn[:3], error=error, rest=rest)])[0] is False

    def now(self, turn: Turn) -> float:
        """Redis's own time, for where an early estimate would do harm. Raises RedisUnavailable."""
        seconds, microseconds = self._link.one(scripts.command(self._place(turn.poll)[0], "TIME"))
        return int(seconds) + int(microseconds) / 1e6

    def state(self, poll: str) -> PollState:
        """Raises RedisUnavailable."""
        shard, key = self._place(poll)
        checked_at, error = self._link.one(scripts.command(shard, "HMGET", key, "checked", "error"))
        return PollState(float(checked_at) if checked_at else None, error.decode() if error else None)

    def _place(self, poll: str) -> tuple[int, str]:
        return self._layout.shared(f"poll:{poll}")

    def _call(self, step: str, poll: str, every: float, token: bytes, **terms: Any) -> Command:
        arguments = {"step": step, "token": token, "every": every, "hold": HOLD, **terms}
        return scripts.evaluate("turn", *self._place(poll), arguments)
