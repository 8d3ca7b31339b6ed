import dataclasses
import enum
import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import msgspec
import pytest

from warmer.codec import make_codec
from warmer.errors import InvalidValue

plain = make_codec()
T = TypeVar("T")


class Color(enum.Enum):
    RED = "red"
    UNKNOWN = None


@dataclass
class Product:
    id: int
    price: Decimal
    listed: bool
    added: datetime
    tags: list[str] = field(default_factory=list)
    color: Color | None = None


@dataclass(frozen=True, slots=True)
class Cat:
    name: str


@dataclass(frozen=True)
class Dog:
    name: str


@dataclass
class Tree:
    children: "list[Tree]"


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]


class CatPage(Page[Cat]):
    pass


@dataclass
class Basket:
    cents: int
    lines: list[str]
    size: int = field(init=False)

    def __post_init__(self):
        self.cents *= 100
        self.lines.append("shipping")
        self.size = len(self.lines)


class Offer(msgspec.Struct, rename="camel", tag=True):
    unit_price: Decimal
    notes: list[str] = []

    def __post_init__(self):
        self.unit_price *= 2


class Point(NamedTuple):
    x: float
    marks: list[int]


class Order(TypedDict):
    pet: Cat
    note: NotRequired[str]


PRODUCT = Product(1, Decimal("9.99"), True, datetime(2026, 1, 2, 3), ["new"], Color.RED)
ROW = {"id": 1, "price": 9.99, "listed": 1, "added": "2026-01-02 03:00:00", "extra": "secret"}


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Product, PRODUCT),
        (Product, None),
        (dict[Color, list[Product | None]], {Color.RED: [PRODUCT, None]}),
        (Color | None, Color.UNKNOWN),
        (list[Cat | Dog | int], [Dog("a"), Cat("a"), 1]),
        (list[Color | str], [Color.RED, "red"]),
        (tuple[frozenset[Cat], dict[Dog, date]], (frozenset([Cat("a")]), {Dog("b"): date.max})),
        (Sequence[Cat], (Cat("a"),)),
        (Literal[Color.RED], Color.RED),
        (Tree, Tree([Tree([])])),
        (Page[Page[Cat]], Page([Page([Cat("a")])])),
        (CatPage, CatPage([Cat("a")])),
        (Basket, Basket(2, [])),
        (Offer, Offer(Decimal(1), ["a"])),
        (Point, Point(1.0, [2])),
        (Order, {"pet": Cat("a")}),
    ],
)
def test_declared_types_come_back_from_redis_and_from_a_local_copy(annotation, value):
    before = repr(value)
    payload = make_codec(annotation).encode(value)
    codec = make_codec(annotation)
    assert repr(codec.decode(payload)) == repr(codec.copier(payload)[0]()) == repr(value) == before


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (PRODUCT, "tags"),
        (Page([1]), "items"),
        (Offer(Decimal(1), ["a"]), "notes"),
        (Point(1.0, [2]), "marks"),
    ],
)
def test_changing_a_copy_of_a_record_changes_no_other(value, name):
    codec = make_codec(type(value))
    copy, _ = codec.copier(codec.encode(value))
    getattr(copy(), name).clear()
    assert copy() == value and copy() is not copy()


@pytest.mark.parametrize("value", [Cat("a"), Dog("a")])
def test_a_frozen_record_of_immutables_is_shared(value):
    codec = make_codec(type(value))
    copy, _ = codec.copier(codec.encode(value))
    assert copy() is copy()


def test_a_sqlite_row_stored_without_a_type_is_read_as_the_type():
    codec = make_codec(Product)
    expected = repr(dataclasses.replace(PRODUCT, tags=[], color=None))
    assert repr(codec.decode(plain.encode(ROW))) == repr(codec.decode(codec.encode(ROW))) == expected


def test_a_row_passes_through_post_init_once():
    assert make_codec(Basket).decode(plain.encode({"cents": 2, "lines": []})) == Basket(2, [])
    assert make_codec(Offer).decode(plain.encode({"unitPrice": 1})) == Offer(Decimal(1))


def test_an_instance_is_read_as_a_dict_without_the_type():
    assert plain.decode(make_codec(Product).encode(PRODUCT)) == {**vars(PRODUCT), "color": "red"}


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (list[Product], [{**ROW, "price": "secret"}], r"value\[0\].price: this str does not fit Decimal"),
        (Product, {**ROW, "color": "secret"}, r"value.color: this str does not fit Color"),
        (Product, {**ROW, "id": Decimal("1.5")}, r"value.id"),
        (Product, {"id": 1}, r"value.price: Product needs this field"),
        (Page[Cat], CatPage([]), "CatPage"),
        (Cat | Dog, "secret", "declared options"),
        (Offer, {"type": "Other", "unitPrice": 1}, "does not fit Offer"),
    ],
)
def test_what_would_not_decode_is_refused_by_place_without_its_content(annotation, value, message):
    with pytest.raises(InvalidValue, match=message) as caught:
        make_codec(annotation).encode(value)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("annotation", [None, Any, dict[str, int], list[dict], int | None, Sequence[date]])
def test_an_annotation_of_plain_types_changes_nothing(annotation):
    codec = make_codec(annotation)
    assert codec.shape == ""
    assert codec.decode(codec.encode({"a": ("1",)})) == {"a": ("1",)}


@pytest.mark.parametrize("annotation", [complex, list[Callable[[], int]], Page[memoryview]])
def test_an_unsupported_annotation_is_refused_at_once_with_the_remedy(annotation):
    with pytest.raises(InvalidValue, match="codec"):
        make_codec(annotation)


def test_the_shape_changes_with_a_nested_field():
    def shape(*fields):
        return make_codec(list[Page[dataclasses.make_dataclass("Item", fields)]]).shape

    assert shape(("a", int)) == shape(("a", int)) == "list[Page{items:list[Item{a:int},...]},...]"
    assert len({shape(("a", int)), shape(("a", str)), shape(("b", int)), shape(("a", int | None))}) == 4


def test_dataclasses_do_not_load_pydantic():
    script = (
        "import sys, dataclasses as d, warmer.codec as c; c.make_codec(d.make_dataclass('A', [('x', int)]));"
        "sys.exit('pydantic' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0


class Json:
    version = 2

    def encode(self, value):
        return json.dumps(value).encode()

    def decode(self, payload):
        return json.loads(payload)


def test_a_custom_codec_gets_compression_private_copies_and_none():
    codec, value = make_codec(complex, Json()), ["a"] * 10_000
    payload = codec.encode(value)
    copy, size = codec.copier(payload)
    copy().clear()
    assert copy() == codec.decode(payload) == value
    assert len(payload) < 1000 < size
    assert codec.copier(codec.encode(None))[0]() is None
    assert codec.shape.endswith("Json version 2")


def test_the_failures_of_a_custom_codec_are_invalid_values():
    codec = make_codec(custom=Json())
    with pytest.raises(InvalidValue, match="failed on type set"):
        codec.encode({1})
    with pytest.raises(InvalidValue):
        codec.copier(plain.encode(b"{"))
    with pytest.raises(InvalidValue, match="needs encode"):
        make_codec(custom=json)
