"""The state of a namespace at one instant. `status`, `health`, the page and the metrics all show this.

Instants are epoch seconds on Redis's clock, and durations are seconds.
"""

import enum
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from warmer.policy.breaker import State

SOURCES = ("local", "redis", "origin", "default", "unavailable")
"""Each read ends in exactly one of these."""

PERIOD = 10.0
"""An origin's calls are counted by periods of this length."""


class ProblemKind(enum.StrEnum):
    REDIS_UNREACHABLE = "redis_unreachable"
    NAMESPACE_SHARED = "namespace_shared"
    NO_WORKER = "no_worker"
    NO_BEAT = "no_beat"
    OVERDUE = "overdue"
    BACKLOG = "backlog"
    ORIGIN_FAILING = "origin_failing"
    FEED_BROKEN = "feed_broken"
    FEED_BEHIND = "feed_behind"
    CACHE_FAILING = "cache_failing"
    KEYS_FAILING = "keys_failing"
    READS_FAILING = "reads_failing"
    COLD = "cold"
    UNRESOLVED = "unresolved"
    EVENT_MISSED = "event_missed"
    EVENT_AT_RISK = "event_at_risk"
    EVENT_NOT_READY = "event_not_ready"
    EVENT_QUERY_FAILING = "event_query_failing"
    EVENT_ROW_REFUSED = "event_row_refused"


STALLS = frozenset(
    {ProblemKind.REDIS_UNREACHABLE, ProblemKind.NO_WORKER, ProblemKind.NO_BEAT, ProblemKind.OVERDUE}
)
"""The problems that mean warmer itself has stopped. Restarting it would cure none of the others."""

Phase = Literal[
    "on trigger",
    "on change",
    "from table",
    "scheduled",
    "warming",
    "ready",
    "no keys",
    "running",
    "not ready",
    "missed",
    "over",
]


@dataclass
class Problem:
    kind: ProblemKind
    subject: str  # the cache, origin or event; empty for the whole fleet
    message: str
    since: float | None = None  # None if nothing shows when it began
    cause: str = ""  # the same for problems that have one cause

    def __post_init__(self) -> None:
        self.cause = self.cause or f"{self.kind}:{self.subject}"


@dataclass(frozen=True)
class Recent:
    """A cache's reads in the last five minutes."""

    reads: int = 0
    hits: int = 0
    stale: int = 0
    failed: int = 0  # those that ended in an error or a default


@dataclass
class CacheStatus:
    name: str
    origin: str
    ttl: float
    kept: int = 0
    fresh: int = 0
    changed: int = 0  # kept keys that were marked with `within` a moment ago, as a feed marks them
    cold: int = 0  # kept keys with no fresh value, other than those that are about to get one
    cold_since: float | None = None
    failing: int = 0  # kept keys whose last two loads failed
    estimated: bool = False  # `fresh`, `cold` and `failing` come from a sample
    overdue: int = 0
    overdue_for: float = 0.0
    overdue_since: float | None = None  # when the oldest of its keys and key sets fell due
    overdue_chores: list[str] = field(default_factory=list)
    resolving: bool = False  # its declared keys are not listed yet
    undeployed: bool = False  # no beat or worker has the cache
    being_loaded: bool = False  # workers are at the overdue keys
    awaited: int = 0  # overdue keys that an event still has time to load
    paused_until: float | None = None
    error: str | None = None  # of the kept key that failed last
    unresolved: dict[str, str] = field(default_factory=dict)  # errors by key set
    unresolved_since: dict[str, float] = field(default_factory=dict)
    failing_since: float | None = None  # the start of its latest run of failed loads
    recovering: bool = False  # a call has succeeded since the last of those
    reads_failing_since: float | None = None  # the start of a run of failed reads that still goes on
    recent: Recent = Recent()
    reads: dict[str, int] = field(default_factory=dict)
    stale_reads: int = 0
    missed_changes: int = 0  # that reloads found, and its feed had not announced
    loads: dict[str, int] = field(default_factory=dict)  # keys loaded, absent and failed
    calls: int = 0  # that succeeded
    failed_calls: int = 0
    call_seconds: float = 0.0
    call_buckets: dict[str, int] = field(default_factory=dict)  # of those that succeeded, by time
    breaker: State = "closed"
    open_until: float | None = None
    breaker_error: str | None = None

    @property
    def warming(self) -> bool:
        return not self.paused_until and (self.resolving or self.fresh + self.changed < self.kept)


