"""Random steps by several actors, with cached functions beside the same functions uncached.

Each actor has a twin, on a table of its own, that takes the same steps and never meets the cache. Where a
cached function runs, the twin runs it too. Every write has a price that no other has. The oracle's rules:

differs      A step, or a call that ran the function, returns or raises just what the twin's does, and both
             tables hold the same. The function runs at most once a call, and `refresh` always runs it.
hidden       One exception to that: an outage may give a stale value. Never a database error inside the
             caller's transaction, never to `refresh`, and `lookup` marks it stale.
uncommitted  A hit or a stale value was committed, and so was every price that is in Redis after any step.
invalidated  A hit was the committed price at some time since its key was last invalidated, set or cleared,
             or refreshed outside a transaction. So was a stale value, not counting soft invalidations.

Absence counts as a price. `tally` shows that the cache was in use, so that never caching cannot pass.

Steps are taken one at a time, and every process hears of one before the next. They depend on the seed
alone, though whether a load is stored can also depend on the clocks.
"""

import itertools
import random
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from tests.transparency.rig import READ_COMMITTED, REPEATABLE_READ, Actor, App, Rig

IDS = (1, 2, 3, 4)
SESSIONS = ({}, {"expire_on_commit": False}, {"autoflush": False}, {"expire_on_commit": False}, {})
WRITES = ("assign", "assign", "save", "save", "update", "update_many")
WAYS = ("key", "key", "tag", "tag", "set", "soft", "soft", "soft", "refresh", "clear")
_PRICE = re.compile(rb"<price \d+>")


def _raise(kind, db):
    raise kind("on purpose")


TROUBLES = {
    None: lambda db: None,
    "bug": partial(_raise, KeyError),
    "outage": partial(_raise, ConnectionResetError),
    "statement timeout": lambda db: db.execute("SELECT time_out()"),
    "bad statement": lambda db: db.execute("SELECT 1 / 0"),
}


class Breach(NamedTuple):
    rule: str
    what: str
    history: list[str]

    def __str__(self):
        return "\n".join([*self.history, f"breaks the rule {self.rule!r}: {self.what}"])


@dataclass
class Outcome:
    value: Any = None
    raised: type | None = None
    stale: bool | None = field(default=None, compare=False)  # only `lookup` tells

    @classmethod
    def of(cls, function, *args):
        try:
            result = function(*args)
        except Exception as error:
            return cls(raised=type(error))
        return cls(result.value, stale=result.stale) if hasattr(result, "stale") else cls(result)


@dataclass
class Player:
    name: str
    app: App
    actor: Actor
    twin: Actor
    in_transaction: bool = False
    rows: set[int] = field(default_factory=set)  # that it may have locked, so that no other writes them


class Prices:
    """For each product, the prices that the cache may give."""

    def __init__(self, committed):
        self.now = committed
        self.ever, self.fresh, self.stale = ({id: {committed.get(id)} for id in IDS} for _ in range(3))

    def observe(self, committed):
        """Returns the products that have changed."""
        before, self.now = self.now, committed
        for id, prices in itertools.product(IDS, (self.ever, self.fresh, self.stale)):
            prices[id] = prices[id] | {committed.get(id)}
        return [id for id in IDS if before.get(id) != committed.get(id)]

    def invalidate(self, id, soft):
        self.fresh[id] = {self.now.get(id)}
        if not soft:
            self.stale[id] = {self.now.get(id)}


