"""What cannot change is shared between local hits, and nothing else is."""

import contextlib
import dataclasses
import enum
import functools
import pickle
import random
from datetime import UTC, datetime
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import attrs
import msgspec
import pydantic
import pytest

import warmer
from tests.support import wait_until
from warmer.codec import make_codec
from warmer.errors import InvalidValue


class Size(enum.Enum):
    SMALL = 1


SCALARS = [
    7,
    1.5,
    "a",
    b"b",
    True,
    Decimal("1.10"),
    datetime(2026, 1, 2, tzinfo=UTC),
    UUID(int=3),
    Size.SMALL,
]


def body(hint, **members):
    return {"__annotations__": {"part": hint}, "__module__": __name__, **members}


def dataclass(hint, members, **options):
    return dataclasses.dataclass(**options)(type("Record", (), body(hint, **members)))


def struct(hint, members, **options):
    return type(msgspec.Struct)("Record", (msgspec.Struct,), body(hint, **members), **options)


def model(hint, members, **options):
    options["arbitrary_types_allowed"] = True
    return type(pydantic.BaseModel)("Record", (pydantic.BaseModel,), body(hint, **members), **options)


def attrs_class(hint, members, **options):
    return attrs.define(**options)(type("Record", (), body(hint, **members)))


def subclass(base, **options):
    return type(base)("Child", (base,), {"__module__": __name__}, **options)


def memo():
    return {"memo": functools.cached_property(lambda self: [])}


def plain():
    return {"twice": property(lambda self: 2), "method": lambda self: 1, "make": classmethod(lambda cls: 1)}


FROZEN = [
    lambda hint: dataclass(hint, plain(), frozen=True),
    lambda hint: dataclass(hint, plain(), frozen=True, slots=True),
    lambda hint: struct(hint, plain(), frozen=True),
    lambda hint: subclass(struct(hint, {}, frozen=True)),
    lambda hint: model(hint, plain(), frozen=True),
    lambda hint: subclass(model(hint, {}, frozen=True)),
    lambda hint: attrs_class(hint, plain(), frozen=True),
    lambda hint: attrs_class(hint, plain(), frozen=True, slots=False),
    lambda hint: NamedTuple("Record", [("part", hint)]),
]
CHANGEABLE = [
    lambda hint: dataclass(hint, {}),
    lambda hint: dataclass(hint, memo(), frozen=True),
    lambda hint: subclass(dataclass(hint, {}, frozen=True)),
    lambda hint: struct(hint, {}),
    lambda hint: struct(hint, memo(), frozen=True, dict=True),
    lambda hint: subclass(struct(hint, {}, frozen=True), frozen=False),
    lambda hint: model(hint, {}),
    lambda hint: model(hint, memo(), frozen=True),
    lambda hint: model(hint, {"_note": pydantic.PrivateAttr(0)}, frozen=True),
    lambda hint: model(hint, {}, frozen=True, extra="allow"),
    lambda hint: subclass(model(hint, {}, frozen=True), frozen=False),
    lambda hint: attrs_class(hint, {}),
    lambda hint: attrs_class(hint, memo(), frozen=True),
    lambda hint: attrs_class(hint, memo(), frozen=True, slots=False),
    lambda hint: subclass(NamedTuple("Record", [("part", hint)])),
]


def wrapped(make, hint, value):
    cls = make(hint)
    return cls, cls(part=value)


def grow(rng, depth, changeable):
    """A type and a value of it. With `changeable`, exactly one level of it can be changed."""
    if not depth:
        if changeable:
            return Any, rng.choice([[1], {"a": 1}, {1}, (1, [2])])
        scalar = rng.choice(SCALARS)
        return rng.choice([(type(scalar), scalar), (frozenset[type(scalar)], frozenset([scalar]))])
    here = changeable and rng.random() < 0.4
    hint, value = grow(rng, depth - 1, changeable and not here)
    if rng.random() < 0.75:
        return wrapped(rng.choice(CHANGEABLE if here else FROZEN), hint, value)
    if here:
        return rng.choice([(list[hint], [value]), (dict[str, hint], {"a": value})])
    return rng.choice([(tuple[hint, ...], (value,)), (tuple[int, hint], (1, value))])


def parts(value):
    """The value, and all that can be reached from it by ordinary means."""
    yield value
    if hasattr(value, "part"):
        inner = [value.part, getattr(value, "memo", None), getattr(value, "model_extra", None)]
    else:
        inner = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    for each in list(inner):
        yield from parts(each)


def picture(value):
    return [(repr(each), getattr(each, "other", None), getattr(each, "_note", None)) for each in parts(value)]


def meddle(value):
    for each in list(parts(value)):
        if type(each) in (list, dict, set):
            each.append(0) if type(each) is list else each.update({"meddled": 0})
        elif hasattr(each, "part"):
            for name in ("part", "other", *(["_note"] if hasattr(each, "_note") else [])):
                with contextlib.suppress(AttributeError, TypeError, ValueError):
                    setattr(each, name, "meddled")


