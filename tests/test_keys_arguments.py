import dataclasses
import enum
import functools
import json
import os
import subprocess
import sys
from collections import ChainMap, Counter, OrderedDict, UserList, defaultdict, deque, namedtuple
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from ipaddress import ip_address, ip_network
from pathlib import Path, PurePosixPath
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pydantic
import pytest
import sqlmodel
from django.utils.datastructures import MultiValueDict
from django.utils.functional import lazystr
from django.utils.safestring import SafeString
from hypothesis import given
from hypothesis import strategies as st
from starlette.datastructures import QueryParams
from starlette.requests import Request
from werkzeug.datastructures import ImmutableMultiDict

from tests.support.fleet import ROOT
from warmer.errors import InvalidKey
from warmer.keys import MAX_KEY_BYTES, KeySchema, SignatureKeys

ANYTHING = SignatureKeys({"x": Any}, {})
T = TypeVar("T")


class Size(enum.StrEnum):
    SMALL = "s"


class Missing(enum.Enum):
    MISSING = 0


@dataclasses.dataclass
class Query:
    words: Any
    hint: int = dataclasses.field(default=0, compare=False)

    @functools.cached_property
    def parser(self):
        return object()


@dataclasses.dataclass(frozen=True, slots=True)
class Twin:
    words: Any
    hint: int = 0


class Filter(pydantic.BaseModel, extra="allow"):
    page: int = 1
    _user: int = 0


class Page(pydantic.BaseModel, Generic[T]):
    item: T


class Offer(msgspec.Struct, frozen=True):
    cents: int
    notes: Any = None

    def __post_init__(self):
        msgspec.structs.force_setattr(self, "cents", self.cents * 100)


class Point(NamedTuple):
    x: Any
    y: Any


class Ids(list):
    pass


class Hero(sqlmodel.SQLModel, table=True):
    __tablename__ = "hero_as_an_argument"
    id: int = sqlmodel.Field(primary_key=True)


class Elsewhere(Mapping):
    __getitem__, __iter__, __len__ = os.environ.__getitem__, os.environ.__iter__, os.environ.__len__


def made(value):
    class Repository:
        table = value

    return Repository


def enclosing(value):
    class Repository:
        @classmethod
        def table(cls):
            return value

    return Repository


def private(user):
    model = Filter()
    model._user = user
    return model


def text_of(value, schema=ANYTHING):
    return schema.text(schema.from_arguments((value,)))


DISTINCT = [
    *(Query("a"), Query("a", hint=1), Query(["a"]), Twin("a"), {"words": "a", "hint": 0}),
    *(Filter(), Filter(page=1), Filter(page=2), Filter(sort="new"), private(7), Page[int](item=1)),
    *(Offer(1), Offer(1, [Twin(1)]), Point(1, 2), Point(1, True), (1, 2), [1, 2], Ids([1, 2])),
    *({1, 2}, frozenset({1, 2}), {Twin(1), "a", "b"}, range(1, 3), deque([1, 2]), deque([1, 2], 5)),
    *(OrderedDict(a=1, b=2), OrderedDict(b=2, a=1), Counter(a=1, b=2), ChainMap({"a": 1}), UserList([1])),
    *(defaultdict(int, a=1), defaultdict(list, a=1), QueryParams("a=1&a=2"), QueryParams("a=2")),
    *(MultiValueDict({"a": [1, 2]}), MultiValueDict({"a": [2]}), ImmutableMultiDict([("a", 1), ("a", 2)])),
    *(timedelta(1), timedelta(seconds=1), time(1), time(1, fold=1), time(1, tzinfo=UTC), 1j, Fraction(1, 3)),
    *(time(1, tzinfo=ZoneInfo("Asia/Tokyo")), ZoneInfo("Asia/Tokyo"), UTC, "a/b", Path("a/b")),
    *(PurePosixPath("a/b"), ip_address("::1"), ip_network("10.0.0.0/8"), pydantic.HttpUrl("http://a.test")),
    *(np.datetime64("2027-01-01"), np.datetime64("2027-01-01T00"), Query, Twin, Size, int, made(1), made(2)),
]


def test_arguments_that_a_function_could_tell_apart_have_their_own_keys():
    assert len({text_of(value) for value in DISTINCT}) == len(DISTINCT)


@pytest.mark.parametrize("value", DISTINCT, ids=lambda value: type(value).__name__)
def test_an_argument_is_rebuilt_from_its_text(value):
    key, spelling = ANYTHING.as_passed((value,))
    parsed = ANYTHING.parse(ANYTHING.text(key))
    assert (spelling, ANYTHING.loadable(parsed)) == ("", True)
    assert type(parsed) is type(key) is type(value)
    assert parsed == key == value
    assert ANYTHING.render("tag:{x}", parsed) == ANYTHING.render("tag:{x}", key)


