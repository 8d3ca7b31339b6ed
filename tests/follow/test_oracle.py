"""Random transactions through real triggers: once the feed is drained, no cached value may be wrong.

ORACLE_ROUNDS and ORACLE_SEED ask for a longer run or another one, and `-s` shows its counts.
"""

import os
from collections import Counter
from contextlib import ExitStack, closing, nullcontext

import pytest

from tests.follow.shop import Shop, keys_of
from warmer.config import build_schedule
from warmer.follow.plan import make_plan
from warmer.origins import Call, Origins
from warmer.origins.feeds import open_feed

ROUNDS, SEED = int(os.environ.get("ORACLE_ROUNDS", 0)), int(os.environ.get("ORACLE_SEED", 1))


class Oracle:
    """Keeps a value for every key, and reloads it when it is marked and at no other time."""

    def __init__(self, db, stack):
        self.shop = Shop(db, SEED)
        schedule = build_schedule(self.shop.schedule())
        self.caches, self.origins = schedule.caches, stack.enter_context(closing(Origins(schedule)))
        self.plan = make_plan(schedule, schedule.origins["db"], self.origins)
        self.feed = stack.enter_context(closing(open_feed(schedule.origins["db"])))
        self.feed.install(self.plan.needs)
        self.feed.join("oracle", self.caches, self.plan.needs)
        self.keys = {name: cache.key.texts(keys_of(cache)) for name, cache in self.caches.items()}
        self.values = {name: self.load(name, keys) for name, keys in self.keys.items()}
        self.marked, self.changed, self.missed = Counter(), Counter(), Counter()

    def load(self, name, texts):
        values = self.origins.load(self.caches[name], [self.keys[name][text] for text in texts], Call(0))
        if name not in self.plan.steady:  # a steady cache's rows must keep their order too
            values = [sorted(value, key=repr) if isinstance(value, list) else value for value in values]
        return dict(zip(texts, values, strict=True))

    def reload(self, name, texts):
        """Gives the number of values that were wrong."""
        fresh = self.load(name, list(texts))
        wrong = sum(value != self.values[name][text] for text, value in fresh.items())
        self.values[name] |= fresh
        self.changed[name] += wrong
        return wrong

    def round(self, last=False):
        for _ in range(self.shop.random.choice([1, 2, 3])):
            self.shop.write()
        if last:
            self.shop.finish()
        while (batch := self.feed.poll("oracle")).changes or not batch.caught_up:
            assert not batch.gaps
            if not last and self.shop.random.random() < 0.4:
                self.shop.write()  # so reverse queries see a later state than their changes
            marks = self.plan.marks(batch.changes, lambda name: nullcontext())
            assert all(self.shop.shapes[name].whole for name in marks.whole) or any(
                change.rows is None for change in batch.changes
            ), "a reverse query failed"
            for name, keys in self.keys.items():
                texts = keys.keys() if name in marks.whole else keys.keys() & marks.keys.get(name, set())
                self.marked[name] += len(texts)
                self.reload(name, texts)
            self.feed.ack(batch)
        for name, keys in self.keys.items():
            self.missed[name] += self.reload(name, keys)


@pytest.fixture
def oracle(db):
    with ExitStack() as stack:
        made = Oracle(db, stack)
        stack.callback(made.shop.finish)
        yield made


def test_each_shape_gets_the_mapping_that_it_should(oracle):
    ways = {"directly": "direct", "by a reverse query": "reverse"}
    found = {
        name: {
            (line.split()[0].removeprefix("public."), ways.get(line.split(", ")[-1], "whole"))
            for line in lines
        }
        for name, lines in oracle.plan.describe().items()
    }
    assert found == {name: shape.kinds for name, shape in oracle.shop.shapes.items()}
    assert len(found) >= 50 and not oracle.plan.faults and not oracle.feed.faults(oracle.plan.needs)


@pytest.mark.timeout(max(180, ROUNDS))
def test_every_key_whose_value_changed_is_marked(oracle):
    for left in reversed(range(ROUNDS or {"sqlite": 150, "postgresql": 60}[oracle.shop.db.dialect])):
        oracle.round(last=not left)
    for name in oracle.caches:
        print(name, oracle.marked[name], oracle.changed[name], oracle.missed[name])
    assert +oracle.missed == {}
    assert [name for name in oracle.caches if not oracle.changed[name]] == []


def test_without_reverse_queries_keys_are_missed(oracle, monkeypatch):
    monkeypatch.setattr("warmer.follow.plan.reverse_rows", lambda *_: [])
    for _ in range(10):
        oracle.round()
    assert +oracle.missed and all(oracle.shop.shapes[name].reverse for name in +oracle.missed)


@pytest.mark.parametrize(
    ("table", "write", "keys"),
    [
        ("stock", "INSERT INTO eu VALUES (2, 'eu', 1)", {"2"}),
        ("stock", "UPDATE eu SET n = 2", {"1"}),
        ("eu", "UPDATE stock SET n = 2", {"1"}),
        ("eu", "UPDATE stock SET region = 'us'", {"1"}),
        ("parent", "INSERT INTO child VALUES (2, 1)", {"2"}),
        ("child", "UPDATE parent SET n = 2", {"1"}),
    ],
)
def test_a_write_through_a_parent_or_a_child_leads_to_its_key(postgres, plan, table, write, keys):
    postgres.run(
        "CREATE TABLE stock (id integer, region text, n integer) PARTITION BY LIST (region)",
        "CREATE TABLE eu PARTITION OF stock FOR VALUES IN ('eu')",
        "CREATE TABLE rest PARTITION OF stock DEFAULT",
        "CREATE TABLE parent (id integer, n integer)",
        "CREATE TABLE child () INHERITS (parent)",
        "INSERT INTO stock VALUES (1, 'eu', 1); INSERT INTO child VALUES (1, 1)",
    )
    it = plan(postgres, f"SELECT n FROM {table} WHERE id = :id")
    with closing(open_feed(it.origin)) as feed:
        feed.install(it.plan.needs)
        feed.join("test", ["it"], it.plan.needs)
        postgres.run(write)
        assert it.plan.marks(feed.poll("test").changes, nullcontext).keys == {"it": keys}
