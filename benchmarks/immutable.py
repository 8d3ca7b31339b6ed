"""Local hits of a 100 KB value that cannot change, beside the same value in types that can."""

import dataclasses
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

import attrs
import msgspec
import pydantic

import warmer
from benchmarks import data
from benchmarks.report import Row, below, speedup
from benchmarks.timing import Contender, time_reads
from tests.support import RedisServer

_KEYS = data.HOT_KEYS[:10]
_ROW = [(name, type(value)) for name, value in data.row(0).items()]

Fields = list[tuple[str, Any]]


def _model(name: str, fields: Fields) -> Any:
    return pydantic.create_model(name, __config__={"frozen": True}, **dict(fields))


def _attrs(name: str, fields: Fields) -> Any:
    return attrs.frozen(type(name, (), {"__annotations__": dict(fields)}))


def _product(record: Any, items: Any = lambda item: tuple[item, ...]) -> Any:
    """The type of `data.nested_100kb`, made of these records and collections."""
    variant = record("Variant", [*_ROW, ("tags", items(str))])
    return record("Product", [*_ROW, ("variants", items(variant))])


MUTABLE = _product(dataclasses.make_dataclass, lambda item: list[item])
DATACLASSES = _product(lambda *how: dataclasses.make_dataclass(*how, frozen=True))
_FROZEN = {
    "frozen dataclasses": DATACLASSES,
    "frozen Structs": _product(lambda *how: msgspec.defstruct(*how, frozen=True)),
    "frozen pydantic models": _product(_model),
    "frozen attrs classes": _product(_attrs),
    "named tuples": _product(NamedTuple),
}


def _converted(kind: Any, product: data.Value) -> Any:
    """By the classes' own constructors, so that it owes nothing to warmer."""
    variants = get_type_hints(kind)["variants"]
    items, variant = get_origin(variants), get_args(variants)[0]
    parts = [variant(**each | {"tags": items(each["tags"])}) for each in product["variants"]]
    return kind(**product | {"variants": items(parts)})


def immutable(turn: float = 0.05) -> list[Row]:
    caches = {
        name.lower(): data.cache_settings(data.nested_100kb, type=f"{__name__}:{name}")
        for name in ("MUTABLE", "DATACLASSES")
    }
    with RedisServer() as server, warmer.Reader(redis=server.url, caches=caches) as reader:

        def contender(name: str, read: Any, kind: Any) -> Contender:
            def expected(key: int) -> Any:
                return _converted(kind, data.nested_100kb(key))

            return Contender(name, "local", read, expected, served=lambda: reader.stats()[name]["local"])

        def function(name: str, kind: Any) -> Contender:
            return contender(name, reader.cached(ttl=data.TTL, name=name, type=kind)(data.nested_100kb), kind)

        mutable_get = contender("mutable", reader.cache("mutable").get, MUTABLE)
        frozen_get = contender("dataclasses", reader.cache("dataclasses").get, DATACLASSES)
        mutable_call = function("call", MUTABLE)
        matches = [("`get`, frozen dataclasses", frozen_get, mutable_get)] + [
            (f"Decorator, {label}", function(f"call{number}", kind), mutable_call)
            for number, (label, kind) in enumerate(_FROZEN.items())
        ]
        contenders = [mutable_get, mutable_call, *(frozen for _, frozen, _ in matches)]
        times = time_reads(server.admin, contenders, _KEYS, turn=turn)
    return [
        speedup(work, times[frozen], "Mutable dataclasses and lists", times[mutable]).aiming(
            times[frozen] * 1e6, "µs", below(1)
        )
        for work, frozen, mutable in matches
    ]
