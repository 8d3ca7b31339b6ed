"""`warmer warm --all`: fill every cache of a schedule before its deploy, or on a new Redis."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import typer

from warmer.cli import reloading, tools
from warmer.cli.common import complain, say
from warmer.cli.status import whole_schedule
from warmer.config import CacheSettings, EventSettings, Schedule
from warmer.config.keysets import is_empty
from warmer.config.other_redis import parse_other_redis
from warmer.config.words import Invalid
from warmer.errors import WarmerError
from warmer.follow.ahead import following
from warmer.loading import Runtime
from warmer.loading.bound import BoundCache
from warmer.monitor.forecast.tables import table_facts
from warmer.origins import describe
from warmer.policy.following import followed_origins
from warmer.store.cutoffs import cut_off_loads
from warmer.store.outcomes import ANY_FRESH
from warmer.store.predecessor import Predecessor
from warmer.warming.coming import coming_cutovers, horizon
from warmer.warming.filling import fill, unfresh
from warmer.warming.moving import Leftover, copy_hot_keys


def warm_all(path: Path, hot_from: str | None, force: bool) -> None:
    """Raises WarmerError if anything failed, once all else is done."""
    schedule = whole_schedule(path)
    with contextlib.ExitStack() as stack:
        old = None if hot_from is None else stack.enter_context(_predecessor(hot_from, schedule))
        runtime = stack.enter_context(tools.connected(schedule))
        failed = []
        for origin in followed_origins(schedule):
            try:
                stack.enter_context(following(runtime, origin))
            except Exception as error:
                complain(f"{origin.name}: cannot follow it: {describe(error, schedule)}")
                failed.append(f"the feed of {origin.name}")
        run = _Run(runtime, old, runtime.clock.now() if force else ANY_FRESH)
        # Those that expire soonest come last.
        caches = sorted(schedule.caches.values(), key=lambda cache: -cache.ttl)
        # All are prepared first, because one cache's loader may read another.
        for step in run.prepare, run.warm:
            failed += [cache.name for cache in caches if cache.name not in failed and not _tried(step, cache)]
    if failed:
        raise WarmerError(f"Failed: {', '.join(failed)}. Another run loads only what is still missing.")


def _tried(step: Callable[[CacheSettings], bool], cache: CacheSettings) -> bool:
    try:
        return step(cache)
    except WarmerError as error:
        complain(f"{cache.name}: {str(error).removeprefix(cache.name + ': ')}")
        return False


class _Run:
    def __init__(self, runtime: Runtime, old: Predecessor | None, since: float) -> None:
        self._runtime = runtime
        self._old = old
        self._since = since
        self._leftovers: dict[str, Leftover] = {}
        self._unlisted: dict[str, set[float]] = {}  # by cache, the cutovers whose keys are not known

    def prepare(self, settings: CacheSettings) -> bool:
        cache = self._runtime.bind(settings)
        if self._old and (copied := copy_hot_keys(self._old, cache)):
            say(f"{cache.name}: took over the read counts of {tools.counted(copied, 'key')}")
        self._heed_cutovers(cache)
        return True

    def warm(self, settings: CacheSettings) -> bool:
        runtime, cache, leftover = self._runtime, self._runtime.bind(settings), None
        if self._old:
            leftover = self._leftovers.setdefault(settings.origin.name, Leftover(self._old, cache))
        # A shard that is away would seem to have no hot keys.
        runtime.store.link.require(cache.index.plan_poll(repair=False))
        keys = reloading.resolve(runtime, settings, settings.keep, runtime.clock.now())
        if not (settings.key.names or is_empty(settings.keep)):
            keys |= cache.parse(tools.keys_of(settings, []))
        wanted = keys if self._since != ANY_FRESH else unfresh(cache, keys)
        if instants := self._unlisted.get(cache.name):
            cut_off_loads(cache.shards, instants, wanted)
        outcomes = fill(cache, wanted, self._since, leftover)
        return reloading.account(runtime, settings, len(wanted), outcomes, fresh=len(keys) - len(wanted))

    def _heed_cutovers(self, cache: BoundCache) -> None:
        """Have Redis end values at their cutovers. None is staged, since no worker could withdraw it."""
        runtime, settings, now = self._runtime, cache.settings, self._runtime.clock.now()
        for event, each, instants in coming_cutovers(settings, self._cutover_events(cache, now), now):
            try:
                keys = reloading.resolve(runtime, settings, event.warm[cache.name], each.starts_at)
            except WarmerError as error:
                complain(f"Event {event.name}: {error}. All values loaded now will expire at its cutover.")
                self._unlisted.setdefault(cache.name, set()).update(instants)
            else:
                cut_off_loads(cache.shards, instants, keys)

    def _cutover_events(self, cache: BoundCache, now: float) -> Iterator[EventSettings]:
        """With an event for each row of a table."""
        runtime, period = self._runtime, (now, horizon(cache.settings, now))
        for event in runtime.schedule.events.values():
            if not (cache.name in event.warm and event.warm[cache.name].cutover):
                continue
            if not event.table:
                yield event
                continue
            facts = table_facts(runtime.schedule, event, period, runtime, cache.origins)
            if facts.events is None:
                raise WarmerError(f"not warmed, since its values could outlast a cutover. {facts.notes[0]}")
            yield from facts.events


@contextlib.contextmanager
def _predecessor(url: str, schedule: Schedule) -> Iterator[Predecessor]:
    try:
        other = parse_other_redis(url)
    except Invalid as error:
        raise typer.BadParameter(f"it {error.problem} ({error.remedy})", param_hint="--hot-from") from None
    with tools.unlogged(), contextlib.closing(Predecessor(other, schedule)) as old:
        try:
            old.find()
        except WarmerError as error:
            raise WarmerError(f"Nothing was warmed, since --hot-from cannot be used: {error}") from None
        yield old
