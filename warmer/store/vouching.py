"""The second look that some entries need: those of a former generation, and those with dependencies."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from warmer.policy.dependencies import Dependency, of_cache
from warmer.policy.grace import Mark, strictest
from warmer.store import entry as entry_format
from warmer.store.clock import Clock
from warmer.store.connection import scripts
from warmer.store.entry import Entry
from warmer.store.history import former, has_history, history
from warmer.store.interface import Found
from warmer.store.invalidations import Invalidations
from warmer.store.layout import generation_key, history_key, pages
from warmer.store.shards import Shards


class Unmatched(NamedTuple):
    """A key's string that has no slot with the current stamp, and the generations that make that stamp."""

    raw: bytes
    generations: list[bytes]


Place = tuple[int, str]

_UNKNOWN = Mark(0.0, 0.0, soft=False)


class Vouching:
    """A key is left out of a result if a shard that it needs did not answer."""

    def __init__(self, shards: Shards, clock: Clock, invalidations: Invalidations) -> None:
        self._shards = shards
        self._clock = clock
        self._invalidations = invalidations
        self._swr = shards.cache.stale_while_revalidate

    def former(self, unmatched: Mapping[str, Unmatched]) -> Found:
        """The values that gentle invalidations of their cache or tags have left, marked."""
        shards, name, found = self._shards, self._shards.cache.name, dict[str, Entry | None]()
        places = {
            text: [(shards.layout.shard(name, text), tag) for tag in (of_cache(name), *shards.tags(text))]
            for text in unmatched
        }
        raws = self._get({(at, history_key(tag)) for each in places.values() for at, tag in each})
        for text, (raw, generations) in unmatched.items():
            keys = [(at, history_key(tag)) for at, tag in places[text]]
            if keys[0] not in raws:
                continue
            histories = [history(raws[key], now) for key, now in zip(keys, generations, strict=True)]
            found[text] = None
            for stamp, loaded_at in entry_format.stamps(raw, shards.definition):
                if mark := former(stamp, loaded_at, histories):
                    entry = entry_format.unpack(raw, shards.definition, stamp, shards.cache.ttl)
                    entry = entry and entry.at(self._clock.now())
                    found[text] = entry and entry.marked(mark, self._swr)._replace(staged=None)
                    break
        return found

    def dependents(self, found: Found) -> Found:
        """With the values marked whose dependencies have been invalidated."""
        marks = self.marks(found)
        return {
            text: self._marked(entry, marks[text]) if marks[text] else entry
            for text, entry in found.items()
            if text in marks
        }

    def dependent(self, text: str, entry: Entry) -> Entry | None:
        """As `dependents`, but a value that cannot be vouched for has ended."""
        return self.dependents({text: entry}).get(text, entry._replace(staged=None).marked(_UNKNOWN, 0.0))

    def marks(self, found: Found) -> dict[str, dict[float, Mark]]:
        """For each key, the marks of its values, by their `as_of`."""
        chains = {
            text: [e for e in entry.chain() if e.dependencies] if entry else []
            for text, entry in found.items()
        }
        needed = {each for chain in chains.values() for entry in chain for each in entry.dependencies}
        needed -= self._invalidations.unsent(needed)
        current = self._get({(each.shard, generation_key(each.tag)) for each in needed})
        answered = {each: current[key] or b"" for each in needed if (key := _key(each)) in current}
        ended = {each: now for each, now in answered.items() if now != each.generation}
        raws = self._get({(e.shard, history_key(e.tag)) for e, now in ended.items() if has_history(now)})
        gentle = {
            each: history(raws.get((each.shard, history_key(each.tag))), now).mark_of(each.generation)
            for each, now in ended.items()
        }
        return {
            text: {entry.as_of: mark for entry in chain if gentle and (mark := _mark(entry, gentle))}
            for text, chain in chains.items()
            if all(each in answered for entry in chain for each in entry.dependencies)
        }

    def _marked(self, entry: Entry | None, marks: Mapping[float, Mark]) -> Entry | None:
        if entry is None:
            return None
        staged = self._marked(entry.staged, marks)
        if not (mark := marks.get(entry.as_of)):
            return entry._replace(staged=staged)
        if entry.flags & entry_format.STAGED and entry.as_of > self._clock.now():
            return staged
        return entry.marked(mark, self._swr)._replace(staged=staged)

    def _get(self, places: Iterable[Place]) -> dict[Place, bytes | None]:
        prefixes, groups = self._shards.layout.prefixes, dict[int, list[str]]()
        for shard, key in places:
            groups.setdefault(shard, []).append(key)
        split = [(shard, page) for shard, keys in groups.items() for page in pages(keys)]
        calls = [scripts.command(at, "MGET", *[prefixes[at] + key for key in page]) for at, page in split]
        replies = self._shards.link.read(calls, False)[0] if calls else []
        return {
            (shard, key): value
            for (shard, page), reply in zip(split, replies, strict=True)
            if isinstance(reply, list)
            for key, value in zip(page, reply, strict=True)
        }


def _key(dependency: Dependency) -> Place:
    return dependency.shard, generation_key(dependency.tag)


def _mark(entry: Entry, ended: Mapping[Dependency, Mark | None]) -> Mark | None:
    dropped = Mark(entry.loaded_at, entry.loaded_at, soft=False)
    return strictest(ended[each] or dropped for each in entry.dependencies if each in ended)