def copier(hint, value):
    codec = make_codec(hint)
    return codec.copier(codec.encode(value))[0]


def check_private(hint, value):
    copy, before = copier(hint, value), picture(value)
    meddle(mine := copy())
    assert picture(mine) != before
    assert picture(copy()) == before


@pytest.mark.parametrize("seed", range(150))
def test_a_value_that_is_immutable_all_the_way_down_is_shared(seed):
    hint, value = grow(random.Random(seed), seed % 5, changeable=False)
    copy, before = copier(hint, value), picture(value)
    meddle(copy())
    assert copy() is copy() and copy() == value and picture(copy()) == before


@pytest.mark.parametrize("seed", range(300))
def test_one_changeable_part_at_any_depth_is_each_callers_own(seed):
    check_private(*grow(random.Random(seed), seed % 5, changeable=True))


@pytest.mark.parametrize("make", CHANGEABLE)
def test_a_record_that_can_be_changed_is_each_callers_own(make):
    check_private(*wrapped(make, int, 1))


@dataclasses.dataclass
class Line:
    quantity: int
    notes: list[dict[str, int]]


LINKS = {
    "an index of records": lambda cart: (
        {"first": cart.lines[0]},
        lambda cart: cart.link["first"] is cart.lines[0],
    ),
    "a list": lambda cart: (cart.lines, lambda cart: cart.link is cart.lines),
    "a row": lambda cart: (cart.lines[0].notes[0], lambda cart: cart.link is cart.lines[0].notes[0]),
    "rows": lambda cart: ([*cart.lines[0].notes], lambda cart: cart.link[0] is cart.lines[0].notes[0]),
    "itself": lambda cart: ([cart], lambda cart: cart.link[0] is cart),
}


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_parts_that_a_constructor_links_are_linked_in_each_copy(link):
    @dataclasses.dataclass
    class Cart:
        lines: list[Line]

        def __post_init__(self):
            self.link = link(self)[0]

    cart = Cart([Line(1, [{"gift": 1}])])
    copy, is_linked = copier(Cart, cart), link(cart)[1]
    copy().lines[0].notes[0].clear()
    assert is_linked(copy()) and copy() == cart


class User(pydantic.BaseModel, frozen=True):
    name: str
    email: str = ""


def test_no_caller_changes_which_fields_of_a_shared_model_count_as_set():
    user = User(name="a", email="b")
    copy = copier(User, user)
    fields = copy().model_fields_set
    fields -= {"email"}
    with pytest.raises(TypeError, match="model_copy"):
        copy().model_fields_set.discard("email")
    for own in (
        copy().model_copy(update={"name": "c"}),
        copy().model_copy(deep=True),
        pickle.loads(pickle.dumps(copy())),
    ):
        own.model_fields_set.discard("email")
        assert own.model_dump(exclude_unset=True) == {"name": own.name}
    draft = pydantic.create_model("Draft", name=str).model_construct(copy().model_fields_set)
    draft.name = "d"
    assert make_codec().decode(make_codec().encode(copy().model_fields_set)) == {"name", "email"}
    assert fields == {"name"} and copy() is copy() and copy() == user == copier(User, copy())()
    assert copy().model_dump(exclude_unset=True) == {"name": "a", "email": "b"}


class Link(pydantic.BaseModel, frozen=True):
    url: pydantic.HttpUrl
    host: IPv4Address
    path: Path


@attrs.frozen
class Price:
    _cents: int = attrs.field(converter=lambda euros: euros * 100)
    links: tuple[Link, ...] = ()
    label: str = attrs.field(init=False, default="net")


def price(euros: int) -> Price:
    return Price(euros, (Link(url="https://example.com/a", host="10.0.0.1", path="a/b"),))


def test_an_attrs_class_is_converted_once_whether_it_comes_from_an_instance_or_a_row():
    codec = make_codec(Price)
    assert codec.decode(codec.encode(price(2))) == price(2)
    assert codec.decode(make_codec().encode({"_cents": 2, "other": 1})) == Price(2)
    with pytest.raises(InvalidValue, match="declare it"):
        make_codec().encode(Price(2))


def test_local_hits_of_a_function_and_of_a_typed_cache_share_a_frozen_value(redis_server):
    cache = {"key": {"euros": "int"}, "python": f"{__name__}:price", "type": f"{__name__}:Price", "ttl": "1h"}
    with warmer.Reader(redis=redis_server.url, caches={"price": cache}) as reader:
        for read in (reader.cache("price").get, reader.cached(ttl="1h", name="function")(price)):
            assert read(2) == price(2)
            wait_until(lambda read=read: read(2) is read(2), what="a shared local hit")
