"""`warmer get` and `warmer invalidate`."""

import json
from typing import Annotated

import typer

from warmer.cli import private_redis, tools
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, complain, say
from warmer.errors import RedisUnavailable, Unavailable, WarmerError

ABSENT_STATUS = 3


def get(
    cache: Annotated[str, typer.Argument(metavar="CACHE")],
    key: Annotated[str | None, typer.Argument(metavar="KEY", help=tools.KEY_HELP)] = None,
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
    as_json: Annotated[bool, typer.Option("--json", help="The value and its facts as one object.")] = False,
) -> None:
    """Read a key as an app would. Exits with 3 if the origin has no value for it."""
    from warmer.cli.printable import printable
    from warmer.config import format_duration
    from warmer.origins import describe
    from warmer.reader import Reader, Source

    with tools.users_prints_aside():
        settings, found = tools.schedule_with(schedule, cache)
        (wanted,) = tools.keys_of(found, [] if key is None else [key]).values()
        try:
            private_redis.require_running(settings)
        except WarmerError as error:
            complain(str(error))  # an app would go on to the origin
        try:
            with Reader(settings) as reader:
                result = reader.cache(cache).lookup(wanted)
        except Unavailable as error:
            cause = describe(error.__cause__, settings) if error.__cause__ else ""
            raise WarmerError(str(error) if cause in str(error) else f"{error} ({cause})") from None
        except Exception as error:  # a cached function's own
            raise WarmerError(f"{cache}: {describe(error, settings)}") from None

    absent = not result.found and result.source is not Source.DEFAULT
    value = printable(result.value)
    if as_json:
        facts = {"found": result.found, "source": result.source, "stale": result.stale, "age": result.age}
        say(json.dumps({"value": value, **facts}))
    elif result.source is Source.DEFAULT:
        say(json.dumps(value, indent=2, ensure_ascii=False))
        complain("the cache's default, since no value could be had")
    else:
        if not absent:
            say(json.dumps(value, indent=2, ensure_ascii=False))
        state = f"{'stale' if result.stale else 'fresh'}, {format_duration(round(result.age, 1))} old"
        complain(f"{'absent: the origin has no such key; ' if absent else ''}from {result.source}, {state}")
    raise typer.Exit(ABSENT_STATUS if absent else 0)


def invalidate(
    cache: Annotated[str | None, typer.Argument(metavar="CACHE")] = None,
    keys: Annotated[list[str] | None, typer.Argument(metavar="KEY", help=tools.KEY_HELP)] = None,
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
    soft: Annotated[bool, typer.Option("--soft", help="Keep the old values for stale_if_error.")] = False,
    within: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Serve the old values for this long, marked stale.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every key of the cache.")] = False,
    tag: Annotated[
        list[str] | None, typer.Option(help="Every value with this tag, in all caches. May be repeated.")
    ] = None,
) -> None:
    """Drop values from Redis and from every reader's local cache."""
    from warmer.config import load_schedule
    from warmer.policy.dependencies import of_user
    from warmer.policy.grace import grace_of
    from warmer.store.changes import Change

    if bool(tag) == (cache is not None) or (everything and (keys or tag)):
        raise tools.usage("give CACHE KEY..., or CACHE --all, or --tag TAG")
    try:
        grace = grace_of(soft, within)
    except ValueError as error:
        raise tools.usage(f"--within: {error}") from None
    if cache is None:
        with tools.connected(load_schedule(schedule)) as runtime:
            taken = runtime.store.invalidate(Change("tagged", "", [*map(of_user, tag or [])], grace))
        what = f"everything tagged {', '.join(tag or [])}"
    else:
        settings, found = tools.schedule_with(schedule, cache)
        texts = [] if everything else list(tools.keys_of(found, keys or []))
        with tools.connected(settings) as runtime:
            runtime.bind(found)
            taken = runtime.store.invalidate(
                Change("cleared" if everything else "dropped", cache, texts, grace)
            )
        what = f"{'every key' if everything else tools.counted(len(texts), 'key')} of {cache}"
    if not taken:
        raise RedisUnavailable(
            f"Redis did not take the invalidation of {what} (run this again when it is well)"
        )
    say(f"Invalidated {what}{', softly' if soft else ''}{f', within {within}' if within else ''}.")
