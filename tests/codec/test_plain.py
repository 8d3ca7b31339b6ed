import enum
import random
import tracemalloc
import zlib
from collections import UserDict, namedtuple
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmer.codec import MAX_DEPTH, compression, make_codec
from warmer.errors import InvalidValue

codec = make_codec()
seeded = settings(derandomize=True, deadline=None, max_examples=120, database=None)
PARIS = ZoneInfo("Europe/Paris")
zones = st.sampled_from([None, UTC, PARIS, timezone(timedelta(hours=-3, seconds=5))])
leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**70), 2**70),
    st.floats(),
    st.text("aé\ud83d\ude00\x00", max_size=3),
    st.binary(max_size=3),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.dates(),
    st.times(timezones=zones),
    st.datetimes(timezones=zones),
    st.timedeltas(),
)
hashables = leaves | st.tuples(leaves, leaves) | st.frozensets(leaves, max_size=2)
values = st.recursive(
    hashables | st.sets(hashables, max_size=3),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(hashables, inner),
    max_leaves=6,
)


def exactly(value):
    """Tells 1 from True and one fold from the other, and lets NaN equal itself."""
    if isinstance(value, dict):
        return "dict", list(map(exactly, value.items()))
    if isinstance(value, set | frozenset):
        return type(value).__name__, sorted(repr(exactly(item)) for item in value)
    if isinstance(value, list | tuple):
        return type(value).__name__, list(map(exactly, value))
    return repr(value)


def wreck(value):
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            wreck(part)
    if isinstance(value, dict | list | set):
        value.clear()


@seeded
@given(values)
def test_values_come_back_exactly_and_each_copy_is_private(value):
    payload = codec.encode(value)
    copy, _ = codec.copier(payload)
    wreck(copy())
    assert exactly(codec.decode(payload)) == exactly(copy()) == exactly(value)


def test_copies_of_rows_are_private():
    for rows in ([{"a": 1}, {"a": 2}], [{"a": [1]}, {"a": 2}]):
        copy, _ = codec.copier(codec.encode(rows))
        copy()[0]["a"] *= 2
        assert copy() == rows


@pytest.mark.parametrize(
    ("value", "golden"),
    [
        ({"a": [None, True, 1, 1.5, b"x"]}, b"\x81\xa1a\x95\xc0\xc3\x01\xcb?\xf8\0\0\0\0\0\0\xc4\x01x"),
        ((1,), b"\xd5\x01\x91\x01"),
        ({8, 1}, b"\xc7\x03\x02\x92\x01\x08"),
        (frozenset(), b"\xd4\x03\x90"),
        (2**64, b"\xc7\x09\x04\x01" + bytes(8)),
        ("\ud800", b"\xc7\x03\x05\xed\xa0\x80"),
        (Decimal("1.50"), b"\xd6\x061.50"),
        (UUID(int=1), b"\xd8\x07" + bytes(15) + b"\x01"),
        (date(2026, 11, 11), b"\xc7\x0a\x082026-11-11"),
        (time(1, 2), b"\xd7\x0901:02:00"),
        (
            datetime(2026, 10, 25, 2, tzinfo=PARIS, fold=1),
            b"\xc7(\x0a2026-10-25T02:00:00+01:00 1 Europe/Paris",
        ),
        (timedelta(-1, 2, 3), b"\xc7\x0c\x0b\xff\xff\xff\xff\0\0\0\x02\0\0\0\x03"),
    ],
    ids=lambda case: type(case).__name__,
)
def test_the_stored_format_is_pinned(value, golden):
    assert codec.encode(value) == golden
    assert exactly(codec.decode(golden)) == exactly(value)


class Text(str):
    pass


@pytest.mark.parametrize(
    "part",
    [
        UserDict(a=1),
        namedtuple("Pair", "a")(1),
        enum.IntEnum("Size", "S").S,
        Text("secret"),
        bytearray(1),
        1j,
    ],
    ids=lambda part: type(part).__name__,
)
def test_what_would_come_back_changed_is_refused_by_type_and_place_without_its_content(part):
    with pytest.raises(InvalidValue) as caught:
        codec.encode({"rows": [0, {"secret@example.com": part}]})
    assert f"value['rows'][1][entry 0]: type {type(part).__name__} " in str(caught.value)
    assert "secret" not in str(caught.value)
    with pytest.raises(InvalidValue):
        codec.encode({"flat": part})


def test_a_subclass_is_refused_as_a_dict_key_too():
    with pytest.raises(InvalidValue, match="plain str"):
        codec.encode({Text("a"): 1})


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {"k": v}])
def test_nesting_works_up_to_the_limit_and_is_refused_past_it(wrap):
    value = 1
    for _ in range(MAX_DEPTH):
        value = wrap(value)
    assert codec.copier(codec.encode(value))[0]() == value
    with pytest.raises(InvalidValue, match="nested"):
        codec.encode(wrap(value))


def test_a_cycle_is_refused():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(InvalidValue, match="contains itself"):
        codec.encode(cycle)


def test_shared_parts_that_would_expand_past_the_limit_are_refused_without_expanding():
    laughs = ["ha"]
    for _ in range(30):
        laughs = [laughs] * 10
    for value in (laughs, ["x" * 2**20] * 10**5):
        with pytest.raises(InvalidValue, match="256 MB"):
            codec.encode(value)


def test_a_large_payload_is_compressed_only_if_that_saves_space():
    text, noise = "ab" * 50_000, random.Random(1).randbytes(100_000)
    payload = codec.encode(text)
    assert payload[0] == 0xC1 and zlib.decompress(payload[1:])[5:] == text.encode()
    assert codec.decode(payload) == codec.copier(payload)[0]() == text
    assert codec.encode(noise)[5:] == noise


def test_the_size_limit_holds_when_decompressing(monkeypatch):
    payload = codec.encode("a" * 100_000)
    monkeypatch.setattr(compression, "MAX_VALUE_BYTES", 50_000)
    with pytest.raises(InvalidValue, match="more than"):
        codec.decode(payload)


@pytest.mark.parametrize("value", [{"at": (date.max, Decimal(1))}, "a" * 20_000], ids=["small", "compressed"])
def test_a_truncated_or_padded_payload_is_refused(value):
    payload = codec.encode(value)
    for junk in [payload + b"\0", *(payload[:end] for end in range(len(payload)))]:
        for read in (codec.decode, codec.copier):
            with pytest.raises(InvalidValue):
                read(junk)


def test_random_bytes_give_a_value_or_invalid_value():
    rng, decoded = random.Random(2), 0
    for _ in range(3000):
        body = rng.randbytes(rng.randrange(5))
        with suppress(InvalidValue):
            codec.decode(rng.choice([body, bytes([0xC7, len(body), rng.randrange(14)]) + body]))
            decoded += 1
    assert 0 < decoded < 3000


@pytest.mark.parametrize(
    "value",
    [
        [{"id": 1000 + n, "名称": f"name {n}", "price": Decimal(n)} for n in range(500)],
        {f"key {n}": {"tags": [f"tag {n}", n + 0.5]} for n in range(500)},
        "x" * 100_000,
    ],
    ids=["rows", "nested", "compressed"],
)
def test_the_memory_estimate_is_near_what_is_held(value):
    payload = codec.encode(value)
    tracemalloc.start()
    try:
        _copy, estimate = codec.copier(payload)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.7 * held < estimate < 2 * held
