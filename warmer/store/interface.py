"""What reads and loads ask of the place where a cache's values are. The sandbox keeps them in memory."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Any, Protocol

from warmer.policy.failures import Failure
from warmer.store.entry import Entry
from warmer.store.outcomes import Lease, Outcome

Found = dict[str, Entry | None]
"""None is a miss. A key that could not be asked for is left out."""

Fetched = tuple[Found, bool]
"""With whether a replica answered."""


OnThread = Callable[[Callable[[], Any]], Awaitable[Any]]


class Publication(Protocol):
    """How a cache's values appear to readers that know nothing of warmer. None: they do not."""

    def name(self, text: str) -> str | None: ...

    def body(self, text: str, entry: Entry) -> bytes | None: ...


class EntryReads(Protocol):
    """`Reads` documents the methods."""

    unreadable: int

    def read(self, texts: Collection[str], unvouched: Callable[[str], bool]) -> Fetched: ...

    async def read_async(
        self, texts: Collection[str], unvouched: Callable[[str], bool], on_thread: OnThread
    ) -> Fetched: ...

    def fetch(self, texts: Iterable[str]) -> Found: ...

    def outdate_dependents(self, texts: Iterable[str]) -> int: ...

    def primary_alone_answers(self) -> bool: ...

    def away_since(self, text: str) -> float: ...


class EntryStore(Protocol):
    """`Entries` documents the methods."""

    @property
    def reads(self) -> EntryReads: ...

    def lease(
        self, loaded_after: Mapping[str, float], lease: Lease, want_old: bool = False
    ) -> dict[str, Outcome]: ...

    def look(
        self, loaded_after: Mapping[str, float], asked_at: Mapping[str, float]
    ) -> dict[str, Outcome]: ...

    def commit(self, lease: Lease, loaded: Mapping[str, Entry]) -> dict[str, Outcome]: ...

    def release(self, lease: Lease, errors: Mapping[str, tuple[str, Failure]]) -> dict[str, int]: ...

    def end(self, lease: Lease) -> None: ...

    def publish(self, texts: list[str]) -> None: ...

    def set(self, text: str, entry: Entry) -> bool: ...

    def pending(self, text: str) -> bool: ...

    def good_keys(self) -> list[str]: ...
