"""Ties a load's values to the generations of what they were built on.

A dependency may lie in another shard, so no script can check it as it commits. Instead each is asked for its
generation just before, and whether it has been invalidated since the load read it:

    page reads menu v1 ... menu is invalidated ... `tie` finds that in the log: the page is fenced
    `tie` takes the generation ... menu is invalidated ... page is stored: no read accepts that generation
"""

import math
import os
from collections.abc import Mapping
from typing import NamedTuple

from warmer.errors import RedisUnavailable
from warmer.policy.dependencies import OWN_SHARD, Dependency, Inputs, caches_of, of_key, widened
from warmer.policy.grace import Mark, strictest
from warmer.store.connection import scripts
from warmer.store.entry import Entry
from warmer.store.history import history
from warmer.store.invalidations import Invalidations
from warmer.store.layout import generation_key, pages
from warmer.store.outcomes import Kind, Lease, Outcome
from warmer.store.shards import Shards

Place = tuple[int, str]


class Tie(NamedTuple):
    generation: bytes
    fenced: bool
    mark: Mark | None
    on_record: bool  # whether the mark has the invalidation's own terms, and not the strictest
    since: float
    checked_at: float


class Dependencies:
    def __init__(self, shards: Shards, invalidations: Invalidations) -> None:
        self._shards = shards
        self._invalidations = invalidations

    def tie(self, lease: Lease, loaded: Mapping[str, Entry]) -> dict[str, Outcome]:
        """The entries that have dependencies: STORED stands for those that may now be committed."""
        since: dict[Place, float] = {}
        needs: dict[str, tuple[set[Place], set[Place]]] = {}
        shared: dict[int, tuple[set[Place], set[Place]]] = {}
        for text in loaded:
            own = self._shards.layout.shard(self._shards.cache.name, text)
            if own not in shared:
                shared[own] = self._placed(lease.inputs, own, lease, since)
            checked, carried = shared[own]
            if text in lease.inputs_of:
                its = self._placed(lease.inputs_of[text], own, lease, since)
                checked, carried = checked | its[0], carried | its[1]
            # Through a cycle. Its lease fences it, and its own commit may end that generation.
            if (itself := (own, of_key(self._shards.cache.name, text))) in checked:
                checked, carried = checked - {itself}, carried - {itself}
            needs[text] = checked, carried
        made = set[Place]().union(*{id(each): each for _, each in needs.values()}.values())
        ties = self._ask(dict.fromkeys(made, math.inf) | since, made) if lease.stamps else {}
        ties |= self._terms_of_wider(ties, made)
        return {
            text: self._outcome(loaded[text], checked, sorted(carried), ties, bool(lease.as_of))
            for text, (checked, carried) in needs.items()
            if carried
        }

    def check(self, lease: Lease) -> None:
        """For a slow load, which may outlast the log of invalidations."""
        if not (inputs := lease.inputs):
            return
        layout, known = self._shards.layout, inputs.snapshot()
        own = {layout.shard(self._shards.cache.name, text) for text in list(lease.stamps)}
        spread = {
            (shard, tag): [(at, tag) for at in (own if shard == OWN_SHARD else [shard % len(layout.shards)])]
            for shard, tag in known
        }
        oldest_last = sorted(known, key=known.__getitem__, reverse=True)
        ties = self._ask({place: known[each] for each in oldest_last for place in spread[each]}, set())
        clean = {
            each: since
            for each, since in known.items()
            if all(place in ties and not (ties[place].fenced or ties[place].mark) for place in spread[each])
        }
        if ties:
            inputs.stood_until(clean, min(tie.checked_at for tie in ties.values()))

    def _terms_of_wider(self, ties: Mapping[Place, Tie], made: set[Place]) -> dict[Place, Tie]:
        """A tag that no value carries has no history. The one that is carried in its place has its marks."""
        wider: dict[Place, Place] = {}
        since: dict[Place, float] = {}
        for (shard, tag), tie in ties.items():
            if not tie.on_record and (other := widened(tag)) and (place := (shard, other)) in made:
                wider[shard, tag], since[place] = place, min(tie.since, since.get(place, tie.since))
        found = self._ask(since, set()) if since else {}
        return {
            place: ties[place]._replace(mark=its.mark)
            for place, wide in wider.items()
            if (its := found.get(wide)) and its.mark and not its.fenced
        }

    def _placed(
        self, inputs: Inputs | None, own: int, lease: Lease, since: dict[Place, float]
    ) -> tuple[set[Place], set[Place]]:
        """Those to check, which are added to `since`, and those to carry."""
        count, checked = len(self._shards.prefixes), set()
        for (shard, tag), known_at in inputs.snapshot().items() if inputs else ():
            checked.add(place := (own if shard == OWN_SHARD else shard % count, tag))
            if shard == OWN_SHARD and lease.snapshot_at:
                known_at = min(known_at, lease.snapshot_at)
            since[place] = min(known_at, since.get(place, known_at))
        carried = inputs.carried() if inputs else ()
        return checked, {(own if shard == OWN_SHARD else shard % count, tag) for shard, tag in carried}

    def _outcome(
        self, entry: Entry, checked: set[Place], carried: list[Place], ties: Mapping[Place, Tie], staged: bool
    ) -> Outcome:
        known = [ties[place] for place in checked if place in ties]
        tied = [Dependency(*place, ties[place].generation if place in ties else b"") for place in carried]
        entry = entry._replace(dependencies=tuple(tied))
        mark = strictest(tie.mark for tie in known)
        if ended := [tie.since for tie in known if tie.fenced or (staged and tie.mark)]:
            # It is as old as that input, for the reads and the loads that take it.
            return Outcome(Kind.FENCED, entry._replace(loaded_at=min(entry.loaded_at, *ended)))
        if mark:
            entry = entry.marked(mark, self._shards.cache.stale_while_revalidate)
        whole = len(known) == len(checked) and all(each.generation for each in tied)
        if not whole or self._invalidations.unsent(tied):
            return Outcome(Kind.UNSTORED, entry)
        return Outcome(Kind.STORED, entry, tied_at=min([tie.checked_at for tie in known], default=0.0))

    def _ask(self, since: Mapping[Place, float], made: set[Place]) -> dict[Place, Tie]:
        """The generations in `made` come first, so that no invalidation falls between them and a check."""
        groups: dict[int, list[str]] = {}
        for shard, tag in sorted(since, key=lambda place: place not in made):
            groups.setdefault(shard, []).append(tag)
        split = [(shard, page) for shard, tags in groups.items() for page in pages(tags)]
        making = {"token": os.urandom(8), "life": self._shards.cache.ttl + self._shards.stale}
        calls = [
            scripts.evaluate(
                "tie",
                shard,
                self._shards.layout.prefixes[shard] + "@invalidated",
                {"tags": page, "since": [since[shard, tag] for tag in page], **making}
                | {"make": [(shard, tag) in made for tag in page], "caches": list(caches_of(page))},
                more_keys=[self._shards.layout.prefixes[shard] + generation_key(tag) for tag in page],
            )
            for shard, page in split
        ]
        ties = {}
        for (shard, page), reply in zip(split, self._shards.link.run(calls), strict=True):
            if isinstance(reply, RedisUnavailable):
                continue
            now, rows = reply
            for tag, (generation, fenced, raw) in zip(page, rows, strict=True):
                stood, gentle = since[shard, tag], raw is not False
                mark = history(raw, generation).mark_since(stood) if gentle else None
                # With no generation at that time, a gentle invalidation left no terms.
                unknown = Mark(stood, stood, soft=False) if gentle and not mark else None
                ties[shard, tag] = Tie(generation, fenced, mark or unknown, not unknown, stood, now)
        return ties
