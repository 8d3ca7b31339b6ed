"""Raw UPDATEs of one price from another process, and how soon each side's visitors got them."""

import bisect
import math
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tasks import seed
from tasks.demo import merchant

PRODUCT = seed.PRODUCTS[0]  # the most read, so that a visitor soon comes to see
_EVERY = 3.0
_LAST_CALL = 2.0  # before the shop closes


class Price(NamedTuple):
    """As committed, or as read."""

    at: float
    cents: int


def run(database: Path, closes: float, stop: threading.Event, updates: list[Price]) -> None:
    command = [sys.executable, "-I", "-S", merchant.__file__, str(database), str(PRODUCT)]
    pause = 1.0
    while not stop.wait(pause) and time.time() < closes - _LAST_CALL:
        # In a session of its own, Ctrl-C does not reach it.
        at, cents = subprocess.check_output(command, text=True, start_new_session=True).split()
        updates.append(Price(float(at), int(cents)))
        pause = _EVERY


def delays(updates: Sequence[Price], reads: Sequence[Price]) -> list[float]:
    """For each update, the time until a read gave that price or a later one. Prices only rise."""
    found = []
    for update in updates:
        later = (reads[n] for n in range(bisect.bisect(reads, update), len(reads)))
        found.append(next((read.at - update.at for read in later if read.cents >= update.cents), math.inf))
    return found


def old_reads(updates: Sequence[Price], reads: Sequence[Price]) -> int:
    count, passed = 0, 0
    for read in reads:
        while passed < len(updates) and updates[passed].at < read.at:
            passed += 1
        count += passed > 0 and read.cents < updates[passed - 1].cents
    return count