class Run(Rig):
    def __init__(self, redis, make_database, seed):
        super().__init__(redis, make_database)
        self.breaches, self.tally, self.history = [], Counter(), [f"seed {seed}"]
        self._random = random.Random(seed)
        self._serials = itertools.count(1)
        self._twins = make_database()
        self.callback(self._twins.close)
        self._apps = [self.app(), self.app(), self.app()]
        self._players = [
            Player(
                f"actor {at} in process {at // 2}",
                self._apps[at // 2],
                self.actor(**options),
                self.actor(self._twins, **options),
            )
            for at, options in enumerate(SESSIONS)
        ]
        self._refresher = self.actor()
        self._prices = Prices(self.database.committed())
        self._allowed = {}
        self._in_redis = {}

    def play(self, steps):
        for _ in range(steps):
            player = self._random.choice(self._players)
            if player.in_transaction:
                moves = {self._call: 50, self._write: 12, self._glance: 8, self._savepoint: 6, self._end: 16}
                moves[self._fail] = 1
            else:
                moves = {self._call: 40, self._write: 18, self._begin: 28, self._reconnect: 16}
            moves |= {self._invalidate_any: 3, self._evict_record: 0.5}
            self._random.choices(list(moves), list(moves.values()))[0](player)
            self._settle()
            self.tally["steps"] += 1

    def _begin(self, player):
        self._both(player, "begin", self._random.choice([READ_COMMITTED, REPEATABLE_READ, REPEATABLE_READ]))
        player.in_transaction = True
        if self._random.random() < 0.7:
            self._glance(player)

    def _end(self, player):
        self._both(player, self._random.choice(["commit", "commit", "rollback"]))
        player.in_transaction, player.rows = False, set()

    def _savepoint(self, player):
        self._both(player, *self._random.choice([("savepoint",)] * 3 + [("end_savepoint", False)] * 2))
        if self._random.random() < 0.2:
            self._both(player, "end_savepoint", True)

    def _reconnect(self, player):
        self._both(player, "close")

    def _glance(self, player):
        """An uncached read, which takes the snapshot and fills the identity map."""
        self._both(player, "prices", self._random.sample(IDS, 3))

    def _fail(self, player):
        self._both(player, "execute", "SELECT 1 / 0")

    def _write(self, player):
        id = self._random.choice(IDS)
        if any(id in other.rows for other in self._players if other is not player):
            return
        if player.in_transaction:
            player.rows.add(id)
        if self._random.random() < 0.15:
            self._both(player, self._random.choice(["delete", "delete_many"]), id)
        else:
            self._both(player, self._random.choice(WRITES), id, self._new_price())

    def _evict_record(self, player):
        self.history.append("Redis evicts its record of invalidations")
        self.redis.admin.delete(self.name("@invalidated"))

    def _invalidate_any(self, player):
        self._invalidate(player.app, self._random.choice(WAYS), self._random.choice(IDS))

    def _invalidate(self, app, way, id):
        price = self._prices.now.get(id)
        way = "key" if price is None and way in ("set", "refresh") else way
        self.history.append(f"process {self._apps.index(app)}: {way} {id}")
        if way == "refresh":
            for function, key in ((app.price, id), (app.prices, [id]), (app.page, id)):
                self._refresher.call(function.refresh, key)
        else:
            app.invalidate(way, id, price)
        app.wait_until_delivered()
        for each in IDS if way == "clear" else [id]:
            self._prices.invalidate(each, soft=way == "soft")
        self.tally[way] += 1

    def _both(self, player, method, *args):
        ours, twins = (Outcome.of(actor.do, method, *args) for actor in (player.actor, player.twin))
        self.history.append(f"{player.name}: {method}{args} gives {ours}")
        if ours != twins:
            self._breach("differs", f"the twin got {twins}")
        # Drawn for every product, so that later steps do not depend on which have changed.
        plans = {id: (self._random.choice(self._apps), self._random.choice([*WAYS, None])) for id in IDS}
        for id in self._prices.observe(self.database.committed()):
            app, way = plans[id]
            if way:
                self._invalidate(app, way, id)

    def _call(self, player):
        chance, actor = self._random, player.actor
        name, ids = chance.choice(["price", "price", "prices", "page"]), chance.sample(IDS, 3)
        forced, trouble = chance.random() < 0.12, chance.choices(list(TROUBLES), [80, 3, 10, 5, 2])[0]
        function, key = getattr(player.app, name), ids if name == "prices" else ids[0]
        method = function.refresh if forced else function.lookup if name == "page" else function
        self._allowed = {False: dict(self._prices.fresh), True: dict(self._prices.stale)}
        actor.loads, inner, overtaken = [], [], []
        actor.before_read = player.twin.before_read = TROUBLES[trouble]
        actor.after_read = self._overtaker(ids[0], overtaken)
        player.app.render = partial(self._render, player.app, actor, inner)

        outcome = Outcome.of(actor.call, method, key)
        verb = "refresh" if forced else "call"
        self.history.append(f"{player.name}: {verb} {name}({key}), {trouble=}, ran {actor.loads}: {outcome}")
        self._judge_call(player, name, key, outcome, inner, forced, trouble)
        for id, price in overtaken:
            self._twins.commit(id, price)
        if self._look_in_redis() and actor.loads:
            self.tally["stored"] += 1
            self.tally["stored in a transaction"] += player.in_transaction

    @staticmethod
    def _render(app, watched, outcomes, actor, id):
        """The body of `page`, which notes what the inner function gave to the actor that is watched."""
        if actor is not watched:
            return app.price(actor, id)
        try:
            price = app.price(actor, id)
        except Exception as error:
            outcomes.append(Outcome(raised=type(error)))
            raise
        outcomes.append(Outcome(price))
        return price

    def _overtaker(self, id, done):
        """Now and then, somebody commits and invalidates between a function's read and its return."""
        app, way, price = self._random.choice(self._apps), self._random.choice(WAYS), self._new_price()
        if self._random.random() > 0.1 or any(id in player.rows for player in self._players):
            return TROUBLES[None]

        def overtake():
            self.history.append(f"during the next call, {id} becomes {price}")
            self.database.commit(id, price)
            done.append((id, price))
            self._prices.observe(self.database.committed())
            self._invalidate(app, way, id)
            self.tally["overtaken"] += 1

        # On a thread that is no part of the load.
        return lambda db: self._players[0].twin.start(overtake).result()

    def _judge_call(self, player, name, key, outcome, inner, forced, trouble):
        loads, twin = player.actor.loads, player.twin
        self.tally["calls"] += 1
        if len(loads) > 1 or len(inner) > 1 or (forced and not (inner or loads)):
            self._breach("differs", "the function ran too often, or not at all")
        uncached = None
        if loads:
            uncached = Outcome.of(
                twin.call, *((Actor.prices, loads[0]) if name == "prices" else (Actor.price, key))
            )
            self.tally["loads"] += 1
            self.tally[uncached.raised.__name__ if uncached.raised else "values"] += 1
        outage = trouble == "outage" or (trouble == "statement timeout" and not player.in_transaction)
        if inner:
            self._judge(inner[0], uncached, [key], [key], outage)
            uncached = inner[0]
        if name == "prices":
            self._judge(outcome, uncached, key, loads[0] if loads else [], outage and not forced)
        else:
            self._judge(outcome, uncached, [key], [key], outage and not forced)

    def _judge(self, outcome, uncached, ids, loaded, may_be_stale):
        """`uncached` is what the function gave for the ids in `loaded`, or None if it did not run."""
        if outcome.raised:
            if outcome != uncached:
                self._breach("differs", f"uncached, it gives {uncached}")
            return
        prices = _by_id(outcome.value, ids)
        for id in ids:
            if not uncached or id not in loaded:
                self._judge_cached(id, prices.get(id), stale=bool(outcome.stale))
            elif not uncached.raised:
                if prices.get(id) != _by_id(uncached.value, ids).get(id):
                    self._breach("differs", f"uncached, it gives {uncached}")
            elif may_be_stale and outcome.stale is not False:
                self._judge_cached(id, prices.get(id), stale=True)
            else:
                self._breach("hidden", f"uncached, it gives {uncached}")

    def _judge_cached(self, id, price, stale):
        self.tally["stale" if stale else "hits"] += 1
        if price not in self._prices.ever[id]:
            self._breach("uncommitted", f"{id} never had the price {price}")
        elif price not in self._allowed[stale][id]:
            self._breach("invalidated", f"{id} may be {self._allowed[stale][id]}, and not {price}")

    def _look_in_redis(self):
        """Whether it has a value that it had not at the last look."""
        before, self._in_redis = self._in_redis, self.stored()
        new = dict(self._in_redis.items() - before.items())
        for name, raw in new.items():
            ever = self._prices.ever[int(name.rpartition(":")[2])]
            for price in _PRICE.findall(raw):
                if price.decode() not in ever:
                    self._breach("uncommitted", f"{price} is in Redis, under {name}")
        return bool(new)

    def _settle(self):
        for app in self._apps:
            app.wait_until_delivered()
        for app in self._apps:
            app.catch_up()
        self._look_in_redis()
        if (ours := self.database.committed()) != (twins := self._twins.committed()):
            self._breach("differs", f"the table has {ours}, and its twin {twins}")

    def _new_price(self):
        return f"<price {next(self._serials)}>"

    def _breach(self, rule, what):
        self.breaches.append(Breach(rule, what, [self.history[0], "...", *self.history[1:][-40:]]))


def _by_id(value, ids):
    return value if isinstance(value, dict) else {ids[0]: value}
