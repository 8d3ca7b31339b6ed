"""The versions of a schedule that beats and workers are running."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from warmer.policy.revisions import digest
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.layout import Layout

_LAPSE = 3.0


def version_of(revisions: Mapping[str, str]) -> str:
    """From each cache's revision."""
    return digest(sorted(revisions.items()))


class Standing(NamedTuple):
    """How one version stands among the others."""

    deployed_at: float
    mixed: bool  # another version is running too
    has_beat: bool


class Schedules:
    def __init__(self, link: Link, layout: Layout, is_beat: bool = False) -> None:
        self._link = link
        self._layout = layout
        self._is_beat = is_beat
        self._shard, self._key = layout.shared("fleet:schedules")
        self._deployed_at: float | None = None
        self._done_with: list[bytes] = []

    def attend(self, version: str, caches: Collection[str]) -> Standing:
        """Say that this version is running. A beat also clears away the caches that none has any more.

        Raises RedisUnavailable.
        """
        arguments = {"version": version, "caches": list(caches), "forget": self._done_with}
        terms = {"beat": self._is_beat, "since": self._deployed_at or False}
        call = scripts.evaluate("schedules", self._shard, self._key, arguments | terms)
        self._deployed_at, mixed, has_beat, gone, removed = self._link.one(call)
        retired = [self._retire(name.decode()) for name in removed] if self._is_beat else [False]
        self._done_with = gone if all(retired) else []
        return Standing(self._deployed_at or 0.0, mixed, has_beat)

    def caches(self) -> set[str]:
        """Those that a running version has, or had a moment ago. Raises RedisUnavailable."""
        versions = map(scripts.decode, self._link.one(scripts.command(self._shard, "HVALS", self._key)))
        return {name.decode() for version in versions for name in version[b"caches"]}

    def has_worker(self, version: str, now: float) -> bool:
        """Raises RedisUnavailable."""
        packed = self._link.one(scripts.command(self._shard, "HGET", self._key, version))
        return bool(packed and now < scripts.decode(packed).get(b"worker", 0) + _LAPSE)

    def _retire(self, cache: str) -> bool:
        calls = [
            scripts.evaluate("retire", shard, f"{prefix}{cache}:meta", {}, scripts.encode({}))
            for shard, prefix in enumerate(self._layout.prefixes)
        ]
        return all(reply is True for reply in self._link.run(calls))
