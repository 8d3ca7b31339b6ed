"""Random nested reads, writes, held loads, late news and evictions, against an oracle.

Each row is a counter, and each value lists the counters that it was built on. The oracle knows, for each
process, the least counter that a read begun now may show: in a fresh value, and in any value.
"""

import contextlib
import itertools
import queue
import random
import threading
import time
from concurrent.futures import wait

import pytest

import warmer
from tests.reader.rig import PATIENCE, Rig
from tests.support import Cluster, wait_until
from warmer.policy.dependencies import Inputs
from warmer.store.vouching import Vouching

ITEMS, PAGES, BOOKS = range(4), range(3), range(2)
ROWS = [*(f"item{id}" for id in ITEMS), *(f"brand{id}" for id in PAGES)]
BRIEF = 0.002
TERMS = [{}, {}, {"soft": True}, {"within": "10m"}, {"soft": True, "within": "10m"}, {"within": BRIEF}]


class Process:
    """With a local cache, it hears of the others' writes only when it is told to."""

    def __init__(self, world, local, background):
        options = {"wait": PATIENCE, **({} if local else {"local": False})}
        self.reader = reader = world.rig.reader(
            python=lambda id: world.held([world.row(f"item{id}")]),
            tags=["group:{id}"],
            keep="none",
            top={"redis_timeout": PATIENCE},
            limits={"rate": 10_000, "concurrency": 100, "timeout": PATIENCE},
            **options,
        )
        self.item, self.hears_late = reader.cache("item"), local
        self.fresh, self.any = dict.fromkeys(ROWS, 0), dict.fromkeys(ROWS, 0)

        def page(id: int):
            warmer.context().depends_on(f"brand{id}")
            return world.held([world.row(f"brand{id}"), *self.item.get(id), *self.item.get(id + 1)])

        def book(id: int):
            return world.held(self.page(id) + self.page(id + 1))

        self.page = reader.cached(ttl="1h", name="page", background=background, **options)(page)
        self.book = reader.cached(ttl="1h", name="book", **options)(book)
        runtime, self._news = reader._runtime(), queue.SimpleQueue()
        wait_until(lambda: runtime._subscribed)
        self._apply = runtime.apply
        runtime.apply = self._hold_back

    def _hold_back(self, change):
        listening = threading.current_thread().name.startswith("warmer-changes")
        (self._news.put if listening else self._apply)(change)

    def hear_until(self, tag, shards):
        while shards:
            self._apply(change := self._news.get(timeout=PATIENCE))
            shards -= change.names == [tag]