def test_another_process_writes_and_reads_the_same_texts():
    script = f"""
import json, sys
from {__name__} import ANYTHING, DISTINCT, text_of
loadable = [ANYTHING.loadable(ANYTHING.parse(text)) for text in json.load(sys.stdin)]
print(json.dumps([all(loadable), list(map(text_of, DISTINCT))]))
"""
    texts = list(map(text_of, DISTINCT))
    env = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": str(ROOT)}
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=json.dumps(texts), text=True, env=env
    )
    assert json.loads(output) == [True, texts]


def test_a_record_in_a_key_is_a_private_copy():
    query, offer = Query(["a"]), Offer(1, ["a"])
    key = ANYTHING.from_arguments(((query, offer),))
    query.words.clear()
    offer.notes.clear()
    assert key == (Query(["a"]), Offer(1, ["a"]))


def test_using_a_cached_property_does_not_change_a_key():
    query = Query("a")
    assert query.parser and text_of(query) == text_of(Query("a"))


@pytest.mark.parametrize(
    "factory",
    [made, enclosing, lambda _: made(object()), lambda _: made("same"), lambda _: namedtuple("Row", "a")],
)
def test_classes_from_one_factory_never_share_a_key(factory):
    classes = [factory("a"), factory("b")]
    assert [ANYTHING.parse(text_of(cls)) for cls in classes] == classes


@pytest.mark.parametrize(
    "value", [Hero(id=1), Request({"type": "http"}), Elsewhere(), Query(object()), defaultdict(lambda: 0)]
)
def test_what_its_content_does_not_determine_is_refused(value):
    for make_key in (ANYTHING.from_arguments, ANYTHING.as_passed):
        with pytest.raises(InvalidKey, match="pass its id, or use key_by= or ignore="):
            make_key((value,))


@pytest.mark.parametrize(
    ("annotation", "value", "key", "spelling"),
    [
        (int, 42, 42, ""),
        (int, None, None, ""),
        (int, "42", 42, "x:str"),
        (int, "0042", 42, "x:str(width 4)"),
        (int, np.int64(42), 42, "x:numpy.int64"),
        (Any, np.bool_(True), True, "x:numpy.bool"),
        (float, 2, 2.0, "x:int"),
        (str, SafeString("a"), "a", "x:django.utils.safestring.SafeString"),
        (str, Size.SMALL, "s", f"x:{__name__}.Size"),
        (Size, "s", Size.SMALL, "x:str"),
        (Size, "SMALL", Size.SMALL, "x:str(name)"),
        (UUID, UUID(int=10).hex, UUID(int=10), "x:str(hex)"),
        (tuple[int, ...], [1, 2], (1, 2), "x:list"),
        (list[int], list(map(str, range(99))), list(range(99)), "x:list[str]"),
        (tuple[int, float], (1, 2), (1, 2.0), "x:tuple[,int]"),
        (frozenset[int], {"10", "9"}, frozenset({9, 10}), "x:set[str]"),
        (int, True, True, ""),
        (int, "abc", "abc", ""),
        (date, datetime(2027, 1, 1), datetime(2027, 1, 1), ""),
        (UUID, Missing.MISSING, Missing.MISSING, ""),
        (tuple[int, int], (1, 2, 3), (1, 2, 3), ""),
        (frozenset[Any], [[1]], [[1]], ""),
    ],
)
def test_a_call_has_its_key_and_its_spelling(annotation, value, key, spelling):
    schema = SignatureKeys({"x": annotation}, {})
    found, spelled = schema.as_passed((value,))
    assert (found, type(found), spelled) == (key, type(key), spelling)
    assert schema.parse(schema.text(found)) == key


def test_a_lazy_string_is_keyed_by_what_it_says():
    schema = SignatureKeys({"x": str}, {})
    (key, spelling), (safe_key, safe) = (schema.as_passed((lazystr(s),)) for s in ("a", SafeString("a")))
    assert (key, safe_key, type(key)) == ("a", "a", str)
    assert "" != spelling != safe


ALIKE = [
    *(1, True, 1.0, "1", "01", "+1", "+01", "true", "True", "TRUE", "tRue", "=1", "=true", None, "null"),
    *(Decimal(1), Decimal("1.0"), Decimal("1.00"), np.int64(1), np.float64(1), 2**53, 2**53 + 1),
    *(SafeString("1"), "s", "SMALL", Size.SMALL, "2027-01-01", "20270101", date(2027, 1, 1), b"1"),
    *(bytearray(b"1"), UUID(int=10), str(UUID(int=10)), str(UUID(int=10)).upper(), UUID(int=10).urn),
]
ALIKE += [kind(items) for kind in (list, tuple) for items in ([1, 2], [2, 1], ["1", 2], [1, "2"], [1, 2, 1])]
ALIKE += [{1, 2}, {"1", 2}, {1, "1", 2}, {1, "2", 2}, Query("a"), Query(SafeString("a"))]
ALIKE += [{"a": SafeString("x"), "b": "x"}, {"b": SafeString("x"), "a": "x"}, {"a": "x", "b": "x"}]
ALIKE += [["1"] + [1] * 20, [1] * 20 + ["1"]]


