"""A load's lease, and what became of each of its keys."""

import enum
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from warmer.policy.dependencies import Inputs
from warmer.policy.failures import Failure
from warmer.store.entry import Entry

ANY_FRESH = 0.0
"""As a key's `loaded_after`: any fresh value makes the load needless."""

NONE_WILL_DO = math.inf
"""As a key's `loaded_after`: load it, whatever is stored."""

NOT_TRIED = "", Failure.ERROR
"""In place of a key's failure, when its lease is released."""


class Kind(enum.Enum):
    FREE = "free"  # nobody is loading it
    BUSY = "busy"  # somebody else is
    UNREAD = "unread"  # it has something stored, which the caller has yet to read
    FOUND = "found"  # somebody else has
    STORED = "stored"
    UNSTORED = "unstored"  # loaded, but Redis did not take it
    FENCED = "fenced"  # loaded, but invalidated meanwhile
    DEFAULTED = "defaulted"  # loaded, but built on another cache's default, and so not stored
    PRIVATE = "private"  # whatever came of it is for the load's own caller alone
    ABANDONED = "abandoned"  # its caller was cancelled, or no longer needs it
    FAILED = "failed"
    REFUSED = "refused"  # not tried: no budget, or the origin is to be left alone


class Outcome(NamedTuple):
    kind: Kind
    entry: Entry | None = None
    error: BaseException | None = None
    attempts: int = 0
    failure: Failure = Failure.OUTAGE  # the kind of `error`
    stored_at: float = 0.0  # up to when Redis found the key not invalidated
    tied_at: float = 0.0  # the same for its dependencies


class SharedFailure(Exception):
    """Another process's load of the key failed a moment ago."""


class Insist(enum.StrEnum):
    """How far a load goes for a key that others have in hand. Each includes those before it."""

    NO = "no"
    RETRY = "retry"  # despite a failure a moment ago
    JOIN = "join"  # share a lease that is held: the first to commit is stored
    TAKE = "take"  # take the lease, which fences its holder


@dataclass(eq=False)
class Lease:
    """The keys that one load may store. Tokens are random, since a counter would repeat after a flush."""

    as_of: float | None = None
    in_turn: bool = False  # a routine reload of claimed keys
    insist: Insist = Insist.NO
    unread: bool = False  # it stands in for a read that was expected to miss
    token: bytes = field(default_factory=lambda: os.urandom(8))
    stamps: dict[str, bytes] = field(default_factory=dict)
    joined: dict[str, bytes] = field(default_factory=dict)  # the tokens of the leases that it shares
    shards: set[int] = field(default_factory=set)
    old: dict[str, Entry] = field(default_factory=dict)
    taken_at: float = math.inf
    overrun: bool = False  # its call has timed out, and counts as a load of its key until it returns
    cold: bool = False  # Redis is away or newly empty, so there may be many more misses
    snapshot_at: float | None = None  # the load read through a transaction that began then
    rest: float = 0.0  # an outdated value that was loaded more lately than this will do
    unchanged: int = 0  # how many of the present call's values were stored over equal ones
    on_sent: Callable[[], object] | None = None  # called once its commit is on its way
    inputs: Inputs | None = None  # what the present call's values are built on
    inputs_of: dict[str, Inputs] = field(default_factory=dict)  # and single values of a batch
