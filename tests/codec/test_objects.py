import dataclasses
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType, SimpleNamespace
from typing import Any

import msgpack
import numpy as np
import pydantic
import pytest
from django.utils.functional import lazystr
from django.utils.safestring import SafeString
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import Markup

from warmer.codec import make_codec
from warmer.errors import InvalidValue


@dataclasses.dataclass(frozen=True)
class Stop:
    name: str


@dataclasses.dataclass
class Report:
    html: str
    total: int
    counts: dict[str, int]
    ids: list[int]


class Card(pydantic.BaseModel, from_attributes=True):
    name: str = ""


class Text(str):
    pass


def exactly(value):
    if isinstance(value, dict):
        return type(value), getattr(value, "default_factory", None), exactly(list(value.items()))
    if isinstance(value, list | tuple | deque):
        return type(value), getattr(value, "maxlen", None), list(map(exactly, value))
    return type(value), repr(value)


def through(annotation, value):
    """What a hit gives, from Redis and from the local cache alike."""
    payload = make_codec(annotation).encode(value)
    codec = make_codec(annotation)
    decoded = codec.decode(payload)
    assert exactly(codec.copier(payload)[0]()) == exactly(decoded)
    return decoded


texts = st.builds(lambda cls, s: cls(s), st.sampled_from([str, SafeString, Markup, np.str_]), st.text("<aé"))
numbers = st.builds(
    lambda cls, number: cls(number),
    st.sampled_from([int, np.int8, np.uint64, np.float32, np.float64, np.bool_, np.complex64]),
    st.integers(0, 100),
)
leaves = texts | numbers | st.dates().map(np.datetime64) | st.integers(2**64, 2**65)
values = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner),
        st.builds(deque, st.lists(inner), st.none() | st.just(9)),
        st.dictionaries(texts, inner).map(OrderedDict),
        st.dictionaries(texts, numbers).map(Counter),
        st.builds(defaultdict, st.sampled_from([None, list, Counter]), st.dictionaries(texts, inner)),
    ),
    max_leaves=6,
)


@given(values)
def test_library_types_come_back_exactly_in_any_nesting(value):
    assert exactly(through(None, value)) == exactly(value)


def test_each_copy_is_private():
    codec = make_codec()
    copy, _ = codec.copier(codec.encode([defaultdict(list, a=[1]), deque([1])]))
    groups, queue = copy()
    groups["a"].clear()
    queue.clear()
    assert copy() == [{"a": [1]}, deque([1])]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (str, SafeString("<b>")),
        (str, Markup("<b>")),
        (SafeString, "<b>"),
        (Markup | Stop, "<b>"),
        (Card | str, SafeString("<b>")),
        (np.float32, np.float32(1)),
        (dict[str, int], Counter(a=1)),
        (Counter[str], Counter(a=1)),
        (Counter[Stop], Counter([Stop("a")])),
        (Mapping[str, Stop], OrderedDict(b=Stop("b"), a=Stop("a"))),
        (defaultdict[str, list[Stop]], defaultdict(list, a=[Stop("a")])),
        (deque[Stop], deque([Stop("a")], 3)),
        (Sequence[Stop], deque([Stop("a")])),
    ],
)
def test_an_annotation_leaves_a_kept_type_as_it_is(annotation, value):
    assert exactly(through(annotation, value)) == exactly(value)


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (None, lazystr(SafeString("a")), SafeString("a")),
        (Stop | str, lazystr("a"), "a"),
        (Iterable[Stop], map(Stop, "a"), [Stop("a")]),
        (list[int] | list[Stop] | None, map(Stop, "a"), [Stop("a")]),
        (Iterable[int], iter([1]), [1]),
        (set[str], {"a": 1}.keys(), {"a"}),
        (Sequence[Stop], {1: Stop("a")}.values(), [Stop("a")]),
        (dict[str, Sequence[int]], {"a": range(2)}, {"a": [0, 1]}),
        (Mapping[str, Stop], MappingProxyType({"a": Stop("a")}), {"a": Stop("a")}),
        (dict[str, int], defaultdict(lambda: 1, a=2), {"a": 2}),
        (Stop, OrderedDict(name="a"), Stop("a")),
        (Card, SimpleNamespace(name="a", secret=object()), Card(name="a")),
    ],
)
def test_other_types_become_the_annotated_one(annotation, value, expected):
    assert exactly(through(annotation, value)) == exactly(expected)


