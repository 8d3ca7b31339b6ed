"""What Redis knows of the feeds: who reads each, how far it has come, and what went wrong."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.layout import Layout
from warmer.store.shards import Shards

LEAD = 2.0
"""Seconds after its last report at which another worker takes a feed over."""


@dataclass
class Report:
    """From the worker that reads a feed. Subjects are named in `policy/following.py`."""

    identity: str = ""  # of Redis's data as the worker knows it; a report about other data is ignored
    current: list[str] = field(default_factory=list)  # subjects with no change unapplied at `current_at`
    current_at: float = 0.0
    faults: Mapping[str, str] = field(default_factory=dict)  # by cache, table or "@tags"
    error: str = ""  # why the feed cannot be read at all
    gaps: list[str] = field(default_factory=list)  # since the last report
    rows: int = 0  # the same


class FeedState(NamedTuple):
    reader: str | None
    faults: dict[str, str]
    error: str
    gaps: list[tuple[float, str]]  # the latest first
    gaps_total: int
    rows_total: int


class Feeds:
    """Every method raises RedisUnavailable. `current` keeps its values while Redis is away or empty."""

    def __init__(self, link: Link, layout: Layout, me: str) -> None:
        self._link = link
        self._layout = layout
        self._me = me
        self._shard, self._key = layout.shared("feeds")
        self.current: dict[str, float] | None = None  # by subject; None until Redis has been asked

    def lead(self, feed: str, origin: str, report: Report | None = None, leaving: bool = False) -> str | None:
        """The identity of Redis's data, if this process is the one to read the feed."""
        arguments: dict[str, Any] = {"feed": feed, "origin": origin, "me": self._me, "leaving": leaving}
        arguments |= {"life": int(LEAD * 1000), "identity": os.urandom(8).hex()}
        if report:
            arguments |= {"current": list(report.current), "current_at": repr(report.current_at)}
            arguments["known"] = report.identity or False
            arguments |= {"gaps": report.gaps, "rows": report.rows}
            arguments["report"] = scripts.encode([dict(report.faults), report.error])
        identity = self._link.one(scripts.evaluate("feed", self._shard, self._key, arguments))
        return identity.decode() if identity else None

    def advance(self, consumer: str, position: int, after: int = 0) -> bool:
        """Record a position in every shard that has reached `after`. Returns whether all had."""
        arguments = {"position": position, "after": after}
        calls = [
            scripts.evaluate("feed_position", shard, f"{prefix}@position:{consumer}", arguments)
            for shard, prefix in enumerate(self._layout.prefixes)
        ]
        return int(min(self._link.require(calls))) >= after

    def take_missed(self, shards: Shards, before: float) -> int:
        """Count, once, the changes that reloads found before an instant and that no feed announced."""
        calls = [
            scripts.command(shard, "ZREMRANGEBYSCORE", f"{prefix}unannounced", 0, repr(before))
            for shard, prefix in enumerate(shards.prefixes)
        ]
        return sum(self._link.require(calls))

    def refresh(self) -> None:
        flat = self._link.one(self._command("ZRANGE", "current", 0, -1, "WITHSCORES"))
        told = {name.decode(): float(at) for name, at in zip(flat[::2], flat[1::2], strict=True)}
        self.current = (self.current or {}) | told

    def current_at(self, subjects: Iterable[str]) -> float:
        """Up to when all of them are known to be current."""
        known = self.current
        return (
            math.inf if known is None else min((known.get(each, 0.0) for each in subjects), default=math.inf)
        )

    def state(self, feed: str, origin: str) -> FeedState:
        reader, report, gaps, totals = self._link.require(
            [
                self._command("GET", f"lead:{feed}"),
                self._command("GET", f"report:{feed}"),
                self._command("LRANGE", f"gaps:{origin}", 0, -1),
                self._command("HMGET", "counters", f"gaps:{origin}", f"rows:{origin}"),
            ]
        )
        faults, error = scripts.decode(report) if report else ({}, b"")
        return FeedState(
            reader and reader.decode().rpartition(":")[0],
            {name.decode(): fault.decode() for name, fault in faults.items()},
            error.decode(),
            [(at, reason.decode()) for at, reason in map(scripts.decode, gaps)],
            *(int(total or 0) for total in totals),
        )

    def _command(self, verb: str, suffix: str, *words: object) -> scripts.Command:
        return scripts.command(self._shard, verb, f"{self._key}:{suffix}", *words)
