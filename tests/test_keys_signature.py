import enum
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmer.errors import InvalidKey
from warmer.keys import SignatureKeys


class Unit(enum.Enum):
    METRIC = "si"
    IMPERIAL = 2


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


ANYTHING = SignatureKeys({"x": Any}, {})
PARIS = ZoneInfo("Europe/Paris")
leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(max_size=4),
    st.binary(max_size=4),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.dates(),
    st.datetimes(timezones=st.sampled_from([None, UTC, PARIS])),
    st.sampled_from([*Unit, Access.READ | Access.WRITE]),
)
arguments = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.frozensets(leaves) | st.dictionaries(leaves, inner)
    ),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(arguments, st.none() | st.text("=%:a", max_size=3))
def test_a_worker_gets_back_the_arguments_of_a_call(value, name):
    annotations = {"x": "Unresolved", "name": str | None}
    caller, worker = SignatureKeys(annotations, {}), SignatureKeys(annotations, {})
    parsed = worker.parse(caller.text(caller.from_arguments((value, name))))
    assert parsed == (value, name)
    assert type(parsed[0]) is type(value)


def test_values_that_only_look_alike_have_different_keys():
    clock = datetime(2026, 10, 25, 2, 30, tzinfo=PARIS)
    values = [
        1,
        True,
        1.0,
        "1",
        b"1",
        Decimal(1),
        Access.READ,
        (1,),
        [1],
        frozenset([1]),
        {1: 1},
        None,
        "null",
    ]
    values += [["tuple", 1], date(2026, 1, 1), "2026-01-01", clock, clock.replace(fold=1)]
    assert len(ANYTHING.texts(values)) == len(values)


def test_the_order_of_a_dict_does_not_matter():
    assert len(ANYTHING.texts([{"a": 1, 2: 2}, {2: 2, "a": 1}])) == 1


def test_changing_an_argument_after_the_call_does_not_change_its_key():
    ids = [[1]]
    key = ANYTHING.from_arguments((ids,))
    ids[0].append(2)
    assert key == [[1]]


@pytest.mark.parametrize(
    ("annotation", "argument", "written", "word"),
    [
        (int, 42, "42", "42"),
        (Annotated[int, "id"] | None, 42, Decimal(42), "x=42"),
        (int | None, None, None, "null"),
        (str, "10115", 10115, "10115"),
        (Literal["1", "2"], "1", 1, "1"),
        (float, 2.0, 2, "2"),
        (Decimal, Decimal("1.5"), 1.5, "1.5"),
        (UUID, UUID(int=1), UUID(int=1).hex, UUID(int=1).hex),
        (date, date(2026, 1, 2), {"x": "2026-01-02"}, "2026-01-02"),
        (Unit, Unit.METRIC, "si", "METRIC"),
        (Unit | None, Unit.IMPERIAL, "IMPERIAL", "2"),
        (tuple[int, ...], (1, 2), ["1", 2], "[1,2]"),
        (tuple[Unit, float], (Unit.METRIC, 1.0), ["si", 1], '["si",1]'),
        (dict[str, int], {"x": 1}, {"x": 1}, '{"x":1}'),
    ],
)
def test_a_call_a_schedule_and_a_shell_agree_on_the_key(annotation, argument, written, word):
    schema = SignatureKeys({"x": annotation}, {})
    keys = [schema.from_arguments((argument,)), schema.normalize(written), schema.from_cli(word)]
    keys.append(schema.parse(schema.text(keys[0])))
    assert list(map(repr, keys)) == [repr(argument)] * 4


def test_parameters_with_defaults_may_be_left_out():
    schema = SignatureKeys({"city": str, "days": int}, {"days": 3})
    assert schema.texts(["Oslo", ["Oslo"], {"city": "Oslo"}, ("Oslo", "3")]) == {"Oslo:3": ("Oslo", 3)}
    with pytest.raises(InvalidKey, match="'city' is missing"):
        schema.normalize({"days": 1})


def test_a_tag_shows_the_value_of_an_enum():
    assert ANYTHING.render("unit:{x}", Unit.METRIC) == "unit:si"


@pytest.mark.parametrize("value", [object(), [{object()}], iter([]), len])
def test_other_objects_are_refused_with_the_remedy(value):
    with pytest.raises(InvalidKey, match=r"'x'.*ignore="):
        ANYTHING.from_arguments((value,))


def test_cycles_huge_arguments_and_lone_surrogates_are_refused():
    cycle, wide = [], []
    cycle.append(cycle)
    for _ in range(20):
        wide = [wide] * 10
    for value, cause in [(cycle, "nested"), (wide, "1 MB"), ("\ud800", "surrogate")]:
        with pytest.raises(InvalidKey, match=cause):
            ANYTHING.normalize(value)


@pytest.mark.parametrize(
    "text",
    [
        '["text","this.Zen","A"]',
        '["numpy","|O","00"]',
        "%#12",
        "[]",
        '["dict",1]',
        '["Decimal","x"]',
        '["datetime","2026-01-01","../x",0]',
        "{}",
    ],
)
def test_junk_is_refused_and_imports_nothing(text):
    with pytest.raises(InvalidKey):
        ANYTHING.parse(text)
    assert "this" not in sys.modules
