"""The runtimes of this process: one for each Redis and namespace, from its first read to its last reader."""

import atexit
import os
import threading
from collections.abc import Callable

from warmer import threads
from warmer.config import Schedule
from warmer.reader.runtime import ReaderRuntime


def connect(schedule: Schedule) -> ReaderRuntime:
    runtime = ReaderRuntime.connect(schedule, "reader")
    runtime.start()
    return runtime


class Runtimes:
    def __init__(self) -> None:
        self._make: Callable[[Schedule], ReaderRuntime] = connect
        self._lock = threads.ProcessLock()
        self._pid = os.getpid()
        self._running: dict[tuple[object, str], ReaderRuntime] = {}
        self._closing: list[threading.Thread] = []
        self._inherited: list[ReaderRuntime] = []

    def attach(self, user: object, schedule: Schedule) -> ReaderRuntime:
        """May block, the first time in a process."""
        identity = schedule.redis, schedule.namespace
        self.leave_parents()
        with self._lock():
            if (runtime := self._running.get(identity)) is None or not runtime.usable:
                if runtime:
                    self._close(runtime)
                runtime = self._running[identity] = self._make(schedule)
            runtime.users.add(user)
        runtime.store.invalidations.allow_for(schedule)
        return runtime

    def detach(self, user: object) -> None:
        self.leave_parents()
        with self._lock():
            used = {identity: each for identity, each in self._running.items() if user in each.users}
            for identity, runtime in used.items():
                runtime.users.discard(user)
                if not runtime.users:
                    del self._running[identity]
        for runtime in used.values():
            if runtime.users:
                runtime.release(user)
            else:
                self._close(runtime)

    def detach_later(self, user: object) -> None:
        """For the collector, which may call it on one of the runtime's own threads, with a lock held."""
        if any(user in runtime.users for runtime in list(self._running.values())):
            threads.without_switching(lambda: self._on_thread(lambda: self.detach(user)))

    def replace(self, make: Callable[[Schedule], ReaderRuntime]) -> Callable[[Schedule], ReaderRuntime]:
        """Close every runtime, and make later ones with `make`. Returns the maker that it replaces."""
        with self._lock():
            before, self._make = self._make, make
            running, self._running = self._running, {}
        for runtime in running.values():
            self._close(runtime)
        return before

    def finish_reloads(self) -> None:
        self.leave_parents()
        for runtime in list(self._running.values()):
            runtime.executor.finish_begun()
        for thread in self._closing:
            thread.join()

    def at_exit(self) -> None:
        """A reload that has begun is seen through, or its budget would be spent for nothing."""
        self.leave_parents()
        running, self._running = self._running, {}
        for runtime in running.values():
            runtime.close(finish_loads=True)
        for thread in self._closing:
            thread.join()

    def leave_parents(self) -> None:
        """After a fork. The parent's connections are left alone, even by the garbage collector."""
        with self._lock():
            if self._pid != os.getpid():
                self._inherited += self._running.values()
                self._pid, self._running, self._closing = os.getpid(), {}, []
                for runtime in self._inherited:
                    runtime.stop_reads()

    def _close(self, runtime: ReaderRuntime) -> None:
        runtime.stop_reads()
        runtime.executor.close()
        if runtime.executor.at_work():
            self._on_thread(lambda: runtime.close(finish_loads=True), otherwise=runtime.close)
        else:
            runtime.close(finish_loads=True)

    def _on_thread(self, work: Callable[[], None], otherwise: Callable[[], None] = lambda: None) -> None:
        try:
            thread = threads.start("close", work)
        except RuntimeError:  # at exit, where no thread can start
            otherwise()
        else:
            self._closing = [*(each for each in self._closing if each.is_alive()), thread]


runtimes = Runtimes()
atexit.register(runtimes.at_exit)
threads.before_executors_end(runtimes.finish_reloads)
threads.after_fork(runtimes.leave_parents)
