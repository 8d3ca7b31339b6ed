"""`warmer warm`: reload keys in this process, within the fleet's budget."""

import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warmer.cli import tools
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, complain, say
from warmer.errors import RedisUnavailable, WarmerError

if TYPE_CHECKING:
    from warmer.config import CacheSettings, KeySet
    from warmer.keys import Key
    from warmer.loading import Runtime
    from warmer.store.outcomes import Outcome


def warm(
    cache: Annotated[str | None, typer.Argument(metavar="CACHE")] = None,
    keys: Annotated[list[str] | None, typer.Argument(metavar="KEY", help=tools.KEY_HELP)] = None,
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
    event: Annotated[
        str | None, typer.Option(metavar="NAME", help="Reload this event's keys, and begin its lead now.")
    ] = None,
) -> None:
    """Reload keys now, within budget; with no keys, those that the cache keeps."""
    if event is not None and cache is None:
        sound = _warm_event(schedule, event)
    elif cache is not None and event is None:
        sound = _warm_cache(schedule, cache, keys or [])
    else:
        raise tools.usage("give CACHE [KEY]..., or --event NAME")
    raise typer.Exit(0 if sound else 1)


def _warm_cache(path: Path, name: str, words: list[str]) -> bool:
    schedule, cache = tools.schedule_with(path, name)
    named = tools.keys_of(cache, words) if words or not cache.key.names else None
    if not (named or cache.keep.declared or cache.keep.hot):
        raise tools.usage(f"cache {name!r} keeps no keys, so name the keys to warm")
    with tools.connected(schedule) as runtime:
        began = runtime.clock.now()
        return _reload(runtime, cache, named or _resolve(runtime, cache, cache.keep, began), began)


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
                sound &= _reload(runtime, cache, _resolve(runtime, cache, keyset, began + event.lead), began)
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


def _resolve(runtime: "Runtime", cache: "CacheSettings", keyset: "KeySet", at: float) -> dict[str, "Key"]:
    """All keys before any load, since resolving holds a slot of the origin's budget."""
    from warmer.origins import describe
    from warmer.policy.budget import Priority
    from warmer.warming import keysets

    bound, keys = runtime.bind(cache), {}
    try:
        for page in keysets.everything(runtime, bound, keyset, at, Priority.EVENT):
            keys.update(bound.parse(page))
    except Exception as error:
        raise WarmerError(
            f"{cache.name}: cannot list its keys: {describe(error, runtime.schedule)}"
        ) from None
    return keys


def _reload(runtime: "Runtime", cache: "CacheSettings", keys: dict[str, "Key"], since: float) -> bool:
    from warmer.store.entry import ABSENT
    from warmer.store.outcomes import Kind
    from warmer.warming.reload import reload

    if not keys:
        say(f"{cache.name}: no keys to warm at present")
        return True
    began, counts = time.monotonic(), Counter[str]()
    causes: dict[str, str] = {}
    with tools.progress_bar(cache.name) as progress:
        progress(len(keys), 0)
        for outcomes in reload(runtime.bind(cache), keys, since):
            for text, outcome in outcomes.items():
                if outcome.entry and outcome.kind in (Kind.STORED, Kind.FOUND):
                    counts["absent" if outcome.entry.flags & ABSENT else "loaded"] += 1
                else:
                    causes[text] = _cause(runtime, outcome)
            progress(len(keys), counts.total() + len(causes))
    say(
        f"{cache.name}: {counts['loaded']:,} loaded, {counts['absent']:,} absent, "
        f"{len(causes):,} failed in {time.monotonic() - began:.1f}s"
    )
    tools.complain_by_cause(causes)
    return not causes


def _cause(runtime: "Runtime", outcome: "Outcome") -> str:
    from warmer.origins import describe
    from warmer.store.outcomes import Kind

    if outcome.kind is Kind.UNSTORED:
        return "loaded, but Redis did not store it"
    if outcome.error:
        return describe(outcome.error, runtime.schedule)
    return "invalidated during each load" if outcome.kind is Kind.FENCED else "another load does not end"