@dataclass
class OriginStatus:
    name: str
    rate: float
    concurrency: int
    calls_per_second: float = 0.0
    in_flight: int = 0
    breaker: State = "closed"
    open_until: float | None = None
    throttled_until: float | None = None
    failures_in_a_row: int = 0
    closed_until: float | None = None  # by a window, or by `pause --readers`
    failing_since: float | None = None  # the first failed call since the last that succeeded
    paused_until: float | None = None
    error: str | None = None
    error_at: float | None = None
    history: list[int] = field(default_factory=list)  # calls in each period of the last hour, oldest first


@dataclass(frozen=True)
class Gap:
    at: float
    reason: str


@dataclass
class FeedStatus:
    origin: str
    caches: list[str]
    reader: str | None = None  # the worker that reads it
    lag: float | None = None  # of the cache that is furthest behind; None if one has never been current
    behind: list[str] = field(default_factory=list)  # caches, and "@tags"
    faults: dict[str, str] = field(default_factory=dict)  # by cache, table or "@tags"
    error: str | None = None  # why it cannot be read at all
    gaps: list[Gap] = field(default_factory=list)  # the last twenty, latest first
    gaps_total: int = 0
    rows: int = 0
    resting: bool = False  # its origin is closed


@dataclass
class EventStatus:
    """About the occurrence that is under way, or else the next."""

    name: str
    phase: Phase
    caches: list[str]
    opens_at: float | None = None
    starts_at: float | None = None
    ends_at: float | None = None
    keys: int = 0
    ready: int = 0
    estimated: bool = False
    unopened: list[str] = field(default_factory=list)  # caches whose keys no worker has queued yet
    empty: list[str] = field(default_factory=list)  # caches for which it found no keys
    needs: float = 0.0  # the least time in which the budgets allow its other keys to be loaded
    at_risk: bool = False  # that is longer than the time until it starts
    paused: bool = False
    missed_at: float | None = None  # the start of an occurrence that was missed
    every: float | None = None  # how often its `on_change` or `from` query runs
    checked_at: float | None = None  # when that last gave a result
    query_error: str | None = None
    rows: int | None = None  # of its table, running or to come; each listed row has a status of its own
    row_faults: list[str] = field(default_factory=list)
    row_of: str | None = None  # for a row, the event's name in the schedule


@dataclass
class Snapshot:
    """While Redis is unreachable, it holds that problem and nothing else."""

    namespace: str
    at: float
    reachable: bool = True
    problems: list[Problem] = field(default_factory=list)
    alive: dict[str, list[str]] = field(default_factory=dict)  # `host:pid` by role
    last_heard: dict[str, float] = field(default_factory=dict)  # the latest heartbeat of each role
    caches: list[CacheStatus] = field(default_factory=list)
    origins: list[OriginStatus] = field(default_factory=list)
    feeds: list[FeedStatus] = field(default_factory=list)
    events: list[EventStatus] = field(default_factory=list)
    # By cached function, those too that the schedule does not import.
    private_loads: dict[str, int] = field(default_factory=dict)

    def kinds(self, subject: str) -> set[ProblemKind]:
        return {problem.kind for problem in self.problems if problem.subject == subject}

    def missed_changes(self, feed: FeedStatus) -> dict[str, int]:
        return {c.name: c.missed_changes for c in self.caches if c.missed_changes and c.name in feed.caches}

    def as_json(self) -> dict[str, Any]:
        warming = [cache.name for cache in self.caches if cache.warming]
        return {"ok": not self.problems, "warming": warming, **asdict(self)}