def test_the_fields_of_a_record_are_kept_or_converted_too():
    report = through(Report, Report(Markup("<b>"), np.int64(1), Counter(a=np.int8(2)), range(1)))
    expected = {"html": Markup("<b>"), "total": 1, "counts": Counter(a=2), "ids": [0]}
    assert exactly(vars(report)) == exactly(expected)


@pytest.mark.parametrize(
    ("value", "advice", "annotation", "follow"),
    [
        (defaultdict(lambda: 1, a=2), r"with dict\(\)", None, dict),
        (iter([1]), r"in list\(\)", None, list),
        (np.arange(2), r"with tolist\(\)", None, np.ndarray.tolist),
        (Text("a"), "to a plain str", None, str),
        (Counter([Stop("a")]), "declare it", Counter[Stop], Counter),
    ],
)
def test_the_advice_of_a_refusal_works(value, advice, annotation, follow):
    with pytest.raises(InvalidValue, match=advice):
        make_codec().encode(value)
    followed = follow(value)
    assert followed and through(annotation, followed) == followed


def test_the_advice_for_an_iterator_as_the_annotation_works():
    with pytest.raises(InvalidValue, match="annotate a list of its items"):
        make_codec(Iterator[Stop])
    assert through(list[Stop], map(Stop, "a")) == [Stop("a")]


def test_a_cycle_through_a_library_type_is_refused():
    cycle = OrderedDict()
    cycle["self"] = deque([cycle])
    with pytest.raises(InvalidValue, match="contains itself"):
        make_codec().encode(cycle)


def test_plain_only_refuses_what_needs_a_library():
    assert make_codec().encode({"a": 1}, plain_only=True) == b"\x81\xa1a\x01"
    with pytest.raises(InvalidValue, match="Markup"):
        make_codec().encode(Markup("a"), plain_only=True)


def test_pydantic_still_stores_the_library_types_among_its_fields():
    codec = make_codec(model := pydantic.create_model("Queue", items=(deque[int], ...)))
    assert codec.shape.startswith("Queue{items:pydantic{")
    assert codec.encode(model(items=[1])) == b"\x81\xa5items\x91\x01"


def stored(*parts):
    return msgpack.packb(msgpack.ExtType(12, msgpack.packb(parts)))


@pytest.mark.parametrize(
    ("value", "parts"),
    [
        (Counter(a=1), ["Counter", {"a": 1}]),
        (defaultdict(list), ["defaultdict", "list", {}]),
        (deque([1], 2), ["deque", [1], 2]),
        (SafeString("a"), ["SafeString", "a"]),
        (np.int8(1), ["numpy", "|i1", b"\1"]),
    ],
)
def test_the_stored_format_is_pinned(value, parts):
    assert make_codec(Any).encode(value) == stored(*parts)


@pytest.mark.parametrize(
    "parts",
    [["defaultdict", "exit", {}], ["numpy", "|O8", bytes(8)], ["enum", "builtins.dict", "a"], ["Popen"]],
)
def test_a_payload_cannot_name_a_class_of_its_own(parts):
    with pytest.raises(InvalidValue):
        make_codec().decode(stored(*parts))


def test_a_process_without_the_library_imports_nothing_and_reads_nothing():
    payloads = [make_codec().encode(value) for value in (SafeString("a"), Markup("a"), np.int8(1))]
    payloads += [stored("Row", ["a"], [1]), stored("enum", "this.Zen", "A")]
    script = f"""
import sys, warmer, warmer.codec
codec, before = warmer.codec.make_codec(), set(sys.modules)
for payload in {payloads}:
    try:
        codec.decode(payload)
    except warmer.InvalidValue as error:
        print(error)
assert set(sys.modules) == before and not before & {{"django", "numpy", "sqlalchemy", "pydantic"}}
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60)
    assert output.count("which this process has not loaded") == len(payloads)
