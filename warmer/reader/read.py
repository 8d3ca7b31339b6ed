"""One read of some keys: local cache, Redis, origin, stale value, default, `Unavailable`.

A read does no waiting of its own. The sync and async drivers fetch for it and sleep for it, so that they
cannot drift apart in anything else.
"""

import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from warmer.errors import InvalidValue, RetryAfter, Unavailable
from warmer.keys import Key
from warmer.origins import describe, resolve
from warmer.policy.budget import Priority
from warmer.reader.flights import Flight
from warmer.reader.local import Item
from warmer.reader.result import Result, Source
from warmer.reader.tiers import Found, Tiers
from warmer.store.entries import SHARE_FAILURE, Kind, Outcome, SharedFailure
from warmer.store.entry import ABSENT, HARD, SOFTENED, Entry

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_UNCONFIRMED_HOLD = 0.25
"""How long a copy is served at full speed when the primary has not vouched for it."""

_RELOADING_HOLD = 1.0


@dataclass(slots=True)
class _Wait:
    key: Key
    newer: float
    stale: Item | None  # the value to fall back on
    source: Source
    flight: Flight | None = None
    led: bool = False


class Read:
    """`values` has the keys that have a value. `unfetched` are those to ask Redis for."""

    __slots__ = (
        *("_last", "_loop", "_refresh", "_started", "_ticket", "_tiers", "_waits"),
        *("defaulted", "unfetched", "values"),
    )

    def __init__(self, tiers: Tiers, keys: dict[str, Key], loop: "AbstractEventLoop | None" = None) -> None:
        self._tiers = tiers
        self._loop = loop
        self._started = time.monotonic()
        self._ticket = tiers.local.ticket
        self._waits: dict[str, _Wait] = {}
        self._refresh: dict[Priority, dict[str, tuple[Key, float]]] = {}
        self._last: tuple[Entry | None, Source, bool] = (None, Source.DEFAULT, False)
        self.values: dict[str, Any] = {}
        self.defaulted: list[str] = []
        self.unfetched = self._from_local(keys) if tiers.local.items else keys

    def result(self, text: str) -> Result[Any]:
        """For a read of one key."""
        entry, source, stale = self._last
        if entry is None:
            return Result(self.values.get(text), False, False, 0.0, source)
        age = max(0.0, self._tiers.clock.now() - entry.loaded_at)
        return Result(self.values.get(text), not entry.flags & ABSENT, stale, age, source)

    def fetched(self, found: Found, from_replica: bool) -> None:
        """Take Redis's answer. A key that is missing from it could not be asked for."""
        tiers, keys = self._tiers, self.unfetched
        if not tiers.local.settings:
            keys = self._plain_hits(found)
        for text, key in keys.items():
            self._judge(text, key, found, from_replica)
        for priority, wanted in self._refresh.items():
            tiers.flights.join(wanted, self._ticket, priority, self._loop)
        if self._waits:
            self._board(self._waits)

    def advance(self) -> tuple[Flight, float] | None:
        """Settle what can be. Returns a flight to wait for and the longest wait, or None when done."""
        while self._waits:
            settings, now = self._tiers.settings, time.monotonic()
            soonest, again, last = self._started + settings.wait, {}, None
            for text, wait in list(self._waits.items()):
                flight = wait.flight
                assert flight
                if flight.outcome:
                    if not self._take(text, wait, flight.outcome):
                        again[text] = wait
                elif now >= self._started + settings.wait:
                    self._give_up(text, wait, self._too_slow(flight))
                elif self._may_serve_stale(wait):
                    # Counted from the start of the flight, so that a slow load delays only its first readers.
                    patience = flight.created + settings.soft_timeout
                    if now >= patience or self._tiers.gate.pacer.failing():
                        self._give_up(text, wait, self._too_slow(flight))
                    else:
                        soonest, last = min(soonest, patience), flight
                else:
                    last = flight
            if again and now >= self._started + settings.wait:
                for text, wait in again.items():
                    self._give_up(text, wait, Unavailable("it kept changing while it loaded", "timeout"))
            elif again:
                self._ticket = self._tiers.local.ticket
                self._board(again)
            elif last:
                return last, soonest - now
        return None

    def _from_local(self, keys: dict[str, Key]) -> dict[str, Key]:
        tiers, unfetched = self._tiers, {}
        local, now = tiers.local, self._started
        for text, key in keys.items():
            item = local.items.get(text)
            if item and now < item.until:
                local.count(item)
                if item.found:
                    self.values[text] = item.copy()
                self._last = item.entry, Source.LOCAL, False
            elif not (item and now < item.checked_until and self._cut_over(item)):
                unfetched[text] = key
        return unfetched

    def _cut_over(self, old: Item) -> bool:
        """Switch to a staged value that the local cache already holds."""
        tiers = self._tiers
        entry = tiers.current(old.entry)
        if not entry or entry is old.entry or tiers.clock.now() >= entry.expires_at:
            return False
        try:
            item = tiers.item(old.text, entry)
        except InvalidValue:
            return False
        tiers.keep(
            item, self._ticket, old.checked_until - self._started, confirmed=False, trusted=old.session >= 0
        )
        self._serve(item, Source.LOCAL, False)
        return True

    def _plain_hits(self, found: Found) -> dict[str, Key]:
        """Serve the fresh values straight from their bytes. Returns the other keys."""
        tiers, values, keys = self._tiers, self.values, self.unfetched
        now, decode = tiers.clock.now(), tiers.codec.decode
        for text, entry in found.items():
            if entry and not entry[1] and now < entry[4] - entry[5] and not entry[7]:
                try:  # noqa: SIM105 - `suppress` would double the cost of a key
                    values[text] = decode(entry[0])
                except InvalidValue:
                    pass
        if values:
            tiers.tally["redis"] += len(values)
            tiers.read_log.extend(values)
            self._last = entry, Source.REDIS, False
        return (
            {}
            if len(values) == len(keys)
            else {text: key for text, key in keys.items() if text not in values}
        )

    def _judge(self, text: str, key: Key, found: Found, from_replica: bool) -> None:
        tiers, settings = self._tiers, self._tiers.settings
        answered, theirs = text in found, found.get(text)
        entry, source = theirs and tiers.current(theirs), Source.REDIS
        # The local copy stands in when Redis is away, or has lost a value that nobody invalidated.
        mine = tiers.local.items.get(text)
        if mine and (not answered or (from_replica and entry) or tiers.local.trusts(mine)):
            own = tiers.current(mine.entry)
            if own and (not entry or own.as_of > entry.as_of):
                entry, source = own, Source.LOCAL

        newer = entry.loaded_at if entry else 0.0
        if not answered and tiers.runtime.invalidations.pending(settings.name, text):
            newer = tiers.clock.now()
        try:
            item = entry and tiers.item(text, entry)
        except InvalidValue:
            tiers.cache.entries.unreadable += 1
            item = None
        if not item or not entry:
            self._waits[text] = _Wait(key, newer, None, source)
            return

        lost = answered and source is Source.LOCAL
        if lost and mine and time.monotonic() < mine.until:
            self._serve(item, source, False)  # a load landed during the fetch: Redis has lost nothing
            return
        if source is Source.REDIS and not from_replica:
            tiers.keep(item, self._ticket)
        else:
            hold = _RELOADING_HOLD if lost else _UNCONFIRMED_HOLD
            tiers.keep(item, self._ticket, hold, confirmed=lost, trusted=source is Source.LOCAL)

        now = tiers.clock.now()
        if now < entry.expires_at and not entry.flags & SOFTENED:
            self._serve(item, source, False)
            due = now >= tiers.refresh_at(entry) and not entry.staged
            if lost and not due:
                newer -= 1e-6  # this very value will do: it may have been stored just after the fetch
            if (lost or due) and tiers.runtime.fleet.paused_until(settings.name, settings.origin.name) < now:
                self._refresh.setdefault(Priority.ROUTINE, {})[text] = key, newer
        elif not entry.flags & (HARD | ABSENT) and now < entry.expires_at + settings.stale_while_revalidate:
            self._serve(item, source, True)
            self._refresh.setdefault(Priority.READER, {})[text] = key, newer
        else:
            self._waits[text] = _Wait(key, newer, item if item.found else None, source)

    def _board(self, waits: dict[str, _Wait]) -> None:
        wanted = {text: (wait.key, wait.newer) for text, wait in waits.items()}
        for text, flight in self._tiers.flights.join(
            wanted, self._ticket, Priority.READER, self._loop
        ).items():
            waits[text].flight, waits[text].led = flight, flight.created >= self._started

    def _take(self, text: str, wait: _Wait, outcome: Outcome) -> bool:
        """Use a flight's outcome. False if this read needs another flight."""
        tiers = self._tiers
        if outcome.error or not outcome.entry:
            self._give_up(text, wait, outcome.error or Unavailable("it was not loaded"))
            return True
        entry = tiers.current(outcome.entry)
        began = self._started + tiers.clock.offset
        # A value that was invalidated, or outdated by a cutover, is only for reads that began before that.
        if not entry or (outcome.kind is Kind.FENCED and not wait.led and entry.loaded_at < began):
            return False
        if entry.flags & HARD and entry.expires_at <= began:
            wait.newer = entry.loaded_at
            return False
        try:
            item = tiers.item(text, entry)
        except InvalidValue as error:
            if outcome.kind is Kind.FOUND:
                wait.newer = entry.loaded_at
                return False
            self._give_up(text, wait, error)
            return True
        assert wait.flight
        waited = outcome.kind is not Kind.FOUND or wait.flight.watched
        self._serve(item, Source.ORIGIN if waited else Source.REDIS, tiers.clock.now() >= entry.expires_at)
        del self._waits[text]
        return True

    def _serve(self, item: Item, source: Source, stale: bool) -> None:
        tiers = self._tiers
        tiers.tally[source] += 1
        tiers.tally["stale"] += stale
        if item.found:
            self.values[item.text] = item.copy()
            tiers.read_log.append(item.text)
        self._last = item.entry, source, stale

    def _may_serve_stale(self, wait: _Wait) -> bool:
        limit = wait.stale.entry.expires_at + self._tiers.settings.stale_if_error if wait.stale else -math.inf
        return self._tiers.clock.now() < limit

    def _too_slow(self, flight: Flight) -> Unavailable:
        if flight.load and not flight.load.started:
            return Unavailable("the origin had no budget for it in time", "budget", 1.0)
        return Unavailable(f"it was not loaded within {self._tiers.settings.wait:g}s", "timeout", 1.0)

    def _give_up(self, text: str, wait: _Wait, error: BaseException) -> None:
        tiers, settings = self._tiers, self._tiers.settings
        del self._waits[text]
        tiers.runtime.before_fallback(error)
        if wait.stale and self._may_serve_stale(wait):
            self._serve(wait.stale, wait.source, True)
            return
        if settings.fallback is not None:
            self.values[text] = resolve(settings.fallback)(*settings.key.fields(wait.key).values())
        elif tiers.default:
            self.values[text] = tiers.default()
        else:
            tiers.tally["unavailable"] += 1
            raise self._unavailable(error) from error
        tiers.tally["default"] += 1
        self.defaulted.append(text)
        self._last = None, Source.DEFAULT, False

    def _unavailable(self, error: BaseException) -> Unavailable:
        # The key stays out of the message: keys may be session ids or addresses.
        lead = f"cache {self._tiers.settings.name!r} has no value for this key"
        if isinstance(error, Unavailable):
            return Unavailable(f"{lead}: {error}", error.reason, error.retry_after)
        cause = error if isinstance(error, SharedFailure) else describe(error, self._tiers.runtime.schedule)
        message = f"{lead}: {cause}"
        if isinstance(error, RetryAfter):
            return Unavailable(message, "throttled", error.seconds)
        return Unavailable(message, "timeout" if isinstance(error, TimeoutError) else "error", SHARE_FAILURE)
