"""`warmer warm --all`: fill every cache of a schedule before its deploy, or on a new Redis."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import typer

from warmer.cli import reloading, tools
from warmer.cli.common import complain, say
from warmer.cli.status import whole_schedule
from warmer.config import CacheSettings, Schedule
from warmer.config.keysets import is_empty
from warmer.config.other_redis import parse_other_redis
from warmer.config.words import Invalid
from warmer.errors import WarmerError
from warmer.follow.ahead import following
from warmer.loading import Runtime
from warmer.origins import describe
from warmer.policy.following import followed_origins
from warmer.store.outcomes import ANY_FRESH
from warmer.store.predecessor import Predecessor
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
        for cache in sorted(schedule.caches.values(), key=lambda cache: -cache.ttl):
            if not run.warm(cache):
                failed.append(cache.name)
    if failed:
        raise WarmerError(f"Failed: {', '.join(failed)}. Another run loads only what is still missing.")


class _Run:
    def __init__(self, runtime: Runtime, old: Predecessor | None, since: float) -> None:
        self._runtime = runtime
        self._old = old
        self._since = since
        self._leftovers: dict[str, Leftover] = {}

    def warm(self, settings: CacheSettings) -> bool:
        try:
            return self._warm(settings)
        except WarmerError as error:
            complain(f"{settings.name}: {str(error).removeprefix(settings.name + ': ')}")
            return False

    def _warm(self, settings: CacheSettings) -> bool:
        runtime, cache, leftover = self._runtime, self._runtime.bind(settings), None
        if self._old:
            if copied := copy_hot_keys(self._old, cache):
                say(f"{cache.name}: took over the read counts of {tools.counted(copied, 'key')}")
            leftover = self._leftovers.setdefault(settings.origin.name, Leftover(self._old, cache))
        # A shard that is away would seem to have no hot keys.
        runtime.store.link.require(cache.index.plan_poll(repair=False))
        keys = reloading.resolve(runtime, settings, settings.keep, runtime.clock.now())
        if not (settings.key.names or is_empty(settings.keep)):
            keys |= cache.parse(tools.keys_of(settings, []))
        wanted = keys if self._since != ANY_FRESH else unfresh(cache, keys)
        outcomes = fill(cache, wanted, self._since, leftover)
        return reloading.account(runtime, settings, len(wanted), outcomes, fresh=len(keys) - len(wanted))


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
