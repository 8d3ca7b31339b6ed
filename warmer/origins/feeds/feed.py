"""Joining, polling and acknowledging, as they are on every database.

A poll changes nothing that a consumer has been told, so a batch that is not acknowledged comes again, gaps
and all. A gap is a difference between what the consumer last acknowledged and what the database shows now.
That is why a migration is noticed although no worker ran at the time.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, NamedTuple

from warmer.errors import WarmerError
from warmer.origins.database import Database
from warmer.origins.failures import OriginError
from warmer.origins.feeds.consumers import Register, Seen, donors, drop_silent
from warmer.origins.feeds.tables import Entry, Table, changes, difference
from warmer.origins.usercode import misconfigured
from warmer.rows import Gap, Needs, TableChange

SURVEY_EVERY = 1.0
SIGN_OF_LIFE_EVERY = 60.0
BATCH = 5000  # changed rows

_DROPPED = "this follower fell too far behind the others"
_UNKNOWN = "the database's record of this follower was removed or set back"


class Joined(NamedTuple):
    position: int
    continuous: frozenset[str]  # the covers that have missed nothing, apart from gaps that polls will give
    first: bool  # the register had no consumer, live or dropped


@dataclass(frozen=True)
class Batch:
    changes: list[TableChange]
    gaps: list[Gap]
    caught_up: bool  # whatever was committed before the poll began is in this batch or an earlier one
    position: int  # one more than the last, if there are changes or gaps
    consumer: str = ""
    seen: Seen = field(default=Seen(None, {}), repr=False)
    receipt: Any = field(default=None, repr=False)


class Page(NamedTuple):
    """One read of the change table."""

    position: int | None  # as stored; None: the consumer is unknown or was dropped
    place: Any
    entries: Collection[Entry] = ()
    exhausted: bool = False
    loss: str | None = None  # why entries are missing since the last place
    receipt: Any = None  # None: there is nothing to delete
    restored: Collection[str] = ()  # sources whose triggers an install found missing


class Unusable(Exception):
    """No table's changes can be read. Says why, and what to do."""


@dataclass
class _Member:
    covers: frozenset[str]
    needs: Needs
    position: int = 0
    seen: Seen = field(default=Seen(None, {}))
    tables: dict[str, Table] = field(default_factory=dict)
    surveyed_at: float = -math.inf
    heard_at: float = -math.inf
    joined_at: float = -math.inf


