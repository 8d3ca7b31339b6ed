"""The jobs that wait for an origin: a lane for each priority and cache, so that none waits behind another."""

import itertools
import time
from collections import OrderedDict
from collections.abc import Collection, Iterator

from warmer.loading.jobs import Job, Place
from warmer.policy.budget import Lane


class Lanes:
    """Takes no lock of its own."""

    def __init__(self) -> None:
        self._jobs: dict[Place, OrderedDict[Job, None]] = {}  # the lane that was served last comes last
        self._served_at: dict[Place, float] = {}

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __contains__(self, job: Job) -> bool:
        return job in self._jobs.get(job.place, ())

    def __iter__(self) -> Iterator[Job]:
        return (job for jobs in self._jobs.values() for job in jobs)

    def __len__(self) -> int:
        return sum(map(len, list(self._jobs.values())))

    def ahead_of(self, job: Job) -> int:
        return len(self._jobs.get(job.place, ()))

    def first(self, place: Place, count: int) -> list[Job]:
        return list(itertools.islice(self._jobs.get(place, ()), count))

    def only(self, place: Place) -> bool:
        """Whether this is the one lane in which jobs wait."""
        return len(self._jobs) == 1 and place in self._jobs

    def add(self, job: Job) -> None:
        place = job.place
        self._jobs.setdefault(place, OrderedDict())[job] = None
        self._served_at.setdefault(place, time.monotonic())

    def remove(self, job: Job) -> bool:
        """Whether it was waiting."""
        jobs = self._jobs.get(place := job.place)
        if not jobs or jobs.pop(job, False) is not None:
            return False
        if not jobs:
            del self._jobs[place], self._served_at[place]
        return True

    def serve(self, place: Place) -> Job | None:
        if jobs := self._jobs.pop(place, None):
            self._jobs[place], self._served_at[place] = jobs, time.monotonic()
            self.remove(job := next(iter(jobs)))
            return job
        return None

    def wanted(self, most: int, limited: Collection[str], now: float) -> list[Lane]:
        """`limited` are the caches that must leave slots to others."""
        return [
            Lane(
                priority,
                cache,
                min(len(jobs), most),
                max(0.0, now - self._served_at[priority, cache]),
                cache in limited,
            )
            for (priority, cache), jobs in self._jobs.items()
        ]
