from hypothesis import given
from hypothesis import strategies as st

from warmer.config import BreakerSettings
from warmer.policy.breaker import WINDOW, Breaker

terms = st.builds(
    BreakerSettings,
    failures=st.integers(1, 30),
    failure_rate=st.floats(0.05, 1),
    recovery=st.floats(0.1, 100),
    probes=st.integers(1, 5),
)


def opened(settings):
    breaker = Breaker(settings)
    for _ in range(settings.failures):
        breaker.record(False, 1.0)
    return breaker


@given(terms, st.lists(st.booleans(), min_size=WINDOW, max_size=80))
def test_it_opens_at_the_first_failure_that_completes_a_streak_or_the_rate(settings, results):
    breaker = Breaker(settings)
    for count, ok in enumerate(results, 1):
        breaker.record(ok, 1.0)
        seen = results[:count]
        streak = count >= settings.failures and not any(seen[-settings.failures :])
        rate = count >= WINDOW and seen[-WINDOW:].count(False) / WINDOW >= settings.failure_rate
        assert breaker.state(1.0) == ("open" if not ok and (streak or rate) else "closed")
        if breaker.open_until:
            break


@given(terms, st.lists(st.booleans()))
def test_calls_that_end_while_it_is_open_change_nothing(settings, results):
    breaker = opened(settings)
    for ok in results:
        breaker.record(ok, 1.05)
    assert breaker.state(1 + settings.recovery - 0.001) == "open"
    assert breaker.state(1 + settings.recovery) == "half-open"


@given(terms)
def test_it_closes_after_its_probes_and_forgets_the_past(settings):
    breaker = opened(settings)
    for _ in range(settings.probes):
        assert breaker.state(500) == "half-open"
        breaker.record(True, 500)
    assert breaker.state(500) == "closed"
    breaker.record(False, 500)
    assert breaker.state(500) == ("open" if settings.failures == 1 else "closed")


@given(terms, st.data())
def test_a_failed_probe_opens_it_for_a_whole_recovery_and_earlier_probes_no_longer_count(settings, data):
    breaker = opened(settings)
    for _ in range(data.draw(st.integers(0, settings.probes - 1))):
        breaker.record(True, 500)
    breaker.record(False, 500)
    assert breaker.open_until == 500 + settings.recovery
    for _ in range(settings.probes - 1):
        breaker.record(True, 1000)
    assert breaker.state(1000) == "half-open"
