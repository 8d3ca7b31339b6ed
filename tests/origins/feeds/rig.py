"""A database with a table of items, and followers of it."""

from collections import Counter
from dataclasses import dataclass, field

from warmer.config.settings import OriginSettings
from warmer.origins.feeds import open_feed
from warmer.rows import Need


def need(recorded="", watched=""):
    return Need(frozenset(recorded.split()), None if watched is None else frozenset(watched.split()))


NEEDS = {"items": need("id shelf", "name price")}


class Shop:
    def __init__(self, url, prefix, connect, stack):
        self.url, self.prefix, self.connect, self._stack = url, prefix, connect, stack
        self.connection = connect()
        self.run(
            "CREATE TABLE items "
            "(id integer PRIMARY KEY, name text, price integer, shelf integer, views integer)",
            "INSERT INTO items VALUES (1, 'pen', 5, 7, 0), (2, 'ink', 6, 7, 0), (3, 'cap', 1, 8, 0)",
        )

    def run(self, *statements):
        for statement in statements:
            cursor = self.connection.execute(statement)
        return cursor.fetchall() if cursor.description else None

    def fill(self, first, last):
        self.run(
            f"WITH RECURSIVE n (i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n WHERE i < {last}) "
            "INSERT INTO items SELECT i, 'item', 1, 9, 0 FROM n"
        )

    def named(self, needs):
        return {self.prefix + table: each for table, each in needs.items()}

    def feed(self, url=None, bound=None, timeout=20.0):
        feed = open_feed(OriginSettings("db", url or self.url, timeout=timeout), bound)
        self._stack.callback(feed.close)
        return feed

    def follow(self, needs, name="one", covers=("item",), install=True, **options):
        feed, needs = self.feed(**options), self.named(needs)
        if install:
            feed.install(needs)
        return Follower(feed, name, needs, feed.join(name, covers, needs), self.prefix)


@dataclass
class News:
    changes: list = field(default_factory=list)
    gaps: list = field(default_factory=list)

    def __bool__(self):
        return bool(self.changes or self.gaps)

    def values(self, *columns):
        """Those of every row, and how often each came."""
        assert not self.gaps
        rows = [tuple(row[column] for column in columns) for change in self.changes for row in change.rows]
        return Counter(row if len(columns) > 1 else row[0] for row in rows)

    @property
    def ids(self):
        return set(self.values("id"))

    @property
    def gap(self):
        (only,) = self.gaps
        return only

    @property
    def whole_tables(self):
        assert not self.gaps
        return {change.table for change in self.changes if change.rows is None}


class Follower:
    def __init__(self, feed, name, needs, joined, prefix):
        self.feed, self.name, self.needs, self.joined, self._prefix = feed, name, needs, joined, prefix

    def poll(self):
        return self.feed.poll(self.name)

    def drain(self):
        news = News()
        for _ in range(100):
            batch = self.poll()
            self.feed.ack(batch)
            news.changes += batch.changes
            news.gaps += batch.gaps
            if batch.caught_up:
                return news
        raise AssertionError("the feed never caught up")

    def fault(self, table="items"):
        return self.feed.faults(self.needs).get(self._prefix + table)

    def install(self):
        self.feed.install(self.needs)
