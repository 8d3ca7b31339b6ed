"""What the commands that act on a running system share: keys as words, and a runtime of their own."""

import contextlib
import logging
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from typer.core import TyperCommand

from warmer.cli import private_redis
from warmer.cli.common import complain, console, printable
from warmer.errors import InvalidKey

if TYPE_CHECKING:
    from warmer.config import CacheSettings, Schedule
    from warmer.keys import Key
    from warmer.loading import Runtime

KEY_HELP = "42, or eu,today, or region=eu,day=today, or JSON. Put -- before text that starts with a dash."

_MOST_CAUSES = 5
_MOST_EXAMPLES = 3
_SHIELD = "\0"  # no real argument can hold it


class KeyCommand(TyperCommand):
    """Takes `-5` for a key, while a misspelt option is still an error."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, [_SHIELD + word if re.match(r"-\d", word) else word for word in args])
        ctx.params.update({name: _unshielded(value) for name, value in ctx.params.items()})
        return rest


def _unshielded(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_unshielded(each) for each in value]
    return value.removeprefix(_SHIELD) if isinstance(value, str) else value


def usage(problem: str) -> typer.BadParameter:
    return typer.BadParameter(problem, param_hint="the arguments")


def schedule_with(path: Path, name: str) -> tuple["Schedule", "CacheSettings"]:
    """The schedule and one of its caches. `imports` are imported only if the files lack that cache."""
    from warmer.config import load_schedule
    from warmer.loading import catalog

    schedule = load_schedule(path)
    if name not in schedule.caches:
        schedule = catalog.discover(schedule)
    return schedule, catalog.find_cache(schedule, name)


def keys_of(cache: "CacheSettings", words: Sequence[str]) -> dict[str, "Key"]:
    """Keys by their text. No words stand for the one key of a cache without fields."""
    if not words and cache.key.names:
        raise InvalidKey(f"cache {cache.name!r} needs a key of ({', '.join(cache.key.names)})")
    try:
        return {cache.key.text(key): key for key in map(cache.key.from_cli, words or [""])}
    except InvalidKey as error:
        raise InvalidKey(f"cache {cache.name!r}: {error}") from None


def users_prints_aside() -> contextlib.AbstractContextManager[object]:
    """A loader's `print` must not end up in output that a program reads."""
    return contextlib.redirect_stdout(sys.stderr)


@contextlib.contextmanager
def unlogged() -> Iterator[None]:
    """For commands that report failures themselves."""
    log, handler = logging.getLogger("warmer"), logging.NullHandler()
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextlib.contextmanager
def connected(schedule: "Schedule") -> Iterator["Runtime"]:
    """A runtime that Redis has answered. Raises WarmerError otherwise."""
    from warmer.loading import Runtime

    private_redis.require_running(schedule)
    with unlogged(), contextlib.closing(Runtime.connect(schedule, "tool")) as runtime:
        runtime.fleet.beat()
        runtime.start()
        yield runtime


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_keys(texts: Sequence[str], most: int) -> str:
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def complain_by_cause(causes: Mapping[str, str]) -> None:
    """`causes` has each failed key's."""
    texts: dict[str, list[str]] = {}
    for text, cause in causes.items():
        texts.setdefault(cause, []).append(text)
    for cause in sorted(texts, key=lambda cause: -len(texts[cause]))[:_MOST_CAUSES]:
        complain(f"  {some_keys(texts[cause], _MOST_EXAMPLES)}: {cause}")
    if len(texts) > _MOST_CAUSES:
        complain(f"  and {counted(len(texts) - _MOST_CAUSES, 'other error')}")


@contextlib.contextmanager
def progress_bar(name: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of the total and of how much is done. Only a terminal shows the bar."""
    from rich import progress

    screen = console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    bar = progress.Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal)
    with bar if screen.is_terminal else contextlib.nullcontext():  # older ones end with a line, even disabled
        task = bar.add_task(printable(name), total=None)
        yield lambda total, done: bar.update(task, total=total, completed=done)


def closed_origins(schedule: "Schedule") -> list[str]:
    """Those that a window closes now, or `pause --readers` if Redis can tell."""
    from warmer.errors import WarmerError
    from warmer.policy import windows

    with unlogged(), contextlib.suppress(WarmerError), connected(schedule) as runtime:
        return [name for name in schedule.origins if runtime.fleet.closed_until(name)]
    return [name for name, origin in schedule.origins.items() if windows.closed_until(origin, time.time())]
