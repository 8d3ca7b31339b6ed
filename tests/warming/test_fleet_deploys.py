"""Real beats and workers of two versions of a schedule, on one broker."""

import contextlib
import time

import pytest

from tests.warming.test_fleet import Site

KEYS = list(range(30))


@pytest.mark.parametrize("beat", ["old", "new"])
def test_one_beat_is_enough_for_the_workers_of_both_versions(redis_server, tmp_path, beat):
    usual = {"keep": KEYS, "ttl": "4s", "refresh_ahead": "2s"}
    caches = {
        "old": {"query": usual, "ttl": usual | {"ttl": "1000d"}, "removed": usual},
        "new": {"query": usual | {"http": "/changed/{id}"}, "ttl": usual, "added": usual},
    }
    with contextlib.ExitStack() as stack:
        kept = []
        for version, settings in caches.items():
            (folder := tmp_path / version).mkdir()
            site = Site(redis_server, stack, folder)
            site.write(**settings)
            stack.enter_context(site.fleet(beats=int(version == beat)))
            kept += [(version, site, name) for name in settings]
        for _, site, name in kept:
            site.wait_warm(name, KEYS)
        until = time.time() + 6
        while time.time() < until:
            assert [(v, name) for v, site, name in kept if len(site.stored(name, KEYS)) < len(KEYS)] == []
            time.sleep(0.1)
