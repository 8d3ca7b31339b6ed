"""Keys a second that one worker process refreshes, beside two ways of doing it by hand."""

import sys
import time
from typing import Any

from benchmarks import by_hand
from benchmarks.report import Row, at_least, require, versus
from benchmarks.shop import warm_shop
from benchmarks.timing import interleaved
from tests.support import Process, RedisServer, wait_until
from tests.support.fleet import environment

_KEYS = 100_000
_TASKS = 2000


def refresh() -> list[Row]:
    with warm_shop(_KEYS) as shop:
        server: RedisServer = shop.server
        # Databases of their own on the same server, so that the keys of each can be counted.
        scripted, tasked = server.client(db=1), server.client(db=2)
        url = f"redis://{server.address}/2"
        task = by_hand.task_a_key(shop.database, url)
        command = [sys.executable, "-m", by_hand.__name__, shop.database, url]

        def script() -> float:
            seconds = by_hand.run_script(shop.database, scripted, _KEYS)
            require(scripted.dbsize() == _KEYS, "the script left keys out")
            return seconds

        with Process(command, server.folder / "by-hand.log", env=environment()) as worker:
            task.delay(0)
            worker.wait_for(lambda: tasked.exists("product:0"), "the first task")
            costs = interleaved(
                {
                    "warmer": lambda: shop.refresh(_KEYS).elapsed,
                    "script": script,
                    "tasks": lambda: _work_off(task, worker, tasked),
                },
                rounds=5,
            )
    work, rates = f"Refresh of {_KEYS:,} keys", {name: 1 / cost for name, cost in costs.items()}
    return [
        versus(
            work, rates["warmer"], "Batched SELECT, pipelined SET", rates["script"], "keys/s", at_least(0.9)
        ),
        versus(work, rates["warmer"], "One Celery task a key", rates["tasks"], "keys/s", at_least(30)),
    ]


def _work_off(task: Any, worker: Process, client: Any) -> float:
    """Seconds a task. They are queued before the clock starts, so sending them costs nothing."""
    names = [f"product:{id}" for id in range(_TASKS)]
    client.delete(*names)
    worker.freeze()
    for id in range(_TASKS):
        task.delay(id)
    worker.thaw()
    wait_until(lambda: client.exists(names[0]), what="the first task")
    began = time.perf_counter()
    wait_until(lambda: client.exists(names[-1]), 60, "the last task")
    seconds = time.perf_counter() - began
    wait_until(lambda: client.exists(*names) == _TASKS, 1, "every task")
    return seconds / _TASKS