class World:
    def __init__(self, rig, seed):
        self.rig, self.random = rig, random.Random(seed)
        self.rows, self.dropped = dict.fromkeys(ROWS, 0), dict.fromkeys(ROWS, 0)
        self.reads, self.gates, self.holds = [], [], queue.SimpleQueue()
        self.barriers = map("barrier{}".format, itertools.count())
        self.processes = [Process(self, True, False), Process(self, True, True), Process(self, False, False)]
        self.client = rig.enter_context(rig.server.client())

    def row(self, name):
        return [name, self.rows[name]]

    def held(self, value):
        """Holds a load that has read its inputs, if a gate is waiting for one."""
        with contextlib.suppress(queue.Empty):
            self.holds.get_nowait().wait(PATIENCE)
        return value

    def run(self, steps):
        """Returns the wrong reads."""
        moves = [self.read] * 10 + [self.write] * 3 + [self.hold, self.release, self.hear, self.evict]
        for _ in range(steps):
            self.random.choice(moves)()
        while self.gates:
            self.release()
        return [wrong for read in self.reads for wrong in read.result(PATIENCE * 2)]

    def read(self):
        process, name = (
            self.random.choice(self.processes),
            self.random.choice(["item", "page", "book", "book"]),
        )
        id = self.random.choice({"item": ITEMS, "page": PAGES, "book": BOOKS}[name])
        least = {False: dict(process.fresh), True: dict(process.any)}

        def check():
            found = getattr(process, name).lookup(id)
            return [
                f"{name} {id} in process {self.processes.index(process)}: {found}, but {row} was {floor}"
                for row, count in found.value
                if count < (floor := least[found.stale][row])
            ]

        self.reads.append(self.rig.spawn(check))
        wait(self.reads[-1:], 0.02 if self.gates else PATIENCE)
        if sum(not read.done() for read in self.reads) > 20:
            self.release()

    def write(self):
        writer, row, terms = (self.random.choice(each) for each in (self.processes, ROWS, TERMS))
        id, way = int(row[-1]), self.random.choice(["key", "key", "set", "tag", "clear"])
        self.rows[row] += 1
        if row.startswith("brand") or way == "tag":
            assert writer.reader.invalidate_tag(row.replace("item", "group:"), **terms)
        elif way == "set":
            terms = {}
            assert writer.item.set(id, [self.row(row)])
        else:
            assert writer.item.clear(**terms) if way == "clear" else writer.item.invalidate(id, **terms)
        if terms in ({}, {"within": BRIEF}):
            time.sleep(3 * terms.get("within", 0))
            self.dropped[row] = self.rows[row]
        for process in self.processes:
            if process is writer or not process.hears_late:
                process.fresh[row] = self.rows[row]
                process.any[row] = self.rows[row] if self.dropped[row] == self.rows[row] else process.any[row]
        if self.processes[-1] is not writer:
            self.hear(self.processes[-1])

    def hear(self, process=None):
        process = process or self.random.choice(self.processes)
        other = next(each for each in self.processes if each is not process)
        tag = next(self.barriers)
        assert other.reader.invalidate_tag(tag)
        process.hear_until(tag, len(process.reader._runtime().store.layout.shards))
        time.sleep(3 * BRIEF)  # a local copy's deadline runs from the news
        process.fresh, process.any = dict(self.rows), dict(self.dropped)

    def hold(self):
        self.gates.append(gate := threading.Event())
        self.holds.put(gate)

    def release(self):
        if self.gates:
            self.gates.pop(self.random.randrange(len(self.gates))).set()

    def evict(self):
        kind = self.random.choice([":v:", ":@tag:", ":@was:", ":guard", ":@invalidated", ":leases"])
        if keys := sorted(self.client.scan_iter(f"{self.rig.namespace}:*{kind}*", count=1000)):
            self.client.delete(self.random.choice(keys))


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("server", ["redis_server", "cluster"])
def test_no_read_shows_a_row_that_its_process_knows_to_be_outdated(request, server, seed):
    with Rig(request.getfixturevalue(server), namespace=f"model{seed}") as rig:
        assert World(rig, seed).run(300) == []


@pytest.mark.parametrize("without", ["a read's look at dependencies", "a commit's look at the log"])
def test_the_oracle_notices_a_missing_check(redis_server, monkeypatch, without):
    if "read" in without:
        monkeypatch.setattr(Vouching, "dependents", lambda self, found: found)
    else:
        monkeypatch.setattr(Inputs, "snapshot", lambda self: dict.fromkeys(self._since, time.time() + 60))

    def wrong(seed):
        with Rig(redis_server, namespace=f"model{seed}") as rig:
            return World(rig, seed).run(300)

    assert any(map(wrong, range(5)))


def test_a_value_built_on_one_past_its_deadline_does_not_stand_in_during_an_outage(redis_server):
    def down(value):
        raise ConnectionError

    with Rig(redis_server) as rig:
        world = World(rig, 0)
        behind, writer, _ = world.processes
        writer.page(2)
        behind.item.get(3)
        writer.page.invalidate(2)
        world.rows["item3"] += 1
        assert writer.item.invalidate(3, within=BRIEF)
        time.sleep(3 * BRIEF)
        assert ["item3", 0] in behind.book(1)
        world.held = down
        with pytest.raises((ConnectionError, warmer.Unavailable)):
            writer.book(1)
