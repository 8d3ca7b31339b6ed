import copy
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

from warmer.monitor.equality import same

NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)


class Row:
    """Equal by its id alone, as Django's models are, and part of a cycle."""

    def __init__(self, name):
        self.id, self.name, self.siblings = 1, name, [self]

    def __eq__(self, other):
        return self.id == other.id


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": 1, "b": [float("nan")]}, {"b": [float("nan")], "a": 1}),
        (Decimal("NaN"), Decimal("NaN")),
        ({0, 8}, {8, 0}),
        (NOON, NOON.astimezone(timezone(timedelta(hours=8)))),
        (Row("tea"), Row("tea")),
        (UUID(int=1), UUID(int=1)),
    ],
)
def test_the_same_data_is_the_same_however_it_was_built(one, other):
    assert same(one, other)


def test_any_difference_in_data_or_type_counts():
    values = [None, 1, 1.0, True, float("nan"), "1", [1], [1, 2], [2, 1], (1,), {1}, {1: 1}, {1: 2}, {2: 1}]
    values += [Row("tea"), Row("pot"), UUID(int=1), UUID(int=2), NOON]
    for one in values:
        assert [same([one], [copy.deepcopy(other)]) for other in values] == [one is each for each in values]
