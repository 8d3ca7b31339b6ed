from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmer.config import build_schedule
from warmer.policy.freshness import Answer, Copy, Verdict, choose, judge
from warmer.store.entry import ABSENT, HARD, SOFTENED, Entry

# Fresh until 100, reloaded from 80, served while it reloads until 110, and in an outage until 200.
ITEM = {"python": "os:getpid", "ttl": 100, "stale_while_revalidate": 10, "stale_if_error": 100}
CACHE = build_schedule({"caches": {"item": ITEM}}).caches["item"]
VALUE = Entry(b"", 0, 0.0, 0.0, 100.0, 20.0)


@pytest.mark.parametrize(
    ("flags", "now", "verdict"),
    [
        (0, 79.9, Verdict.FRESH),
        (0, 80, Verdict.DUE),
        (0, 100, Verdict.REVALIDATE),
        (0, 110, Verdict.IF_ERROR),
        (0, 200, Verdict.UNUSABLE),
        (HARD, 99, Verdict.DUE),
        (HARD, 100, Verdict.IF_ERROR),
        (HARD | SOFTENED, 0, Verdict.IF_ERROR),
        (ABSENT, 0, Verdict.FRESH),
        (ABSENT, 100, Verdict.UNUSABLE),
    ],
)
def test_a_value_is_judged_by_its_age_and_marks(flags, now, verdict):
    assert judge(CACHE, VALUE._replace(flags=flags), now) is verdict


def test_nothing_is_due_early_if_a_value_is_staged_or_only_events_reload():
    assert judge(CACHE, VALUE._replace(staged=VALUE), 99) is Verdict.FRESH
    assert judge(replace(CACHE, refresh="events"), VALUE, 99) is Verdict.FRESH


@given(st.sampled_from([0, HARD, ABSENT, HARD | SOFTENED]), st.floats(0, 300), st.floats(0, 300))
def test_a_value_never_gets_better_with_time(flags, now, later):
    value, order = VALUE._replace(flags=flags), list(Verdict)
    assert order.index(judge(CACHE, value, now)) <= order.index(judge(CACHE, value, now + later))


@pytest.mark.parametrize(
    ("answer", "in_redis", "local", "vouched", "copy"),
    [
        (Answer.PRIMARY, 2, None, False, Copy.PRIMARY),
        (Answer.PRIMARY, 2, 2, True, Copy.PRIMARY),
        (Answer.PRIMARY, 1, 2, True, Copy.LOST),
        (Answer.PRIMARY, 1, 2, False, Copy.PRIMARY),
        (Answer.PRIMARY, None, 2, True, Copy.LOST),
        (Answer.PRIMARY, None, 2, False, Copy.NONE),
        (Answer.REPLICA, 2, 1, True, Copy.REPLICA),
        (Answer.REPLICA, 1, 2, False, Copy.LOST),
        (Answer.REPLICA, None, 2, False, Copy.NONE),
        (Answer.NOBODY, None, 2, False, Copy.UNCONFIRMED),
        (Answer.NOBODY, None, None, False, Copy.NONE),
    ],
)
def test_a_local_copy_stands_in_only_if_it_is_newer_and_nothing_speaks_against_it(
    answer, in_redis, local, vouched, copy
):
    assert choose(answer, in_redis, local, vouched) is copy
