from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from warmer.config import FOREVER, format_duration, parse_duration, parse_time, suggest
from warmer.config.units import parse_count, parse_rate, parse_share, parse_size, parse_zone

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    ("parse", "value", "spellings"),
    [
        (
            parse_duration,
            5400,
            ["1h30m", "1.5h", "90 minutes", "5400", "1H 30M", "1 hour and 30 mins", "5,400s"],
        ),
        (parse_duration, 0.25, ["250ms", ".25", "0.25 s", 0.25]),
        (
            parse_rate,
            10,
            ["600/min", "10", "10 per second", "100/10s", "36,000 / hour", "10 req/s", "10 QPS"],
        ),
        (parse_size, 64_000_000, ["64MB", "64 mb", "0.064GB", "62500KiB", "64000000"]),
        (parse_share, 0.1, ["10%", "10 %", "0.1"]),
        (lambda text: parse_count(text, 1, 10**6), 10_000, ["10000", "10,000", "10_000"]),
    ],
)
def test_ordinary_spellings_give_one_value(parse, value, spellings):
    assert [parse(text) for text in spellings] == [value] * len(spellings)


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (
            parse_duration,
            ["", "-5s", "1M", "1 month", "1,5h", "0,500s", "1:30", "1h30", "nan", "9999w", True],
        ),
        (parse_rate, ["0", "5/0s", "5/fortnight", "fast", "-1/s"]),
        (parse_size, ["0", "lots", "5 TB"]),
        (parse_share, ["10", "101%", "-1%"]),
        (parse_zone, ["Mars/Olympus", "../x", "Europe", "+25:00"]),
        (lambda text: parse_count(text, 1, 10**6), ["0", "1.000", "1,00", "9" * 5000]),
        (lambda text: parse_time(text, UTC), ["01/02/2027", "2027-02-30", "12:30", "2027-01-01 09:00 CST"]),
    ],
)
def test_wrong_or_ambiguous_spellings_are_refused_with_a_remedy(parse, texts):
    for text in texts:
        with pytest.raises(ValueError, match=r"\(.+\)$"):
            parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "2027-07-01",
        "2027-07-01 00:00",
        "2027/7/1 0:00:00",
        "2027-07-01 12:00 AM",
        "2027-06-30T22:00:00.000Z",
        "2027-06-30 22:00 UTC",
        "2027-07-01 06:00+08:00",
        "2027-06-30 18:30:00 -0330",
    ],
)
def test_times_may_leave_out_seconds_and_the_offset(text):
    assert parse_time(text, BERLIN) == datetime(2027, 6, 30, 22, tzinfo=UTC)


@pytest.mark.parametrize(("text", "how"), [("2027-03-28 02:30", "skips"), ("2027-10-31 02:30", "repeats")])
def test_a_time_in_a_clock_change_needs_its_offset(text, how):
    with pytest.raises(ValueError, match=f"ambiguous.*{how}"):
        parse_time(text, BERLIN)
    assert parse_time(text + "+0200", BERLIN).astimezone(UTC).hour == 0


def test_durations_are_written_in_at_most_two_units():
    cases = {0: "0s", 0.0025: "2.5ms", 0.25: "250ms", 0.9999: "1s", 1.5: "1.5s", 59.99: "1m", 90: "1m30s"}
    cases |= {3599.9: "1h", 5401: "1h30m", 86399: "1d", 93600: "1d2h", -90: "-1m30s", FOREVER: "forever"}
    assert {seconds: format_duration(seconds) for seconds in cases} == cases


def test_a_suggestion_is_the_nearest_option_or_all_of_them():
    assert suggest("PRODCT", ["product", "price"]) == "did you mean 'product'?"
    assert suggest("x", ["product", "price"]) == "choose from price, product"
