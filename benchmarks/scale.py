"""What grows, and what must not, from 100,000 kept keys to 1,000,000."""

import statistics
from functools import partial
from typing import Any

from benchmarks import by_hand
from benchmarks.report import Row, alone, amount, at_most, require, versus
from benchmarks.shop import Cost, Shop, idle_cpu, warm_shop
from benchmarks.timing import interleaved
from tests.support import RedisServer
from warmer.store.connection import scripts

_SMALL, _LARGE = 100_000, 1_000_000
_BESIDE = f"{_SMALL:,} keys"
_FLAT = at_most(1.3)
_IDLE_SLACK = 0.5  # percent of a core; a ratio of two figures this near zero would be noise
_SLOWLOG = {"slowlog-log-slower-than": 1000, "slowlog-max-len": 100_000}


def scale() -> list[Row]:
    with warm_shop(_SMALL, _SLOWLOG) as small, warm_shop(_LARGE, _SLOWLOG) as large:
        costs: dict[Shop, list[Cost]] = {small: [], large: []}

        def refresh(shop: Shop) -> float:
            costs[shop].append(shop.refresh(_SMALL))
            return costs[shop][-1].elapsed

        elapsed = interleaved({shop: partial(refresh, shop) for shop in costs}, rounds=3)
        rows = [versus("Time a key", elapsed[large] * 1e6, _BESIDE, elapsed[small] * 1e6, "µs", _FLAT)]
        for work, part in (("Worker's CPU a key", "worker_cpu"), ("Redis's CPU a key", "redis_cpu")):
            few, many = (statistics.median(getattr(cost, part) for cost in each) for each in costs.values())
            rows.append(versus(work, many * 1e6, _BESIDE, few * 1e6, "µs"))
        return [
            *rows,
            versus(
                "Worker's peak memory", large.peak_memory / 1e6, _BESIDE, small.peak_memory / 1e6, "MB", _FLAT
            ),
            _idle_beat(small, large),
            _longest_script([small, large]),
            *(_extra_bytes(shop) for shop in costs),
        ]


def _idle_beat(small: Shop, large: Shop) -> Row:
    few, many = idle_cpu([small.beat, large.beat], 10.0)
    target = f"≤ {_IDLE_SLACK} points more"
    return Row(
        "Idle beat, share of a core",
        amount(many, "%"),
        _BESIDE,
        amount(few, "%"),
        "",
        target,
        many <= few + _IDLE_SLACK,
    )


def _longest_script(shops: list[Shop]) -> Row:
    """Since the servers started, so the first resolution of `keep` and the first loads count."""
    names = {scripts.script(path.stem).sha: path.name for path in scripts.FOLDER.glob("*.lua")}
    runs = [(_SLOWLOG["slowlog-log-slower-than"], "none logged")]
    for shop in shops:
        admin: Any = shop.server.client()
        require(admin.slowlog_len() < _SLOWLOG["slowlog-max-len"], "SLOWLOG overflowed")
        for entry in admin.slowlog_get(-1):
            verb, *words = entry["command"].split(maxsplit=2)
            if verb.startswith(b"EVAL"):
                runs.append((entry["duration"], names.get(words[0].decode(), "sent in full")))
    microseconds, name = max(runs)
    return alone(f"Longest script at either size (`{name}`)", microseconds / 1000, "ms", at_most(20))


def _extra_bytes(shop: Shop) -> Row:
    shop.server.admin.slowlog_reset()
    with RedisServer() as plain:
        empty = _memory(plain)
        by_hand.run_script(shop.database, plain.client(), shop.size, ttl=None)
        ours, theirs = ((_memory(server) - empty) / shop.size for server in (shop.server, plain))
    row = alone(f"Bytes a key beyond a plain SET, {shop.size:,} keys", ours - theirs, "B", at_most(300))
    return row._replace(beside="The plain SET itself", its_figure=amount(theirs, "B"))


def _memory(server: RedisServer) -> int:
    used: int = server.admin.info("memory")["used_memory"]
    return used
