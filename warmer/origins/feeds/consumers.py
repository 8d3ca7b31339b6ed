"""The register of those who read a feed, each at its own pace."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from warmer.origins.feeds.tables import Fingerprint

SILENCE = 600.0  # a consumer is dropped after this long, if another is live
FORGOTTEN = 7 * 86400.0  # and then its name and position are kept for this long


class Seen(NamedTuple):
    """What a consumer has been told."""

    place: Any  # in the change table; JSON, in each database's own terms
    tables: dict[str, Fingerprint]
    lapse: str | None = None  # a gap that it has yet to be told of


@dataclass(frozen=True)
class Consumer:
    name: str
    position: int
    dropped: bool
    silent_for: float


class Register(Protocol):
    """One transaction, which excludes every other."""

    def consumers(self) -> dict[str, Consumer]:
        """The most recently heard first."""

    def covers(self, name: str) -> list[str]: ...

    def seen(self, name: str) -> Seen: ...

    def enrol(self, name: str, covers: Collection[str], position: int, seen: Seen) -> None: ...

    def advance(self, name: str, position: int, seen: Seen | None) -> None:
        """Also a sign of life."""

    def share(self, donor: str, heir: str) -> None:
        """Gives `heir` the entries that were set aside for `donor`."""

    def take(self, name: str, receipt: Any, others: list[str]) -> list[str]:
        """Has done with polled entries, and keeps them for the others. Gives those who are past the bound."""

    def drop(self, name: str) -> None: ...

    def forget(self, name: str) -> None: ...


def donors(register: Register, live: list[str], covers: Collection[str]) -> dict[str, set[str]]:
    """For as many covers as possible, the first of `live` that has it."""
    found, wanted = {}, set(covers)
    for name in live:
        if shared := wanted.intersection(register.covers(name)):
            found[name] = shared
            wanted -= shared
    return found


def drop_silent(register: Register, others: Collection[Consumer]) -> None:
    for other in others:
        if other.dropped and other.silent_for > FORGOTTEN:
            register.forget(other.name)
        elif not other.dropped and other.silent_for > SILENCE:
            register.drop(other.name)
