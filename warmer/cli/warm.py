"""`warmer warm`: reload keys in this process, within the fleet's budget."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warmer.cli import reloading, tools
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, complain, say
from warmer.errors import RedisUnavailable, WarmerError

if TYPE_CHECKING:
    from warmer.config import CacheSettings
    from warmer.keys import Key
    from warmer.loading import Runtime


def warm(
    cache: Annotated[str | None, typer.Argument(metavar="CACHE")] = None,
    keys: Annotated[list[str] | None, typer.Argument(metavar="KEY", help=tools.KEY_HELP)] = None,
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
    event: Annotated[
        str | None, typer.Option(metavar="NAME", help="Reload this event's keys, and begin its lead now.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Load what every cache keeps, unless it is fresh already.")
    ] = False,
    hot_from: Annotated[
        str | None, typer.Option(metavar="REDIS_URL", help="With --all: take over another Redis's hot keys.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="With --all: reload fresh keys too.")] = False,
) -> None:
    """Reload keys now, within budget; with no keys, those that the cache keeps."""
    if [cache is not None, event is not None, everything].count(True) != 1:
        raise tools.usage("give CACHE [KEY]..., or --event NAME, or --all")
    if not everything and (force or hot_from is not None):
        raise tools.usage("--hot-from and --force go with --all")
    if everything:
        from warmer.cli.warm_all import warm_all

        return warm_all(schedule, hot_from, force)
    sound = _warm_event(schedule, event or "") if cache is None else _warm_cache(schedule, cache, keys or [])
    raise typer.Exit(0 if sound else 1)


def _warm_cache(path: Path, name: str, words: list[str]) -> bool:
    schedule, cache = tools.schedule_with(path, name)
    named = tools.keys_of(cache, words) if words or not cache.key.names else None
    if not (named or cache.keep.declared or cache.keep.hot):
        raise tools.usage(f"cache {name!r} keeps no keys, so name the keys to warm")
    with tools.connected(schedule) as runtime:
        began = runtime.clock.now()
        return _reload(runtime, cache, named or reloading.resolve(runtime, cache, cache.keep, began), began)


def _warm_event(path: Path, name: str) -> bool:
    from warmer.config import load_schedule
    from warmer.loading import catalog
    from warmer.store.triggers import trigger

    schedule = catalog.discover(load_schedule(path))
    event, sound = catalog.find_event(schedule, name), True
    with tools.connected(schedule) as runtime:
        began = runtime.clock.now()
        for target, keyset in event.warm.items():
            cache = schedule.caches[target]
            try:
                sound &= _reload(
                    runtime, cache, reloading.resolve(runtime, cache, keyset, began + event.lead), began
                )
            except WarmerError as error:
                complain(str(error))
                sound = False
        # Dated back to before the loads, so that the workers find these values new enough.
        if not trigger(runtime.store.link, runtime.store.layout, event, began):
            raise RedisUnavailable(f"Redis did not take the trigger, so the workers will not run {name!r}")
        say(f"Triggered {name}.")
        missing = [role for role in ("beat", "worker") if not runtime.fleet.alive[role]]
        if missing and (event.lead or event.hold):
            complain(
                f"No {' or '.join(missing)} is running, so nothing keeps these keys warm or stages them."
            )
    return sound


def _reload(runtime: "Runtime", cache: "CacheSettings", keys: dict[str, "Key"], since: float) -> bool:
    from warmer.warming.reload import reload

    return reloading.account(runtime, cache, len(keys), reload(runtime.bind(cache), keys, since))
