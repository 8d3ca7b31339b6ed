import pytest

from drills.checker import DEFAULT, JUNK, Partition, Sight, Stall, Write, check

WRITER, OTHER = 0, 1


def write(kind="hard", began=10.0, taken=True, keys=(1,), value=None):
    return Write(WRITER, kind, "c", keys, began, began + 0.1, taken, value)


def sight(began, process=OTHER, source="local", value="old", made=9.0, stale=False, key=1):
    return Sight(process, "c", key, began, began + 0.01, source, value, made, stale)


def broken(sights, writes=(), partitions=(), ttl=60):
    return [breach.promise for breach in check(sights, writes, partitions, {"c": ttl})]


@pytest.mark.parametrize("kind", ["set", "hard", "soft", "tag", "clear"])
@pytest.mark.parametrize("taken", [True, False])
def test_the_writers_next_read_must_see_the_change_even_if_it_is_only_queued(kind, taken):
    assert broken([sight(10.11, WRITER)], [write(kind, taken=taken)]) == ["fenced"]


def test_a_read_that_overlaps_the_write_may_see_the_old_value():
    assert broken([sight(10.05, WRITER), sight(10.05, source="store")], [write()]) == []


def test_a_load_that_overlaps_the_write_may_stay():
    assert broken([sight(20, WRITER, made=10.05)], [write()]) == []


def test_an_outdated_value_in_redis_is_a_breach_at_once():
    assert broken([sight(10.11, source="store")], [write()]) == ["fenced"]


def test_other_processes_have_two_seconds():
    assert broken([sight(12.09)], [write()]) == []
    assert broken([sight(12.11)], [write()]) == ["fenced"]


def test_a_later_harmless_write_does_not_hide_an_earlier_one():
    assert broken([sight(13)], [write(began=12.5), write(began=5), write()]) == ["fenced"]


def test_a_write_concerns_only_its_keys():
    assert broken([sight(13, key=3)], [write(keys=(1, 2))]) == []
    assert broken([sight(13, key=2)], [write(keys=(1, 2))]) == ["fenced"]


def test_a_process_that_is_cut_off_is_excused_until_two_seconds_after():
    apart = [Partition(OTHER, 9.5, 15.0)]
    assert broken([sight(14), sight(16.9)], [write()], apart) == []
    assert broken([sight(17.1)], [write()], apart) == ["fenced"]
    assert broken([sight(14, process=2)], [write()], apart) == ["fenced"]


def test_a_queued_write_binds_others_only_after_the_writer_is_back():
    queued, apart = [write(taken=False)], [Partition(WRITER, 9.5, 15.0)]
    assert broken([sight(16.9, source="store"), sight(18.9)], queued, apart) == []
    assert broken([sight(17.1, source="store"), sight(19.1)], queued, apart) == ["fenced", "fenced"]


def test_only_a_soft_invalidation_lets_the_old_value_be_served_as_stale():
    stale = [sight(13, stale=True)]
    assert broken(stale, [write("soft")]) == []
    assert broken(stale, [write("soft"), write("hard", began=10.5)]) == ["fenced"]


def test_a_value_that_was_set_is_outdated_by_later_writes_only():
    seen, first = [sight(20, value="mine", made=None)], write("set", value="mine")
    assert broken(seen, [first, write(began=10.05)]) == []
    assert broken(seen, [first, write(began=10.2)]) == ["fenced"]


def test_a_value_past_its_ttl_must_be_marked():
    assert broken([sight(13.9), sight(14.1, stale=True)], ttl=5) == []
    assert broken([sight(14.1)], ttl=5) == ["honest"]


def test_a_default_must_be_marked_and_never_stored():
    assert broken([sight(10, source="default", value=DEFAULT, made=None)]) == []
    for source in ("local", "store"):
        assert broken([sight(10, source=source, value=DEFAULT, made=None)]) == ["honest"]


@pytest.mark.parametrize("value", [JUNK, None, "never set"])
def test_a_value_from_nowhere_is_a_breach(value):
    assert broken([sight(10, source="redis", value=value, made=None)]) == ["honest"]


def test_a_good_value_may_leave_redis_only_through_a_write():
    stored, gone = sight(9.5, source="store"), sight(11, source="store", value=None, made=None)
    assert broken([gone]) == []
    assert broken([stored, gone], [write()]) == []
    assert broken([stored, gone]) == ["honest"]


def test_a_frozen_process_is_not_excused_when_it_wakes_but_its_queued_writes_are():
    assert broken([sight(15.01)], [write()], [Partition(OTHER, 9.5, 15.0, frozen=True)]) == ["fenced"]
    assert broken([sight(18.9)], [write(taken=False)], [Partition(WRITER, 10.0, 15.0, frozen=True)]) == []


@pytest.mark.parametrize(
    ("seen", "stalled_at", "breaches"),
    [
        (sight(12.3), 12.0, 0),
        (sight(14.3), 14.0, 1),
        (sight(14.3, stale=True), 14.0, 0),
        (sight(14.6, stale=True), 14.0, 1),
    ],
)
def test_a_stall_of_redis_excuses_its_own_length_and_what_is_marked_stale_in_it(seen, stalled_at, breaches):
    assert len(check([seen], [write()], [], {"c": 60}, [Stall(stalled_at, stalled_at + 0.45)])) == breaches
