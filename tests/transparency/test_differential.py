"""Promise P11, by the oracle in differential.py. For more seeds than these, set SEEDS=100."""

import functools
import os
from collections import Counter

import pytest

from tests.transparency.differential import Run
from warmer.reader.caller_load import CallerLoad

SEEDS = range(int(os.environ.get("SEEDS", "5")))
STEPS = 300

# Random steps include some that SQLAlchemy frowns on, such as deleting a row that is gone.
pytestmark = pytest.mark.filterwarnings("ignore::sqlalchemy.exc.SAWarning")


@pytest.fixture(scope="module")
def play(shared_redis, make_database):
    def play(seed):
        with Run(shared_redis, make_database, seed) as run:
            run.play(STEPS)
        print(seed, dict(run.tally), Counter(breach.rule for breach in run.breaches))
        return run

    return play


@pytest.fixture(scope="module")
def played(play):
    return functools.cache(play)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_cached_function_gives_what_the_uncached_one_would(played, seed):
    breaches = played(seed).breaches
    assert not breaches, str(breaches[0])


def test_those_runs_were_cached_and_met_every_kind_of_failure(played):
    tally = sum((played(seed).tally for seed in SEEDS), Counter())
    assert tally["hits"] >= tally["calls"] / 5
    assert tally["stored"] >= tally["loads"] / 6
    assert tally["stored in a transaction"] >= len(SEEDS)
    assert tally["DoesNotExist"] or tally["NoResultFound"]
    assert {"KeyError", "ConnectionResetError", "OperationalError", "stale", "overtaken"} <= tally.keys()


def test_the_oracle_finds_uncommitted_values_without_the_transaction_rule(play, monkeypatch):
    monkeypatch.setattr(CallerLoad, "_allow_for", lambda load, usage: None)
    assert any(breach.rule == "uncommitted" for seed in SEEDS for breach in play(seed).breaches)


def test_the_oracle_finds_undone_invalidations_without_the_snapshot_half_of_the_rule(play, monkeypatch):
    def allow_for_writes(load, usage):
        load._private |= usage.uncommitted or usage.outdated

    monkeypatch.setattr(CallerLoad, "_allow_for", allow_for_writes)
    breaches = next(filter(None, (play(seed).breaches for seed in SEEDS)), [])
    assert {breach.rule for breach in breaches} == {"invalidated"}