@pytest.mark.parametrize(
    "annotation", [Any, int, str, bool, float, date, UUID, Size, list[int], tuple[int, float], frozenset[int]]
)
def test_a_key_and_a_spelling_determine_the_argument(annotation):
    schema = SignatureKeys({"x": annotation}, {})
    calls = [schema.as_passed((value,)) for value in ALIKE]
    assert len({(schema.text(key), spelling) for key, spelling in calls}) == len(ALIKE)


words = st.text("%@#:=é", max_size=4)
long_words = st.builds(str.__mul__, words, st.sampled_from([1, 300, 1300, 5000]))
nested = st.recursive(
    words | st.integers() | st.timedeltas() | st.times() | st.sets(words),
    lambda inner: st.builds(Query, inner) | st.builds(Point, inner, inner) | st.lists(inner).map(deque),
    max_leaves=4,
)


@given(long_words, long_words, nested)
def test_every_text_is_short_and_parses_to_a_key_that_writes_it_again(first, second, third):
    schema = SignatureKeys({"a": str, "b": int, "c": Any}, {})
    key, _ = schema.as_passed((first, second, third))
    text = schema.text(key)
    parsed = schema.parse(text)
    assert len(text.encode()) <= MAX_KEY_BYTES and "%@" not in text
    assert schema.text(parsed) == text
    assert schema.loadable(parsed) == (parsed == key) == ("%#" not in text)


def test_only_the_longest_fields_become_digests():
    schema = SignatureKeys({"shop": str, "ids": list[int]}, {})
    key = schema.from_arguments(("eu", list(range(10_000, 11_000))))
    text = schema.text(key)
    assert text.startswith("eu:%#") and text != schema.text(("eu", list(range(10_001, 11_001))))
    for each in (key, schema.parse(text)):
        assert schema.render("shop:{shop}", each) == "shop:eu"
        with pytest.raises(InvalidKey, match="names 'ids', which is too long"):
            schema.render("ids:{ids}", each)


def test_a_text_that_looks_like_a_digest_is_not_one():
    schema = SignatureKeys({"x": str}, {})
    digest = text_of("a" * 5000, schema)
    assert schema.parse(text_of(digest, schema)) == digest


def test_the_keys_of_a_schedule_stay_short_and_loadable():
    schema = KeySchema({"x": "str"})
    assert schema.loadable("a")
    with pytest.raises(InvalidKey, match="4096"):
        schema.normalize("a" * 5000)


@pytest.mark.parametrize("annotation", [Any, str, list[int]])
def test_an_argument_is_limited_to_a_megabyte(annotation):
    schema = SignatureKeys({"x": annotation}, {})
    assert schema.as_passed(("a" * 2**20,)) == ("a" * 2**20, "")
    for value in ("a" * (2**20 + 1), [1] * 10**6):
        with pytest.raises(InvalidKey, match="1 MB"):
            schema.as_passed((value,))


@pytest.mark.parametrize(
    "text",
    [
        '["enum","this.Zen","A"]',
        f'["enum","{__name__}.Size","ADDED_LATER"]',
        '["list",["class","this.Zen"]]',
        '["object","this.Zen",null,["dict"]]',
        '["object","subprocess.Popen",null,["dict"]]',
        f'["object","{__name__}.Query",null,["dict",["renamed",1]]]',
        f'["object","{__name__}.Point",["list",1],["dict"]]',
    ],
)
def test_what_only_another_process_can_make_is_a_placeholder(text):
    key = ANYTHING.parse(text)
    assert (ANYTHING.text(key), ANYTHING.loadable(key), "this" in sys.modules) == (text, False, False)
    with pytest.raises(InvalidKey, match="not loaded"):
        ANYTHING.render("{x}", key)


def test_the_texts_and_shapes_of_format_1_are_pinned():
    hints = {"a": timedelta, "b": Query, "c": set[int], "d": Mapping[str, int], "e": str}
    schema = SignatureKeys(hints, {})
    values = (SafeString("a"), [np.float64(1)], (date(2027, 1, 1), b"a"), {"b": 1, "a": None}, None)
    assert schema.shape == "(a:other,b:other,c:other,d:mapping,e:str)"
    assert schema.text(schema.from_arguments(values)) == (
        '"a":["list",1.0]:["tuple",["date","2027-01-01"],["bytes","61"]]:["dict",["a",null],["b",1]]:=null'
    )
