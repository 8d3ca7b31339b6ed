"""Waiters that hold what their leader needs do not hang, at the default `wait`.

Each case lasts one `wait`, so they all run at once, each with its own table, namespace and processes.
"""

import importlib.util
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from tests.support import RedisServer, wait_until
from tests.transparency.rig import ORM, PATIENCE, READ_COMMITTED, Rig, noting_threads
from warmer.reader.caller_load import CallerLoad
from warmer.reader.load_slots import COLD_CONCURRENCY

WAIT = 5.0
POOL = 3
IDLERS = 6  # waiters that hold nothing, and that come before those that do
HAS_POOL = ORM != "django" or importlib.util.find_spec("psycopg_pool")


class Case(NamedTuple):
    held: str
    leader: str
    idlers: int = IDLERS


HERE, ELSEWHERE = "in this process", "in another process"
WITHOUT_REDIS = "in this process without Redis"
AT_LIMIT, QUEUED = "behind 16 loads without Redis", "itself queued behind 16 loads without Redis"
CASES = [
    *(Case(*each) for each in itertools.product(["pool", "row lock"], [HERE, ELSEWHERE], [0, IDLERS])),
    *(Case(*each) for each in itertools.product(["pool", "row lock"], [WITHOUT_REDIS, AT_LIMIT, QUEUED])),
    Case("written row", HERE),
    Case("written row", ELSEWHERE),
]


class Starvation(Rig):
    """The leaders read products from 2 up. Unless they are starved of the pool, they lock product 1 first."""

    def __init__(self, case, redis, make_database):
        super().__init__(redis, make_database, rows=40, pool=POOL if case.held == "pool" else None)
        self._case = case
        self._calls = []

    def run(self, are_waiting, are_queued):
        """Returns what every caller got, and for how long the leaders were starved."""
        case, app = self._case, self.app()
        holders = [self._holder() for _ in range(POOL if case.held == "pool" else 1)]
        limited = case.leader in (AT_LIMIT, QUEUED)
        leaders = [self._caller() for _ in range(COLD_CONCURRENCY if limited else 1)]
        idlers = [self._caller() for _ in range(case.idlers)]

        leading = self.app() if case.leader == ELSEWHERE else app
        for id, leader in enumerate(leaders, 2):
            self._request(leader, leading, id)
        wait_until(lambda: all(leader.loads for leader in leaders))
        if case.held != "pool":
            wait_until(lambda: self.database.blocked() == len(leaders))
        began = time.monotonic()

        # At the limit, those with keys of their own queue for a slot. Others wait for their key's leader.
        own_keys = itertools.count(20)
        for idler in idlers:
            id = next(own_keys) if limited else 2
            self._request(idler, app, id)
        (are_queued if limited else are_waiting)(idlers)
        assert not any(call.done() for call in self._calls)
        for holder in holders:
            self._request(holder, app, next(own_keys) if case.leader == AT_LIMIT else id if idlers else 2)
        (are_queued if case.leader == AT_LIMIT else are_waiting)(holders)
        return [call.result(PATIENCE) for call in self._calls], time.monotonic() - began

    def _caller(self):
        actor = self.actor()
        if self._case.held != "pool":
            actor.before_read = lambda db: db.lock(1)
        return actor

    def _holder(self):
        actor = self._caller()
        actor.do("begin", READ_COMMITTED)
        actor.do(*{"pool": ("price", 1), "row lock": ("lock", 1)}.get(self._case.held, ("save", 1, "new")))
        return actor

    def _request(self, actor, app, id):
        def request():
            try:
                return app.price(actor, id)
            finally:
                actor.db.close()

        self._calls.append(actor.start(request))


@pytest.fixture(scope="module")
def results(shared_redis, make_database):
    def run(case):
        with Starvation(case, dead if "without Redis" in case.leader else shared_redis, make_database) as rig:
            return rig.run(are_waiting, are_queued)

    with (
        RedisServer() as dead,
        noting_threads() as are_waiting,
        noting_threads(CallerLoad, "_wait_for_slot") as are_queued,
        ThreadPoolExecutor(len(CASES)) as threads,
    ):
        dead.kill()
        return {case: threads.submit(run, case) for case in CASES if HAS_POOL or case.held != "pool"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: "{}, leader {}, {} idlers".format(*case))
def test_waiters_that_hold_what_their_leader_needs_do_not_hang(results, case):
    prices, starved = results[case].result()
    assert set(prices) == {"old"}
    # Were the turns given in order of arrival, the idlers would take all of those of the first two waits.
    assert starved < 2.8 * WAIT
