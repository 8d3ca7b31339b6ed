"""A key that is written faster than it loads."""

import contextlib
import random
import threading
import time

import pytest

import warmer
from tests.reader.rig import cut_off
from tests.support import Proxy, apart, wait_until


class Row:
    """A row that takes 100 ms to read, and the most reads of it that ever overlapped."""

    def __init__(self):
        self.version = self.running = self.most = 0
        self._lock = threading.Lock()

    def load(self, id: int) -> int:
        with self._lock:
            self.running += 1
            self.most, version = max(self.most, self.running), self.version
        time.sleep(0.1)
        with self._lock:
            self.running -= 1
        return version


def hammer(rig, row, invalidate, own_read, other_reads):
    """Writes until each reader has had ten reads. The writer's process must see its finished writes."""
    invalidated, counts = [0], []

    def read_ten(read, own):
        for _ in range(10):
            time.sleep(random.uniform(0, 0.05))
            least = invalidated[0]
            assert read(1) >= least or not own

    counts = [rig.spawn(read_ten, read, read is own_read) for read in [own_read, *other_reads] * 4]
    while not all(each.done() for each in counts):
        row.version += 1
        invalidate()
        invalidated[0] = row.version
        time.sleep(0.01)
    for each in counts:
        each.result()
    assert row.version > 50


@pytest.mark.parametrize("how", ["invalidate", "tag", "clear"])
def test_the_fleet_runs_two_loads_of_it_at_most_and_no_read_fails(sync_rig, how):
    row = Row()
    writer, *others = [sync_rig.reader(python=row.load, tags=["item:{id}"]) for _ in range(4)]
    cache = writer.cache("item")
    invalidate = {
        "invalidate": lambda: cache.invalidate(1),
        "tag": lambda: writer.invalidate_tag("item:1"),
        "clear": cache.clear,
    }[how]
    hammer(sync_rig, row, invalidate, cache.get, [each.cache("item").get for each in others])
    assert row.most == 2


def test_a_large_value_reaches_the_reads_that_wait_for_it_too(sync_rig):
    row, padding = Row(), random.Random(1).randbytes(100_000)
    own, *others = [sync_rig.cache(python=lambda id: [row.load(id), padding]) for _ in range(4)]
    reads = [lambda key, cache=cache: cache.get(key)[0] for cache in (own, *others)]
    hammer(sync_rig, row, lambda: own.invalidate(1), reads[0], reads[1:])
    assert sync_rig.server.admin.hlen("warmer:{0}:item:large:1") <= 4


def test_a_key_that_hangs_holds_two_slots_at_most_until_its_calls_return(sync_rig, origin):
    options = {"limits": {"concurrency": 4, "timeout": "50ms"}, "default": "none", "wait": "300ms"}
    caches = [sync_rig.cache(**options) for _ in range(3)]
    with origin.paused():
        for cache in caches * 2:
            assert cache.get(1) == "none"
            cache.invalidate(1)  # which forgets its failure
        assert origin.loads(1) == 2
        origin.let_others_pass()
        wait_until(lambda: caches[0].get(2) == "v1")
    wait_until(lambda: caches[0].get(1) == "v1")


def test_the_callers_of_a_function_run_two_at_most(sync_rig):
    row = Row()
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(apart(warmer.Reader(redis=sync_rig.server.url))) for _ in range(3)]
        own, *others = [reader.cached(ttl="1h", name="row")(row.load) for reader in readers]
        hammer(sync_rig, row, lambda: own.invalidate(1), own, others)
    assert row.most == 2


def test_without_redis_each_process_runs_two_at_most(sync_rig):
    row = Row()
    with Proxy(sync_rig.server) as proxy:
        cache = sync_rig.cache(python=row.load, redis=proxy.url)
        cache.get(2)
        with cut_off(proxy):
            hammer(sync_rig, row, lambda: cache.invalidate(1), cache.get, [])
    assert row.most == 2


def test_a_read_that_is_turned_away_never_takes_a_value_from_before_it_began(sync_rig, origin):
    first, second, third = (sync_rig.cache() for _ in range(3))
    with origin.paused():
        for count, cache in enumerate([first, second], 1):
            sync_rig.spawn(cache.get, 1)
            wait_until(lambda count=count: origin.loads() == count)
            origin.rows[1] = f"v{count + 1}"
            third.invalidate(1)
        late = sync_rig.spawn(third.get, 1)
        wait_until(
            lambda: sync_rig.server.admin.exists("warmer:{0}:item:late:1"), what="it to be turned away"
        )
        assert origin.loads() == 2
    assert late.result() == "v3"
