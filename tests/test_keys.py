import enum
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmer.errors import InvalidKey
from warmer.keys import KeySchema, template_fields

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
ID = UUID(int=7)
RANKING = KeySchema({"region": "str", "day": "date"})
DAY = date(2026, 11, 11)
awkward = st.text(":%\n\x00\x85-3Aé", max_size=4) | st.text(max_size=4)


class Size(enum.IntEnum):
    LARGE = 42


class Region(enum.StrEnum):
    EU = "eu"


class SafeString(str):
    def __str__(self):
        return self


@pytest.mark.parametrize(
    ("kind", "key", "spellings"),
    [
        ("int", 42, [42, "42", Decimal("42.0"), Size.LARGE, (42,), [42], {"k": "42"}]),
        ("str", "eu", ["eu", Region.EU, SafeString("eu")]),
        ("str", "42", [42, Size.LARGE]),
        ("uuid", ID, [ID, str(ID), ID.hex]),
        ("date", DAY, [DAY, "2026-11-11"]),
        ("bool", True, [True, "true", 1]),
    ],
)
def test_every_spelling_of_a_key_gives_the_same_key_of_the_exact_type(kind, key, spellings):
    schema = KeySchema({"k": kind})
    assert [(type(k), k) for k in map(schema.normalize, spellings)] == [(type(key), key)] * len(spellings)
    assert schema.texts(spellings) == {schema.text(key): key}


@pytest.mark.parametrize(
    ("kind", "raw"),
    [
        *[("int", raw) for raw in (True, 1.0, "4_2", "", None, Decimal("1.5"), Decimal("sNaN"))],
        ("int", Decimal("1e999999999")),
        pytest.param("int", 10**5000, id="huge-int"),
        *[("str", raw) for raw in (None, b"x", True, "\ud800")],
        pytest.param("str", "x" * 4097, id="long-text"),
        pytest.param("str", "\n" * 1400, id="long-once-escaped"),
        ("uuid", "nope"),
        ("date", datetime(2026, 11, 11)),
        ("date", "2026-02-30"),
        ("date", "today-999999"),
        ("bool", 2),
    ],
)
def test_a_value_that_does_not_fit_is_refused_in_a_short_message_naming_the_field(kind, raw):
    schema = KeySchema({"sku": kind})
    for attempt in (lambda: schema.normalize(raw), lambda: schema.texts([raw])):
        with pytest.raises(InvalidKey, match="sku") as caught:
            attempt()
        assert len(str(caught.value)) < 160


@pytest.mark.parametrize(
    ("raw", "cause"),
    [("eu", "'day' is missing"), (("eu", DAY, 1), "3 values"), ({"region": "eu", "dya": DAY}, "'dya'")],
)
def test_a_composite_key_of_the_wrong_shape_is_refused(raw, cause):
    with pytest.raises(InvalidKey, match=cause):
        RANKING.normalize(raw)


def test_a_cache_without_fields_has_one_key():
    schema = KeySchema({})
    assert schema.texts([None, (), {}]) == {"-": ()}
    assert schema.parse("-") == schema.from_cli("") == ()
    with pytest.raises(InvalidKey, match="takes no key"):
        schema.normalize(1)


def test_today_is_the_day_in_the_zone_at_the_given_instant():
    at = datetime(2026, 11, 10, 17, tzinfo=UTC).timestamp()
    schema = KeySchema({"day": "date"}, ZoneInfo("Asia/Shanghai"))
    assert list(schema.texts(["today-1", "today", "today+1"], at)) == [
        "2026-11-10",
        "2026-11-11",
        "2026-11-12",
    ]
    assert schema != KeySchema({"day": "date"}) == KeySchema({"day": "date"})


def test_the_text_of_a_key_is_pinned_and_batches_keep_their_order():
    assert RANKING.text(("eu", DAY)) == "eu:2026-11-11"
    assert RANKING.text(("a:b%\n", DAY)) == "a%3Ab%25%0A:2026-11-11"
    assert list(KeySchema({"id": "int"}).texts(iter([3, 1, 3, 2**70]))) == ["3", "1", str(2**70)]


@seeded
@given(st.tuples(awkward, awkward, st.integers(), st.uuids(), st.dates(), st.booleans()))
def test_text_is_printable_and_parses_back(values):
    kinds = dict(zip("abcdef", ["str", "str", "int", "uuid", "date", "bool"], strict=True))
    singles = [(KeySchema({"k": kind}), value) for kind, value in zip(kinds.values(), values, strict=True)]
    for schema, key in [(KeySchema(kinds), values), *singles]:
        text = schema.text(schema.normalize(key))
        assert text and "Cc" not in map(unicodedata.category, text)
        assert schema.parse(text) == key


@seeded
@given(st.text("01 _+-:%AaF\n", max_size=6))
def test_parse_accepts_only_what_text_writes(text):
    for kinds in ({"a": "int"}, {"a": "str"}, {"a": "bool"}, {"a": "str", "b": "int"}, {}):
        schema = KeySchema(kinds)
        with suppress(InvalidKey):
            assert schema.text(schema.parse(text)) == text


@pytest.mark.parametrize(
    "word",
    [
        "eu,2026-11-11",
        "day=2026-11-11, region=eu",
        '["eu","2026-11-11"]',
        '{"region":"eu","day":"2026-11-11"}',
    ],
)
def test_a_composite_key_can_be_typed_in_a_shell(word):
    assert RANKING.from_cli(word) == ("eu", DAY)
    assert KeySchema({"day": "str"}).from_cli(word) == word


@pytest.mark.parametrize(
    "word", ["eu", "eu,today,x", "region=eu,today", "region=a,region=b,day=today", "[1,"]
)
def test_an_unclear_word_is_refused(word):
    with pytest.raises(InvalidKey):
        RANKING.from_cli(word)


def test_templates_take_plain_fields():
    assert RANKING.render("{{{region}}}:{day}", ("e:u", DAY)) == "{e:u}:2026-11-11"
    assert KeySchema({"on": "bool"}).render("{on}", True) == "true"
    assert template_fields("{b}{a}{b}{{c}}") == ["b", "a"]


@pytest.mark.parametrize("template", ["{a.b}", "{a[0]}", "{a:>5}", "{a!r}", "{}", "{0}", "{a", "a}"])
def test_a_template_with_anything_else_is_malformed(template):
    with pytest.raises(ValueError):
        template_fields(template)


def test_the_command_line_takes_a_key_as_commands_print_it():
    schema = KeySchema({"store": "str", "id": "int"})
    assert schema.from_cli(schema.text(("a:b", 1))) == ("a:b", 1)
