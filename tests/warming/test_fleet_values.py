"""What a real worker stores: faithful values, and nothing from before an invalidation."""

import datetime as dt
import decimal
import uuid

import warmer
from tests.support import Fleet, wait_until

SCHEDULE = """
redis: {redis}
origins:
  files: {{timeout: 60s}}
caches:
  gated: {{origin: files, python: "loaders:gated", ttl: 1000d, keep: always}}
  rich: {{origin: files, python: "loaders:rich", ttl: 1000d, keep: always}}
"""

RICH = {
    "price": decimal.Decimal("1.10"),
    "id": uuid.UUID(int=7),
    "at": dt.datetime(2030, 1, 2, 3, 4),
    "pair": (1, "a"),
    "tags": {"x"},
    1: [b"raw", None, dt.timedelta(days=1)],
}

LOADERS = f"""
import datetime, time
from decimal import Decimal
from pathlib import Path
from uuid import UUID

def gated():
    row = Path("row").read_text()
    Path("read-" + row).touch()
    deadline = time.monotonic() + 50
    while not Path("release-" + row).exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return row

def rich():
    return {RICH!r}
"""


def test_a_workers_values_keep_their_types_and_its_outdated_load_is_never_stored(redis_server, tmp_path):
    path = tmp_path / "schedule.yaml"
    path.write_text(SCHEDULE.format(redis=redis_server.url))
    (tmp_path / "loaders.py").write_text(LOADERS)
    (tmp_path / "row").write_text("v1")

    def stored(cache):
        return redis_server.admin.exists(f"warmer:{{0}}:{cache}:v:-")

    with Fleet(path), warmer.Reader(path) as reader:
        wait_until(lambda: stored("rich"))
        for source in ("redis", "local"):
            result = reader.cache("rich").lookup()
            assert (result.source, repr(result.value)) == (source, repr(RICH))
            result.value[1].clear()

        wait_until((tmp_path / "read-v1").exists)
        (tmp_path / "row").write_text("v2")
        assert reader.cache("gated").invalidate()
        (tmp_path / "release-v1").touch()

        def first_load_is_over():
            return redis_server.admin.hget("warmer:{0}:@fleet:counters", "gated|calls")

        wait_until(first_load_is_over)
        assert not stored("gated")
        (tmp_path / "release-v2").touch()
        wait_until(lambda: stored("gated"))
        result = reader.cache("gated").lookup()
        assert (result.value, result.source) == ("v2", "redis")
