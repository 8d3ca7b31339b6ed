"""A batch gives each key what the query gives when it is run by hand for that key alone.

For a longer search: BATCH_SEEDS=200 pytest tests/origins/test_batches.py -s
"""

import os
import random
from collections import Counter

import pytest

from tests.origins.generated import LAX, fill, generate
from warmer import queries
from warmer.errors import ABSENT
from warmer.origins import ALONE, matching

SEEDS = int(os.environ.get("BATCH_SEEDS", 3))
QUERIES_A_SEED = 50


def by_hand(db, case, key):
    parts = ", ".join(map(db.literal, key if isinstance(key, tuple) else [key]))
    return db.run(case.query.replace(":keys", f"(({parts}))")).fetchall()


def comparable(case, rows):
    rows = [repr(tuple(row)[len(case.fields) * case.merges :]) for row in rows]
    return rows if case.ordered else sorted(rows)


def rows_of(value):
    return [] if value is ABSENT else [row.values() for row in value]


def survey(db, seeds):
    """Counts of queries and keys, and each difference found."""
    counts, differences = Counter(), []
    origins = db.cache().origins  # one pool for all queries
    if db.kind == "postgresql":
        db.run(LAX)
    for seed in range(seeds):
        rng = random.Random(seed)
        fill(db, rng)
        for _ in range(QUERIES_A_SEED):
            case = generate(db.kind, rng)
            things = db.cache(case.query, case.fields, many=True)
            things.origins = origins
            values = things.load(*case.keys, may_defer=True)
            counts.update(queries=1, batched=ALONE not in values, keys=len(values))
            for key, value in zip(case.keys, values, strict=True):
                expected = comparable(case, by_hand(db, case, key))
                alone = things.load(key, may_defer=True)[0]
                counts.update(found=bool(expected))
                for got in [alone] if value is ALONE else [alone, value]:
                    if comparable(case, rows_of(got)) != expected:
                        differences.append(f"seed {seed}: {key!r} of {case.keys} in {case.query}")
    return counts, differences


@pytest.mark.timeout(60 + 10 * SEEDS)
def test_a_batch_gives_each_key_what_it_gets_alone_and_most_ordinary_queries_stay_batched(db):
    counts, differences = survey(db, SEEDS)
    print(db.url.partition(":")[0], dict(counts), len(differences), "differences")
    assert differences == []
    assert 0.35 < counts["batched"] / counts["queries"] < 0.75
    assert counts["found"] > counts["keys"] / 2


def test_the_search_finds_differences_when_queries_are_not_read(db, monkeypatch):
    monkeypatch.setattr(queries, "batching", lambda *_: queries.Batching())
    assert survey(db, 1)[1]


def test_the_search_finds_differences_when_the_database_is_not_asked_how_it_compares(db, monkeypatch):
    monkeypatch.setattr(matching.Matcher, "_may_be_lax", lambda *_: False)
    assert survey(db, 3)[1]
