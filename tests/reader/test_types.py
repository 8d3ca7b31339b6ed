from __future__ import annotations

import dataclasses
import itertools
import json
import sqlite3
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

import msgspec
import pydantic
import pytest

import warmer
from tests.support import RedisServer, wait_until

if TYPE_CHECKING:
    from collections.abc import Mapping

_namespaces = itertools.count()


@dataclasses.dataclass
class Plain:
    id: int
    price: Decimal
    added: datetime


class Model(pydantic.BaseModel):
    id: int
    price: Decimal
    added: datetime


class Struct(msgspec.Struct):
    id: int
    price: Decimal
    added: datetime


FIELDS = {"id": 1, "price": Decimal("2.5"), "added": datetime(2027, 1, 2, 3, 4)}
each_class = pytest.mark.parametrize("cls", [Plain, Model, Struct])


def load_plain(id) -> Plain:
    return Plain(**FIELDS)


@pytest.fixture(scope="module")
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def connect(server, tmp_path):
    """Makes readers of one namespace, each from a YAML file with these caches."""
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.execute("CREATE TABLE items AS SELECT 1 id, 2.5 price, '2027-01-02 03:04' added, 'x' extra")
    top = {"redis": server.url, "namespace": f"types-{next(_namespaces)}"}
    top["origins"] = {"db": {"url": f"sqlite:///{tmp_path}/shop.db"}}
    readers = []

    def connect(**caches):
        (tmp_path / "schedule.yaml").write_text(json.dumps(top | {"caches": caches}))
        readers.append(warmer.Reader(tmp_path / "schedule.yaml"))
        return readers[-1]

    yield connect
    for reader in readers:
        reader.close()


ROW = {"origin": "db", "key": {"id": "int"}, "sql": "SELECT * FROM items WHERE id IN :keys", "ttl": "1h"}


def from_every_tier(reader, lookup):
    results = [lookup(), lookup()]
    reader.close()
    results.append(lookup())
    assert [result.source for result in results] == ["origin", "local", "redis"]
    return [result.value for result in results]


@each_class
def test_type_in_the_schedule_turns_rows_into_instances(connect, cls):
    reader = connect(item=ROW | {"type": f"{__name__}:{cls.__name__}"})
    items = reader.cache("item")
    assert from_every_tier(reader, lambda: items.lookup(1)) == [cls(**FIELDS)] * 3
    assert items.get_many([1, 2]) == {1: cls(**FIELDS)}


@each_class
def test_a_typed_handle_shares_its_values_with_an_untyped_one(connect, cls):
    reader = connect(item=ROW)
    typed, untyped = reader.cache("item", type=cls), reader.cache("item")
    assert from_every_tier(reader, lambda: typed.lookup(1)) == [cls(**FIELDS)] * 3
    assert (untyped.lookup(1).source, untyped.get(1)["extra"]) == ("redis", "x")
    typed.set(1, cls(**FIELDS | {"price": Decimal(9)}))
    assert (typed.get(1).price, untyped.get(1)) == (9, FIELDS | {"price": 9})


def test_a_list_of_rows_takes_a_list_type(connect):
    assert connect(item=ROW | {"rows": "many"}).cache("item", type=list[Plain]).get(1) == [Plain(**FIELDS)]


def test_a_python_loader_may_return_what_its_annotation_names(connect):
    reader = connect(item={"key": {"id": "int"}, "python": f"{__name__}:load_plain", "ttl": "1h"})
    assert reader.cache("item").get(1) == FIELDS
    assert reader.cache("item", type=Plain).get(1) == Plain(**FIELDS)


def test_a_default_has_the_type_too(connect):
    default = {"id": 0, "price": "0", "added": "2000-01-01T00:00:00"}
    reader = connect(item=ROW | {"sql": "SELECT * FROM gone WHERE id IN :keys", "default": default})
    assert reader.cache("item", type=Plain).get(1) == Plain(0, Decimal(0), datetime(2000, 1, 1))


def test_a_type_that_the_rows_do_not_fit_fails_naming_the_field(connect):
    reader = connect(item=ROW)
    with pytest.raises(warmer.Unavailable, match="colour"):
        reader.cache("item", type=dataclasses.make_dataclass("Paint", [("colour", str)])).get(1)
    assert reader.cache("item").get(1)["id"] == 1


@each_class
def test_a_postponed_return_annotation_is_the_type(connect, cls):
    reader = connect()

    @reader.cached(ttl="1h")
    def items(day: date) -> dict[date, list[cls | None]]:
        return {day: [cls(**FIELDS), None]}

    expected = {date(2027, 1, 2): [cls(**FIELDS), None]}
    assert from_every_tier(reader, lambda: items.lookup(date(2027, 1, 2))) == [expected] * 3


def test_annotations_may_name_local_and_nested_classes(connect):
    reader = connect()

    @dataclasses.dataclass
    class Local:
        id: int

    class Shop:
        @dataclasses.dataclass
        class Nested:
            id: int

        def date(self):
            """Hides the class of this name from the class body."""

        @reader.cached(ttl="1h", ignore="self")
        def both(self, day: date) -> tuple[Local, Nested]:
            return Local(day.year), Shop.Nested(day.month)

    values = from_every_tier(reader, lambda: Shop().both.lookup(date(2027, 1, 2)))
    assert values == [(Local(2027), Shop.Nested(1))] * 3
    Shop().both.invalidate("2027-01-02")  # the same key only if `date` was taken for the class
    assert Shop().both.lookup(date(2027, 1, 2)).source == "origin"


def test_an_annotation_may_name_a_class_that_is_defined_later(connect, monkeypatch):
    @connect().cached(ttl="1h")
    def item() -> Later:  # noqa: F821
        return Plain(**FIELDS)

    monkeypatch.setitem(globals(), "Later", Plain)
    assert item() == Plain(**FIELDS)


def test_names_for_type_checkers_only_do_no_harm(connect):
    @connect().cached(ttl="1h")
    def echo(options: Mapping[str, int]) -> Mapping[str, int]:
        return options

    assert echo({"a": 1}) == {"a": 1}


def test_an_instance_without_a_declared_type_fails_loudly(connect):
    @connect().cached(ttl="1h")
    def item():
        return Plain(**FIELDS)

    with pytest.raises(warmer.InvalidValue, match="Plain"):
        item()


@pytest.mark.parametrize("after", [[("id", int), ("stock", int, 0)], [("id", str)], [("number", int)]])
def test_a_changed_shape_is_a_changed_definition(connect, after):
    loads = []

    def deploy(fields):
        shape = dataclasses.make_dataclass("Item", fields)

        @connect().cached(ttl="1h", name="item")
        def item() -> shape:
            loads.append(shape)
            return shape(fields[0][1](len(loads)))

        return item

    old, twin, new = deploy([("id", int)]), deploy([("id", int)]), deploy(after)
    assert [old.lookup().source, twin.lookup().source, new.lookup().source] == ["origin", "redis", "origin"]
    for _ in range(3):
        assert [int(dataclasses.astuple(each())[0]) for each in (old, twin, new)] == [1, 1, 2]
    old.invalidate()
    wait_until(lambda: int(dataclasses.astuple(new())[0]) == 3)


def test_validate_rejects_a_bad_result_and_keeps_the_old_one(connect):
    reader, results = connect(), [[], [Plain(**FIELDS)]]

    @reader.cached(ttl="1h", validate=len)
    def items() -> list[Plain]:
        return results.pop()

    items()
    reader.cache(items.name).invalidate(soft=True)
    result = items.lookup()
    assert (result.value, result.stale, results) == ([Plain(**FIELDS)], True, [])
