import contextlib
import threading

import pytest

from tests.reader.rig import Rig
from tests.support import wait_until
from warmer.loading import Runtime


class Asking(Rig):
    def ask(self, question, *arguments, cache="item"):
        """One of `warmer.monitor.answers`, once the readers have sent all that they have."""
        for reader in self.readers:
            reader.close()
        wait_until(lambda: not any(each.name == "warmer-close" for each in threading.enumerate()))
        with contextlib.closing(Runtime.connect(self.readers[0].schedule, "tool")) as runtime:
            runtime.fleet.beat()
            return question(runtime, cache, *arguments)

    def open(self, settings):
        self.readers = [*getattr(self, "readers", []), super().open(settings)]
        return self.readers[-1]


@pytest.fixture
def rig(redis_server):
    with Asking(redis_server) as rig:
        yield rig
