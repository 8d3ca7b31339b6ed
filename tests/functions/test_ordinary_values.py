"""The arguments and results of ordinary apps, through a cached function at its default settings."""

import dataclasses
import itertools
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable
from datetime import time, timedelta
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
import pydantic
import pytest
import sqlalchemy
from markupsafe import Markup

import warmer
from tests.reader.test_types import from_every_tier
from tests.support import RedisServer

_names = (f"function-{number}" for number in itertools.count())


@dataclasses.dataclass
class Stop:
    name: str


class Query(pydantic.BaseModel):
    words: list[str]


class Point(NamedTuple):
    x: int
    y: int


@pytest.fixture(scope="module")
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def reader(server):
    with warmer.Reader(redis=server.url) as reader:
        yield reader


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (Query(words=["a"]), Query(words=["b"])),
        (Stop("a"), Stop("b")),
        (Point(1, 2), (1, 2)),
        ({1, 2}, frozenset({1, 2})),
        (timedelta(1), time(1)),
        (Path("a"), "a"),
        (Stop, Point),
        (list(range(1000, 2000)), list(range(1001, 2001))),
        ("a" * 5000, "a" * 5001),
    ],
    ids=lambda argument: type(argument).__name__,
)
def test_each_argument_has_its_own_value(reader, one, other):
    calls = []

    @reader.cached(ttl="1h", name=next(_names))
    def show(argument):
        calls.append(argument)
        return repr(argument)

    assert [show(one), show(other), show(one), show(other)] == [repr(one), repr(other)] * 2
    assert calls == [one, other]
    show.invalidate(one)
    assert [show(one), show(other)] == [repr(one), repr(other)]
    assert calls == [one, other, one]


@pytest.mark.parametrize(
    "value",
    [
        Markup(jinja2.Template("<b>{{ 1 }}</b>").render()),
        Counter("aab"),
        OrderedDict(b=1, a=2),
        defaultdict(list, a=[1]),
        deque([1], 5),
        np.arange(3).mean(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_result_has_its_type_from_every_tier(reader, value):
    function = reader.cached(ttl="1h", name=next(_names))(lambda: value)
    hits = from_every_tier(reader, function.lookup)
    assert [(type(hit), repr(hit)) for hit in hits] == [(type(value), repr(value))] * 3


def test_rows_are_kept_or_become_the_annotated_records(reader):
    def query():
        with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as db:
            return db.execute(sqlalchemy.text("SELECT 'Oslo' AS name")).all()

    @reader.cached(ttl="1h")
    def stops() -> Iterable[Stop]:
        return (row for row in query())

    rows = reader.cached(ttl="1h")(query)
    assert [row.name for (row,) in from_every_tier(reader, rows.lookup)] == ["Oslo"] * 3
    assert from_every_tier(reader, stops.lookup) == [[Stop("Oslo")]] * 3
