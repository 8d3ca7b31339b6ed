import threading

from tests.reader.rig import Rig, events
from tests.support import RedisServer
from warmer.store.invalidations import Sort


class HeldUntilAwaited:
    """The lock of a replay in another thread, which ends only once somebody waits for it."""

    def __init__(self):
        self.lock = threading.Lock()

    def acquire(self, blocking=True, timeout=-1):
        return blocking and timeout != 0 and self.lock.acquire(timeout=timeout)

    def release(self):
        self.lock.release()


def test_closing_during_a_replay_still_sends_what_is_queued(caplog):
    with RedisServer() as server, Rig(server, "sync") as rig:
        reader = rig.reader()
        assert reader.cache("item").get(1) == "v1"
        invalidations = reader._runtime().store.invalidations
        invalidations._replaying = HeldUntilAwaited()
        rig.origin.rows[1] = "v2"
        invalidations.queue(Sort("keys", "item"), ["1"])
        reader.close()
        assert rig.cache().get(1) == "v2"
    assert events(caplog) == []
