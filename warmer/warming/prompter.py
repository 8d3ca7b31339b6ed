"""Has keys reloaded as soon as a feed has marked them. Beat would take up to a second to notice."""

import contextlib
import threading
import time
from collections.abc import Callable, Collection

from warmer.config import PythonLoader
from warmer.config.keysets import is_empty
from warmer.errors import RedisUnavailable
from warmer.loading.runtime import Runtime
from warmer.warming.lookout import Lookout, Nudge

_WATCH_FOR = 0.4  # a task that was just ending, or a resting index job, may pass over the first look
_LOOK_EVERY = 0.04


class Prompter:
    def __init__(self, runtime: Runtime, start: Callable[[list[Nudge]], None]) -> None:
        self._runtime = runtime
        self._start = start
        caches = runtime.schedule.caches.values()
        warmed = {name for event in runtime.schedule.events.values() for name in event.warm}
        kept = [cache for cache in caches if cache.name in warmed or not is_empty(cache.keep)]
        self._kept = {cache.name for cache in kept}
        self._tagged = {cache.name for cache in kept if cache.tags}
        self._may_depend = {cache.name for cache in kept if isinstance(cache.loader, PythonLoader)}
        self._lookout: Lookout | None = None
        self._until: dict[str, float] = {}
        self._news = threading.Condition()
        self._running = self._unseen = False

    def marked(self, caches: Collection[str]) -> None:
        """An empty name stands for tags."""
        names = self._kept.intersection(caches) | self._may_depend | (self._tagged if "" in caches else set())
        with self._news:
            self._until.update(dict.fromkeys(names, time.monotonic() + _WATCH_FOR))
            self._unseen = True
            self._news.notify()
            if names and not self._running:
                self._running = True
                self._runtime.pool.run(self._run)

    def _run(self) -> None:
        try:
            lookout = self._lookout = self._lookout or Lookout(self._runtime, is_beat=False)
            while names := self._next():
                with contextlib.suppress(RedisUnavailable):
                    self._start(lookout.look(names))
        except BaseException:
            self._running = False
            raise

    def _next(self) -> set[str]:
        with self._news:
            self._news.wait_for(lambda: self._unseen, _LOOK_EVERY)
            self._unseen = False
            self._until = {name: until for name, until in self._until.items() if until > time.monotonic()}
            self._running = bool(self._until) and not self._runtime.closed
            return set(self._until) if self._running else set()
