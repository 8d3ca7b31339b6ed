"""The guard on the scripts fails a test in which a request has more than 3,999 arguments."""

import time

import pytest

from warmer.store.index_state import KeySource


def test_a_failing_batch_with_a_dependent_is_released(rig, origin):
    rig.define(item=origin.cache())
    reader, broken = rig.reader(), []

    @reader.cached(ttl="1h", name="many", batch=500, local=False)
    def many(ids: list[int]):
        if broken:
            raise ConnectionError
        return dict.fromkeys(ids, 1)

    reader.cached(ttl="1h", name="page")(lambda: many([1]) and 1)()
    broken.append(True)
    with pytest.raises(ConnectionError):
        many.refresh(list(range(500)))
    assert rig.redis.admin.hkeys("warmer:{0}:many:leases") == ["\0"]


def test_two_versions_are_polled_with_hundreds_of_open_cutovers(rig, origin):
    rig.define(item=origin.cache())
    new, now = rig.version(item=origin.cache(ttl="2h")), time.time()
    indexes = [each.bound("item").index for each in (rig, new)]
    for row in range(340):
        start = now + 600 + row
        source = KeySource(f"sale@{row}", start + 4000, (start, start + 3600), 3600)
        for index in indexes:
            if not row % 20:
                index.poll()
            index.keep([str(row)], now, True, source, 1)
    assert len(indexes[1].poll()[0].sources) == 340
