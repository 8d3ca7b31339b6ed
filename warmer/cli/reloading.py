"""What the forms of `warmer warm` share: listing a key set, and the account of a reload."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from warmer.cli import tools
from warmer.cli.common import say
from warmer.errors import WarmerError

if TYPE_CHECKING:
    from warmer.config import CacheSettings, KeySet
    from warmer.keys import Key
    from warmer.loading import Runtime
    from warmer.store.outcomes import Outcome


def resolve(runtime: "Runtime", cache: "CacheSettings", keyset: "KeySet", at: float) -> dict[str, "Key"]:
    """All keys before any load, since resolving holds a slot of the origin's budget."""
    from warmer.origins import describe
    from warmer.policy.budget import Priority
    from warmer.warming import keysets

    bound, keys = runtime.bind(cache), {}
    try:
        for page in keysets.everything(bound, keyset, at, Priority.EVENT):
            keys.update(bound.parse(page))
    except Exception as error:
        raise WarmerError(
            f"{cache.name}: cannot list its keys: {describe(error, runtime.schedule)}"
        ) from None
    return keys


def account(
    runtime: "Runtime",
    cache: "CacheSettings",
    total: int,
    reload: Iterator[dict[str, "Outcome"]],
    fresh: int = 0,
) -> bool:
    """See a reload of `total` keys through, and say how it went. Returns whether none failed."""
    from warmer.store.entry import ABSENT
    from warmer.store.outcomes import Kind

    if not (total or fresh):
        say(f"{cache.name}: no keys to warm at present")
        return True
    began, counts = time.monotonic(), Counter[str]()
    causes: dict[str, str] = {}
    with tools.progress_bar(cache.name) as progress:
        progress(total, 0)
        for outcomes in reload:
            for text, outcome in outcomes.items():
                if outcome.entry and outcome.kind in (Kind.STORED, Kind.FOUND):
                    counts["absent" if outcome.entry.flags & ABSENT else "loaded"] += 1
                else:
                    causes[text] = _cause(runtime, outcome)
            progress(total, counts.total() + len(causes))
    skipped = f"{fresh:,} fresh already, " if fresh else ""
    say(
        f"{cache.name}: {skipped}{counts['loaded']:,} loaded, {counts['absent']:,} absent, "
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
