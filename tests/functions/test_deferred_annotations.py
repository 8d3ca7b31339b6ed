"""From Python 3.14, an unquoted annotation may name what is not defined yet, or never will be."""

import dataclasses
import sys
from typing import TYPE_CHECKING

import pytest

from warmer.keys.classes import label
from warmer.origins.python import result_type
from warmer.origins.usercode import check_call

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")


def test_a_function_may_name_a_later_class_and_one_that_only_checkers_import(sync_rig):
    calls = []

    def cached(reader):
        @reader.cached(ttl="1h", ignore=["session"], local=False)
        def prices(id: int, session: Session | None = None) -> list[Price]:
            calls.append(id)
            return [Price(id)]

        return prices

    here, there = cached(sync_rig.process()), cached(sync_rig.process())

    @dataclasses.dataclass
    class Price:
        cents: int

    assert (here(5), there(5), calls) == ([Price(5)], [Price(5)], [5])


def test_a_loader_may_name_a_class_that_only_checkers_import():
    def load(key: int, session: Session = None) -> list[int]: ...

    check_call(load, "loader", ("key",))
    assert result_type(load, batch=False) == list[int]


def test_the_classes_of_a_factory_are_told_apart_by_their_annotations():
    def make(kind):
        class Box:
            item: kind
            session: Session

        return Box

    boxes = [make(int), make(str)]
    first, second = map(label, boxes)
    assert first != second and "#" in first and "#" in second
