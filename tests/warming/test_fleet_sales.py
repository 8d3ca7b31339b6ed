"""Real beat and worker processes, and readers under traffic, while sales change in their table."""

import json
import subprocess
import threading
import time

import pytest

from tests.support import Fleet
from tests.support.fleet import WARMER, environment
from tests.warming.rig import sleep_until
from tests.warming.sales import KEYS, USUAL, Sales, ahead
from tests.warming.test_following import db as db

CLOCKS = 0.02  # by which a reader's estimate of Redis's clock may differ from the test's


def read_until(stop, cache, reads):
    while not stop.wait(0.002):
        for key in KEYS:
            began, result = time.time(), cache.lookup(key)
            reads.append((key, began, time.time(), result))


@pytest.mark.parametrize("follow", [False, True], ids=["not followed", "followed"])
def test_a_sale_is_inserted_moved_and_deleted_with_no_wrong_price_and_no_wait(rig, db, follow, tmp_path):
    sales, path = Sales(db), tmp_path / "shop.yaml"
    settings = sales.settings(every=0.3, follow=follow)
    schedule = {"redis": rig.redis.setting, "origins": {"db": settings["db"]}, "events": settings["events"]}
    path.write_text(json.dumps(schedule | {"caches": {"price": settings["price"]}}))
    rig.define(**settings)
    if follow:
        command = [*WARMER, "follow", "install", "--schedule", path]
        subprocess.run(command, env=environment(), check=True, capture_output=True)
    stop, reads = threading.Event(), []
    caches = [rig.reader().cache("price") for _ in range(2)]
    traffic = [threading.Thread(target=read_until, args=(stop, cache, reads)) for cache in caches]

    with Fleet(path, workers=2):
        rig.wait_warm("price", KEYS)
        for thread in traffic:
            thread.start()
        try:
            first = ahead(8)
            sales.put(1, first, first + 1, {1: 10, 2: 10})
            sales.put(2, first + 0.5, first + 2, {2: 20, 3: 20})
            sales.wait_right(rig)
            called_off = sales.instants()
            sales.put(1, first + 1.5, first + 2.5)
            sales.delete(2)
            sales.put(3, first + 2.5, first + 3, {2: 30, 4: 30})
            sales.wait_right(rig, *called_off)
            sleep_until(first + 3.5)
        finally:
            stop.set()
            for thread in traffic:
                thread.join()

    wrong = [
        (key, began - first, result)
        for key, began, ended, result in reads
        if result.value["price"]
        not in {sales.price(key, at) for at in (began - CLOCKS, began, ended + CLOCKS)}
    ]
    assert wrong == []
    around = [result for _, began, _, result in reads if began > first - 0.5]
    assert {(result.source, result.stale) for result in around} <= {("local", False), ("redis", False)}
    assert {result.value["price"] for result in around} == {USUAL, USUAL - 10, USUAL - 30}
