"""A fault of one connection is not an outage, and must not bring invalidated copies back."""

import pytest

import warmer
from tests.support import Proxy, wait_until

KEYS = range(300)


@pytest.fixture
def cut_off(redis_server):
    """A cached function whose reader held "old" for every key, and has missed their invalidation."""
    value = ["old"]

    def cached(reader):
        return reader.cached(ttl="1h", name="f")(lambda key: value[0])

    with (
        Proxy(redis_server) as proxy,
        warmer.Reader(redis=redis_server.url) as writer,
        warmer.Reader(redis=proxy.url, redis_timeout="500ms") as reader,
    ):
        read = cached(reader)
        assert {read(key) for key in KEYS} == {"old"}
        with proxy.black_hole(Proxy.subscribers):
            value[0] = "new"
            assert cached(writer).clear()
            wait_until(lambda: read(0) == "new", what="the subscription to be given up")
            yield read, reader._runtime().store.link.topology.primaries[0]


def test_with_a_silent_subscription_every_copy_is_checked_against_redis(cut_off):
    read, _ = cut_off
    assert {read(key) for key in KEYS} == {"new"}


@pytest.mark.parametrize("confirmed", [False, True])
def test_a_false_alarm_does_not_bring_back_a_copy_that_nobody_vouches_for(cut_off, confirmed):
    read, node = cut_off
    for key in KEYS[:30]:
        node.failed(TimeoutError(), confirmed)
        assert read(key) == "new"
