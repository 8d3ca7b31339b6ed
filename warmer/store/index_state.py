"""What a poll reports of one shard of a cache's index."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Queue(NamedTuple):
    first: float
    due: int
    size: int


class KeySource(NamedTuple):
    """A reason to keep keys: `keep`, `hot`, or one occurrence of an event."""

    name: str
    expires_at: float = 0.0
    cuts: tuple[float, ...] = ()
    lead: float = 0.0  # staging for a cut begins this long before it
    terms: str = ""  # a digest of what the schedule said of the occurrence; 0.1.0 wrote none
    withdrawn: bool = False  # its withdrawal has begun
    revision: str = ""  # whose index has it
    ours: bool = True  # false if that is another app's, in a namespace that they share by accident


class Leader(NamedTuple):
    """The revision that was deployed last, whose events the others follow."""

    deployed_at: float
    calendar: str


@dataclass
class ShardState:
    now: float
    kept: int
    queues: dict[str, Queue]
    notes: dict[str, str]
    sources: dict[str, KeySource]
    foreign: list[KeySource]  # the cutovers of other revisions
    voided_at: float  # when all values were last invalidated
    tags_voided_at: float  # when those of some tag were
    reads: int  # keys that were read more than once
    leader: Leader | None  # if it is another revision
    has_dependents: bool = False  # some kept keys have dependencies
    revision: str = ""  # whose index this is: another's, or none, while the one asked for has no index
    running: int = 1  # revisions of this app

    def number(self, note: str) -> float:
        return float(self.notes.get(note, 0))


def read_state(reply: list[Any]) -> ShardState:
    """From the result of `poll.lua`."""
    now, kept, queues, packed_notes, indexes, shown, voided, reads, leader, strangers, *rest = reply
    dependents, running = rest
    all_voided_at, tags_voided_at = voided
    notes = {field.decode(): text.decode() for field, text in dict(packed_notes).items()}
    sources = [
        _source(revision.decode(), name.decode(), *record)._replace(ours=revision not in strangers)
        for revision, records in indexes.items()
        for name, record in dict(records).items()
    ]
    return ShardState(
        now,
        kept,
        {name.decode(): Queue(*queue) for name, queue in dict(queues).items()},
        notes,
        {source.name: source for source in sources if source.revision == shown.decode()},
        [source for source in sources if source.cuts and source.revision != shown.decode()],
        max(all_voided_at, float(notes.get("voided", 0))),
        tags_voided_at,
        reads,
        Leader(leader[0], leader[1].decode()) if leader else None,
        dependents,
        shown.decode(),
        running,
    )


def _source(
    revision: str,
    name: str,
    expires_at: float,
    cuts: list[float],
    lead: float = 0.0,
    terms: bytes = b"",
    withdrawn: list[float] | None = None,
) -> KeySource:
    instants = tuple(withdrawn or cuts)
    return KeySource(name, expires_at, instants, lead, terms.decode(), withdrawn is not None, revision)
