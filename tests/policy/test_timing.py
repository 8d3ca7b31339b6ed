import math
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmer.config import build_schedule
from warmer.policy import timing

BASE = build_schedule({"caches": {"c": {"key": {"id": "int"}, "python": "m:f", "ttl": "1h"}}}).caches["c"]

texts = st.text(st.characters(codec="utf-8"), max_size=20)
instants = st.floats(1.6e9, 4e9)
load_times = st.floats(0, 1e4)


@st.composite
def caches(draw):
    ttl, jitter = draw(st.floats(0.1, 1e7)), draw(st.floats(0, 0.5))
    return replace(
        BASE,
        ttl=ttl,
        jitter=jitter,
        jitter_by=draw(st.sampled_from(["hash", "random"])),
        refresh_ahead=ttl * (1 - jitter) * draw(st.just(0.0) | st.floats(0.01, 0.9)),
        missing_ttl=ttl * draw(st.floats(0.1, 1)),
        batch=draw(st.sampled_from([None, 100])),
    )


@given(caches(), texts, st.booleans())
def test_jitter_only_takes_off_and_no_more_than_its_share(cache, text, absent):
    ttl = cache.missing_ttl if absent else cache.ttl
    assert ttl * (1 - cache.jitter) <= timing.lifetime(cache, text, absent) <= ttl


def test_hashed_jitter_and_phase_are_the_same_in_every_process_and_random_jitter_is_not():
    assert timing.lifetime(BASE, "1") == pytest.approx(3394.0086)
    assert timing.next_slot("1", 100.0, 0.0) == pytest.approx(4.443720)
    assert len({timing.lifetime(replace(BASE, jitter_by="random"), "1") for _ in range(20)}) == 20


@given(caches(), texts, instants, load_times)
def test_the_next_slot_comes_a_margin_before_expiry(cache, text, loaded_at, load_time):
    ahead = timing.margin(cache, load_time)
    slot = timing.next_slot(text, timing.cycle(cache, ahead), loaded_at)
    assert loaded_at < slot <= loaded_at + timing.lifetime(cache, text) - ahead + 1e-4


@given(caches(), texts, instants)
def test_a_kept_absence_is_checked_before_it_expires(cache, text, loaded_at):
    slot = timing.next_slot(text, timing.cycle(cache, absent=True), loaded_at)
    assert loaded_at < slot <= loaded_at + timing.lifetime(cache, text, absent=True) + 1e-4


@given(texts, st.floats(0.01, 1e7), instants, st.floats(0, 0.99))
def test_slots_are_one_cycle_apart_however_late_a_load_was(text, length, after, lateness):
    slot = timing.next_slot(text, length, after)
    assert timing.next_slot(text, length, slot + lateness * length) == pytest.approx(slot + length, abs=1e-5)


@pytest.mark.parametrize("pattern", ["{}", "{}000", "user-{:08}", "eu|2027-01-01|{}"])
def test_keys_loaded_together_spread_over_the_whole_first_cycle(pattern):
    start = 1.8e9
    slots = [timing.next_slot(pattern.format(n), 100.0, start) for n in range(10_000)]
    counts = Counter(int((slot - start) // 5) for slot in slots)
    assert sorted(counts) == list(range(20))
    assert min(counts.values()) > 400 and max(counts.values()) < 600


def test_a_keys_jitter_says_nothing_of_its_phase():
    cells = Counter(
        (timing.lifetime(BASE, str(n)) // 90, timing.next_slot(str(n), 4.0, 0.0) // 1) for n in range(8000)
    )
    assert len(cells) == 16 and min(cells.values()) > 400


@given(caches(), load_times, load_times)
def test_the_margin_grows_with_load_time_and_leaves_a_cycle(cache, one, other):
    quick, slow = (timing.margin(cache, each) for each in sorted([one, other]))
    assert cache.refresh_ahead <= quick <= slow
    assert timing.cycle(cache, slow) > 0


@given(st.floats(0, 1200))
def test_the_margin_covers_two_loads_and_has_few_values(load_time):
    assert timing.margin(BASE, load_time) >= 2 * load_time
    assert timing.margin(BASE, load_time) in (600, 1200, 2400)


@given(caches())
def test_a_key_is_taken_early_by_at_most_half_the_margin(cache):
    assert 0 <= timing.earliness(cache) <= timing.head_start(cache) <= cache.refresh_ahead / 2


@given(st.integers(1, 10**6), st.floats(0.01, 1e7))
def test_back_off_doubles_from_a_second_up_to_a_minute_or_the_cycle(attempts, ceiling):
    least = max(1, min(60, ceiling, math.ldexp(1, min(attempts - 1, 10))))
    assert least <= timing.backoff(attempts, ceiling) <= 1.25 * least