class Feed(ABC):
    """One thread at a time polls for a consumer. The other methods are for any thread."""

    def __init__(self, database: Database, bound: int) -> None:
        self.bound = bound
        self._origin = database.origin
        self._pool = database
        self._members: dict[str, _Member] = {}

    @abstractmethod
    def install_sql(self, needs: Needs) -> str:
        """A script for a migration. It keeps what earlier installs asked for."""

    @abstractmethod
    def install(self, needs: Needs) -> None: ...

    @abstractmethod
    def remove_sql(self) -> str: ...

    @abstractmethod
    def remove(self) -> None: ...

    @abstractmethod
    def cautions(self, needs: Needs) -> list[str]:
        """What the owner of these tables should know, although nothing is wrong."""

    @abstractmethod
    def schema_version(self) -> object:
        """Changes when any table, view, function or policy does."""

    def faults(self, needs: Needs) -> dict[str, str]:
        """By table: why its changes are not all being recorded, and what to do."""
        try:
            return {name: table.fault for name, table in self._survey(needs).items() if table.fault}
        except Unusable as fault:
            return dict.fromkeys(needs, str(fault))

    def join(self, consumer: str, covers: Collection[str], needs: Needs) -> Joined:
        member = _Member(frozenset(covers), dict(needs), joined_at=monotonic())
        joined = self._enrol(consumer, member)
        self._members[consumer] = member
        return joined

    def poll(self, consumer: str) -> Batch:
        if (member := self._members.get(consumer)) is None:
            raise WarmerError(f"the consumer {consumer!r} must join before it polls")
        if monotonic() - member.surveyed_at >= SURVEY_EVERY:
            self._look(member)
        page = self._page(consumer, member)
        if page.position != member.position:  # another process has polled too, or the record is lost
            self._enrol(consumer, member, rejoining=True)
            page = self._page(consumer, member)
            if page.position != member.position:
                return Batch([], [], False, member.position, consumer, member.seen)
        if (lapse := member.seen.lapse or page.loss) or page.restored:
            self._look(member)  # so that one gap stands for whatever else happened
        found = changes(page.entries, member.tables, member.needs)
        gaps = [Gap(lapse)] if lapse else []
        fingerprints = {name: table.fingerprint for name, table in member.tables.items()}
        for name, need in () if lapse else member.needs.items():
            news = difference(name, need, member.seen.tables.get(name), fingerprints[name])
            if not isinstance(news, Gap) and member.tables[name].layouts.keys() & page.restored:
                news = Gap(f"the triggers of {name} were missing", name)
            if isinstance(news, Gap):
                gaps.append(news)
            elif news:
                found.append(news)
        position = member.position + bool(found or gaps)
        seen = Seen(page.place, fingerprints)
        return Batch(found, gaps, page.exhausted, position, consumer, seen, page.receipt)

    def ack(self, batch: Batch) -> None:
        """Call it for empty batches too, which is how a consumer shows that it is live."""
        name, member, now = batch.consumer, self._members[batch.consumer], monotonic()
        previous = batch.position - bool(batch.changes or batch.gaps)
        moved = batch.seen != member.seen
        idle = previous == batch.position and batch.receipt is None and not moved
        if idle and now - member.heard_at < SIGN_OF_LIFE_EVERY:
            return
        with self._register() as register:
            others = register.consumers()
            own = others.pop(name, None)
            if own is None or own.dropped or own.position < previous:
                return  # the next poll gives a gap
            if batch.receipt is not None:
                live = [other.name for other in others.values() if not other.dropped]
                for overfull in register.take(name, batch.receipt, live):
                    register.drop(overfull)
            latest = own.position == previous
            register.advance(
                name, max(own.position, batch.position), batch.seen if moved and latest else None
            )
            if now - member.joined_at >= SIGN_OF_LIFE_EVERY:  # after an outage, all get time to come back
                drop_silent(register, others.values())
        member.heard_at = now
        if latest:
            member.position, member.seen = batch.position, batch.seen

    def close(self) -> None:
        self._pool.close()

    @abstractmethod
    def _survey(self, needs: Needs) -> dict[str, Table]:
        """Raises `Unusable`."""

    @abstractmethod
    def _register(self) -> AbstractContextManager[Register]: ...

    @abstractmethod
    def _start(self, consumer: str, places: list[Any]) -> Any:
        """The place from which a consumer misses nothing that follows any of `places`. With none, the end."""

    @abstractmethod
    def _read(self, consumer: str, place: Any) -> Page: ...

    def _look(self, member: _Member) -> None:
        began, member.surveyed_at = monotonic(), -math.inf
        try:
            member.tables = self._survey(member.needs)
        except Unusable as fault:
            raise misconfigured(f"origin {self._origin.name!r}: {fault}") from None
        for table in member.tables.values():
            table.fingerprint["fault"] = table.fault
        member.surveyed_at = began

    def _page(self, consumer: str, member: _Member) -> Page:
        try:
            return self._read(consumer, member.seen.place)
        except OriginError:
            self._look(member)  # which has better words, if the change table has gone
            raise

    def _enrol(self, name: str, member: _Member, rejoining: bool = False) -> Joined:
        self._look(member)
        with self._register() as register:
            consumers = register.consumers()
            own = consumers.pop(name, None)
            position = max(own.position if own else 0, member.position)
            lapse = None
            if own and own.dropped:
                lapse = _DROPPED
            elif rejoining and (own is None or own.position < member.position):
                lapse = _UNKNOWN
            live = [name] * bool(own) + [other.name for other in consumers.values() if not other.dropped]
            sources = {} if lapse else donors(register, live, member.covers)
            if own and not lapse:
                sources.setdefault(name, set())
            for donor in sources.keys() - {name}:
                register.share(donor, name)
            seen = self._inherited(name, member, [register.seen(source) for source in sources], lapse)
            register.enrol(name, member.covers, position, seen)
        member.position, member.seen, member.heard_at = position, seen, monotonic()
        return Joined(position, frozenset().union(*sources.values()), first=not (own or consumers))

    def _inherited(self, name: str, member: _Member, earlier: list[Seen], lapse: str | None) -> Seen:
        """Whatever any of `earlier` has yet to be told, the member will be told too."""
        tables = {}
        for table, need in member.needs.items():
            now = member.tables[table].fingerprint
            before = [seen.tables[table] for seen in earlier if table in seen.tables]
            tables[table] = next((old for old in before if difference(table, need, old, now)), now)
        lapse = next((seen.lapse for seen in earlier if seen.lapse), lapse)
        return Seen(self._start(name, [seen.place for seen in earlier]), tables, lapse)
