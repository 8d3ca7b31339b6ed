"""A worker's part in following one origin. One worker at a time reads the feed, and the others stand by."""

import contextlib
import importlib
import logging
import threading
import time
from collections.abc import Callable, Collection

from warmer import threads
from warmer.config import OriginSettings
from warmer.errors import RedisUnavailable
from warmer.follow.follower_turn import REPORT_EVERY, Turn
from warmer.follow.subjects import Subjects
from warmer.loading.runtime import Runtime
from warmer.origins import describe
from warmer.store.feeds import Report

log = logging.getLogger("warmer")

_STANDING_BY = 0.5
_RETRY = 1.0
_BEFORE_CLOSING = 0.5
_WHILE_BUSY = 0.02  # between polls
_WHILE_IDLE = 0.08
_IDLE_AFTER = 10.0


class Follower:
    """`marked` is told the caches whose keys have fallen due."""

    def __init__(
        self, runtime: Runtime, origin: OriginSettings, marked: Callable[[Collection[str]], None]
    ) -> None:
        self._runtime = runtime
        self._origin = origin
        self._marked = marked
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self._failing = False

    @staticmethod
    def prepare() -> None:
        """Before threads start: two that enter a package by different modules may find it half done."""
        for module in ("warmer.origins.feeds", "warmer.follow.plan"):
            importlib.import_module(module)

    def start(self) -> None:
        self._thread = threads.start("follow", self._run)

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join(self._runtime.store.link.timeout * 2)

    def _run(self) -> None:
        self._runtime.greeted.wait(self._runtime.store.link.timeout)
        while not self._stop.is_set():
            try:
                self._stop.wait(self._take_turn())
            except RedisUnavailable:
                self._stop.wait(_STANDING_BY)
            except Exception:
                log.exception("Following %s failed", self._origin.name, extra={"event": "internal_error"})
                self._stop.wait(_RETRY)

    def _take_turn(self) -> float:
        """Returns the pause before the next."""
        if self._is_closing():
            return _STANDING_BY
        subjects, feeds, name = (
            Subjects(self._runtime, self._origin),
            self._runtime.store.feeds,
            self._origin.name,
        )
        if not (identity := feeds.lead(subjects.feed, name)):
            return _STANDING_BY
        report = None
        try:
            with contextlib.closing(Turn(self._runtime, subjects, identity, self._marked)) as turn:
                self._follow(turn)
        except RedisUnavailable:
            raise
        except Exception as error:
            report = Report(error=describe(error, self._runtime.schedule))
            if not self._failing:
                log.warning(
                    "Cannot follow %s: %s", name, report.error, extra={"event": "feed_down", "origin": name}
                )
            self._failing = True
        # Another worker may be able to reach the database.
        feeds.lead(subjects.feed, name, report, leaving=True)
        return _RETRY if report else 0.0

    def _is_closing(self) -> bool:
        """The changes wait in the database meanwhile."""
        return bool(self._runtime.fleet.closed_until(self._origin.name, ahead=_BEFORE_CLOSING))

    def _follow(self, turn: Turn) -> None:
        turn.begin()
        report_at, busy_until = 0.0, time.monotonic() + _IDLE_AFTER
        while not (self._stop.is_set() or self._is_closing()):
            began = time.monotonic()
            had_news, caught_up = turn.step()
            if began >= report_at:
                report_at = began + REPORT_EVERY
                if not turn.report():
                    return
            if self._failing:
                self._failing, name = False, self._origin.name
                log.warning("Following %s again", name, extra={"event": "feed_up", "origin": name})
            busy_until = began + _IDLE_AFTER if had_news else busy_until
            if caught_up:
                self._stop.wait(
                    began + (_WHILE_BUSY if began < busy_until else _WHILE_IDLE) - time.monotonic()
                )
