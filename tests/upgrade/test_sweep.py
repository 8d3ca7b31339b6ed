"""0.1.0 does not say which caches it names, so its use of them has to show."""

import contextlib
import time

import pytest

from warmer.config import build_schedule
from warmer.store import sweeper
from warmer.store.store import Store

LONG_AGO = time.time() - 8 * 86400


@pytest.mark.parametrize("use", ["cache('product').get(1)", "cache('product').set(2, {})", "None"])
def test_a_cache_that_only_the_old_release_uses_is_swept_only_once_that_stops(
    deployment, old, monkeypatch, use
):
    monkeypatch.setattr(sweeper, "FIRST_LOOK", 0.0)
    app, client = deployment.app(old), deployment.redis.admin
    app("[cache('product').get(1), reader.close()][1]")
    [value] = client.keys("*:product:v:1")
    namespace = value.partition(":{")[0]
    store = Store(build_schedule({"redis": deployment.redis.url, "namespace": namespace}), "beat")
    with contextlib.closing(store.link):
        sweeper.Sweeper(store).step()
        assert client.zadd(f"{namespace}:{{0}}:@fleet:caches", {"product": LONG_AGO}, xx=True, ch=True)
        client.hset(value.replace("v:1", "meta"), "out_of_turn", LONG_AGO)
        app(f"[{use}, reader.close()][1]")
        sweeper.Sweeper(store).step()
    assert client.exists(value) == (use != "None")
