"""Where each followed origin's feed stands, and what is wrong with it."""

from collections.abc import Iterator

from warmer.follow.subjects import Subjects
from warmer.loading.runtime import Runtime
from warmer.monitor.snapshot import FeedStatus, Gap, Problem, ProblemKind
from warmer.monitor.words import span
from warmer.policy.following import BEHIND, TAGS, followed_origins

_LATE = 3.0  # a feed reports twice a second, and passes to another worker within 2.5 s


def feed_statuses(runtime: Runtime) -> list[FeedStatus]:
    """Raises RedisUnavailable."""
    if origins := followed_origins(runtime.schedule):
        runtime.store.feeds.refresh()
    return [_status(runtime, Subjects(runtime, origin)) for origin in origins]


def _status(runtime: Runtime, subjects: Subjects) -> FeedStatus:
    feeds, now = runtime.store.feeds, runtime.clock.now()
    state = feeds.state(subjects.feed, subjects.origin.name)
    current = {name: feeds.current_at([subject]) for name, subject in subjects.by_name.items()}
    oldest = min(current.values(), default=0.0)
    return FeedStatus(
        subjects.origin.name,
        list(subjects.caches),
        state.reader,
        lag=max(0.0, now - oldest) if oldest else None,
        behind=[name for name, at in current.items() if now - at > _LATE],
        faults=state.faults,
        error=state.error or None,
        gaps=[Gap(*gap) for gap in state.gaps],
        gaps_total=state.gaps_total,
        rows=state.rows_total,
        resting=bool(runtime.fleet.closed_until(subjects.origin.name, ahead=-_LATE)),
    )


def feed_problems(feed: FeedStatus, now: float) -> Iterator[Problem]:
    """A gap is none: its caches have been marked, and are reloaded."""
    name, since = feed.origin, now - feed.lag if feed.lag and feed.behind else None
    if feed.resting:
        return
    if feed.error:
        yield Problem(
            ProblemKind.FEED_BROKEN, name, f"The feed of {name} cannot be read: {feed.error}", since
        )
        return
    for subject, fault in feed.faults.items():
        message = f"The feed of {name} cannot follow {'the tags' if subject == TAGS else subject}: {fault}"
        yield Problem(ProblemKind.FEED_BROKEN, name, message, since, f"feed:{name}:{fault}")
    if feed.lag is None and not feed.reader:
        message = f"No worker reads the feed of {name} as this schedule has it, so its values count as stale."
        yield Problem(ProblemKind.FEED_BEHIND, name, message)
    # A fault holds back the caches that it touches, and is the better account of that.
    elif feed.lag is not None and feed.behind and not (feed.faults and feed.reader):
        why = f"{feed.reader} has not caught up" if feed.reader else "no worker reads it"
        effect = ", so its values count as stale" if feed.lag > BEHIND else ""
        message = f"The feed of {name} is {span(feed.lag)} behind{effect}: {why}."
        yield Problem(ProblemKind.FEED_BEHIND, name, message, since)
