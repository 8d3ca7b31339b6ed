"""A load that waits for another load of its origin lends it its slot, or both could wait for ever.

A slot is lent to one job at a time. The lender's other jobs wait for that one, or get slots of their own.
"""

import math
from collections import OrderedDict
from collections.abc import Collection

from warmer.loading.jobs import Job, Permit
from warmer.loading.lanes import Lanes
from warmer.origins import Scope, waits


class Loans:
    """Takes no lock of its own."""

    def __init__(self, origin: str, waiting: Lanes) -> None:
        self._origin = origin
        self._waiting = waiting
        self._lines: dict[Scope, OrderedDict[Job, None]] = {}  # by lender. The first job has the slot

    def lenders(self, job: Job) -> list[Scope]:
        cache = job.place[1]
        return waits.slot_holders(self._origin, cache, job.wanted_for()) if waits.any_waits(cache) else []

    def ahead_of(self, job: Job, lenders: list[Scope]) -> int:
        """In the shortest of the lines that a job would join."""
        return min([self._waiting.ahead_of(job), *(len(self._lines.get(each, ())) for each in lenders)])

    def line_up(self, job: Job, lenders: list[Scope]) -> None:
        for lender in lenders:
            self._lines.setdefault(lender, OrderedDict())[job] = None

    def lend(self, running: Collection[Permit]) -> bool:
        """Pass on the slots whose borrowers are done. Whether any job has changed its lane."""
        if not self._lines:
            return False
        running = [permit for permit in running if not permit.lapsed]
        for permit in running:
            if permit.job.lender and not permit.job.lender.holds_slot:
                self._outlive_lender(permit)
        at_work, moved = {permit.job for permit in running}, False
        for lender, line in list(self._lines.items()):
            while line:
                job = next(iter(line))
                if job in self._waiting and job.lender in (None, lender):
                    # The lender may have stopped waiting for it.
                    entitled = lender if lender in self.lenders(job) else None
                    if job.lender is not entitled:
                        self._waiting.remove(job)
                        job.borrow(entitled)
                        self._waiting.add(job)
                        moved = True
                if job.lender is lender and (job in at_work or job in self._waiting):
                    lender.has_lent = True
                    break
                del line[job]
            else:
                del self._lines[lender]
        return moved

    def _outlive_lender(self, permit: Permit) -> None:
        """The call keeps the slot, even from the load that had lent it to its lender."""
        job, lender = permit.job, permit.job.lender
        while lender and not lender.holds_slot:
            lender = lender.lender
        job.lender = lender
        if lender:
            self.line_up(job, [lender])
            self._lines[lender].move_to_end(job, last=False)
        else:
            permit.slot = True


def prolong_lenders(lender: Scope | None, running: Collection[Permit]) -> None:
    """A caller that starts another load is not hanging, so it may hold its slot for another timeout."""
    timed = {
        each.scope: each for each in running if not each.job.needs_thread and each.overruns_at < math.inf
    }
    while lender:
        if permit := timed.get(lender):
            permit.begin(permit.timeout)
        lender = lender.lender
