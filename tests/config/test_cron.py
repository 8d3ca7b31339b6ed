from datetime import UTC, datetime

import pytest
from croniter import croniter
from hypothesis import given, settings
from hypothesis import strategies as st

from warmer.config.cron import parse_cron


@pytest.mark.parametrize(
    ("written", "run"),
    [
        ("@Daily", "0 0 * * *"),
        (" */15\t09-17  * JAN,July Mon-Fri", "*/15 9-17 * 1,7 1-5"),
        ("0 5-5 * * *", "0 5 * * *"),
        ("5/20 22-2 ? * fri-sun", "5,25,45 22,23,0,1,2 * * 5,6,0"),
        ("0 0 * * 7-7", "0 0 * * 0"),
        ("0 0 * * 1-7/2", "0 0 * * 1,3,5,0"),
        ("0 0 15,L 2 *", "0 0 15,L 2 *"),
        ("0 0 * * fri#3,5L", "0 0 * * 5#3,L5"),
        ("0 0 29 2 *", "0 0 29 2 *"),
    ],
)
def test_a_line_is_rewritten_to_what_cron_means_by_it(written, run):
    assert parse_cron(written) == run


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("0 0 12 * * ?", r'write "0 12 \* \* \*"'),
        ("root 0 12 * * *", "give minute, hour"),
        ("CRON_TZ=Asia/Tokyo 0 5 * * *", "set `timezone: Asia/Tokyo`"),
        ('TZ="America/Argentina/Salta" @daily', "set `timezone: America/Argentina/Salta`"),
        ("CRON_TZ=UTC 0 0 5 * * *", "set `timezone: UTC`"),
        ("0 5 * * * Europe/Berlin", "set `timezone: Europe/Berlin`"),
        ("0 5 * * * UTC", "set `timezone: UTC`"),
        ("0 5 * jan/feb *", "month field"),
        ("0 9 * *", "five fields"),
        ("@reboot", "five fields"),
        ("R * * * *", "would disagree"),
        ("H/15 * * * *", "would disagree"),
        ("*/90 * * * *", "1 to 60"),
        ("*/0 * * * *", "1 to 60"),
        ("0 24 * * *", "hour field"),
        ("0 0 30 2 *", "never comes"),
        ("0 0 31 apr,jun *", "never comes"),
        ("0 0 * * 5#6", "weekday"),
        ("0 0 * * 1,5#2", "weekday"),
        ("0 0 1 * 5#2", "make one of the two"),
    ],
)
def test_a_line_that_would_mislead_is_refused(line, expected):
    with pytest.raises(ValueError, match=expected):
        parse_cron(line)


def field(low, high, *special):
    number = st.sampled_from([low, low + 1, high // 2, high - 1, high]).map(str)
    span = st.just("*") | number | st.tuples(number, number).map("-".join)
    term = st.tuples(span, st.sampled_from(["", "", "/1", "/2", "/7"])).map("".join)
    return st.lists(term | st.sampled_from(["*", *special]), min_size=1, max_size=2).map(",".join)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(
    st.tuples(
        field(0, 59),
        field(0, 23),
        field(1, 31, "L", "?", "15W", "31W"),
        field(1, 12, "feb"),
        field(0, 7, "?", "sun", "1#5", "7#1", "L0", "friL"),
    ).map(" ".join)
)
def test_croniter_runs_whatever_is_accepted(line):
    try:
        accepted = parse_cron(line)
    except ValueError:
        return
    now = datetime(2027, 1, 1, tzinfo=UTC)
    assert croniter(accepted, now).get_prev(datetime) < now < croniter(accepted, now).get_next(datetime)
