"""What it costs to read a value that was built on twenty others."""

from functools import partial
from typing import Any

import warmer
from benchmarks import data
from benchmarks.network import FAR, network, timed
from benchmarks.report import Row, at_most, require, versus
from benchmarks.timing import Contender, interleaved, served_from_tier, time_reads
from tests.support import RedisServer

_INPUTS = range(20)


class _Pages:
    """Two cached functions that give the same values. Only `built` reads other caches for them."""

    def __init__(self, reader: warmer.Reader, **options: Any) -> None:
        self._reader = reader

        @reader.cached(ttl=data.TTL, name="part", **options)
        def part(id: int) -> int:
            return id

        @reader.cached(ttl=data.TTL, name="plain", **options)
        def plain(id: int) -> data.Value:
            return data.flat(id)

        @reader.cached(ttl=data.TTL, name="built", **options)
        def built(id: int) -> data.Value:
            for each in _INPUTS:
                part(each)
            return data.flat(id)

        self.part, self.plain, self.built = part, plain, built

    def contender(self, function: Any, tier: Any) -> Contender:
        return Contender(
            function.name, tier, function, data.row, served=lambda: self._reader.stats()[function.name][tier]
        )

    def check_dependencies(self, key: int) -> None:
        for each in _INPUTS:
            self.part.invalidate(each)
            require(self.built.lookup(key).source == "origin", f"the value does not depend on input {each}")


def dependencies(rounds: int = 21, turn: float = 0.15) -> list[Row]:
    work, key = f"{len(_INPUTS)} dependencies", data.HOT_KEYS[0]
    with RedisServer() as server:
        with warmer.Reader(redis=server.url) as reader:
            pages = _Pages(reader)
            contenders = [pages.contender(each, "local") for each in (pages.built, pages.plain)]
            built, plain = time_reads(server.admin, contenders, turn=turn).values()
            pages.check_dependencies(key)
        local = versus(f"Local hit, {work}", built * 1e6, "No dependencies", plain * 1e6, "µs", at_most(1.1))

        def redis_hit(contender: Contender) -> float:
            with served_from_tier(server.admin, contender, [key]):
                return timed(contender.read, key)

        with (
            network(server, FAR) as way,
            warmer.Reader(redis=way.url) as far,
            warmer.Reader(redis=server.url) as near,
        ):
            both = [_Pages(reader, local=False) for reader in (far, near)]
            contenders = [pages.contender(pages.built, "redis") for pages in both]
            for contender in contenders * 3:
                require(contender.read(key) == data.row(key), "warmer gave a wrong value")
            times = interleaved({each: partial(redis_hit, each) for each in contenders}, rounds)
    return [local, way.row(), way.waits(f"Redis hit {way.name}, {work}", *times.values(), most=2)]
