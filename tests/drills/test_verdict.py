import math

import pytest

from drills.__main__ import main
from drills.actor import remove_fencing
from drills.figures import Read, busiest_second, count, latency
from drills.verdict import NONE, Measure, Report, at_least, at_most, proof, under
from warmer.store.connection import scripts

MET, MISSED = Measure("Failed reads", 0, NONE), Measure("Failed reads", 3, NONE)
PROVEN, UNPROVEN = proof("Kills", 20, 20), proof("Kills", 19, 20)


def test_a_value_on_the_limit_is_within_it_but_not_under_it():
    assert [target(5).met_by(5) for target in (at_most, at_least, under)] == [True, True, False]


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("target", [at_most, at_least, under])
def test_what_was_not_measured_meets_no_target(target, value):
    assert not target(5).met_by(value)


@pytest.mark.parametrize(
    ("warmer", "plain", "problem"),
    [
        ([MISSED, PROVEN], [], "missed: Failed reads is 3, target 0"),
        ([MET, UNPROVEN], [], "unproven: Kills is 19, target ≥ 20"),
        ([MET, PROVEN], [UNPROVEN], "unproven for cache-aside: Kills is 19, target ≥ 20"),
        ([MET], [], "has no proof of its fault"),
        ([PROVEN], [], "has no target"),
    ],
)
def test_a_drill_fails_unless_it_has_both_a_met_target_and_a_proven_fault(warmer, plain, problem):
    assert Report("drill", warmer, plain).problems() == [problem]


def passing(stage):
    return [MISSED if stage.plain else MET, PROVEN]


def missing(stage):
    return [MISSED, PROVEN]


def crashing(stage):
    raise TimeoutError("no primary")


DRILLS = {"passing": passing, "missing": missing, "crashing": crashing}


def test_cache_aside_is_shown_beside_warmer_but_not_held_to_its_targets(capsys):
    assert main(["passing"], DRILLS) == 0
    assert "| `passing` | Failed reads | 0 | 0 | 3 |" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "shown"), [("missing", "3 **missed**"), ("crashing", "no primary")])
def test_a_miss_or_a_crash_fails_the_run_and_the_other_drills_still_run(name, shown, capsys):
    assert main([name, "passing"], DRILLS) == 1
    printed = capsys.readouterr().out
    assert shown in printed
    assert "`passing`" in printed


def test_an_unknown_name_is_refused_with_the_choices(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["pasing"], DRILLS)
    assert "choose from passing, missing, crashing" in capsys.readouterr().err


def test_the_busiest_second_may_straddle_a_tick_of_the_clock():
    assert busiest_second([5.0, 1.2, 0.8, 0.9, 1.1, 1.8]) == 4


def test_latency_counts_from_when_a_read_was_due():
    reads = [Read("s", 1, 0.0, 0.0, 0.001, "local")] * 99 + [Read("s", 1, 0.0, 0.499, 0.5, "local")]
    assert (latency(reads, 0.99), latency(reads, 1.0)) == (1, 500)
    assert math.isnan(latency([], 0.99))


def test_a_record_of_like_reads_counts_as_all_of_them():
    assert count([Read("s", 1, 0, 0, 0, "local", times=40), Read("s", 1, 0, 0, 0, "redis")]) == 41


def test_taking_out_fencing_changes_the_commit_script_and_no_other(monkeypatch):
    original = scripts.script
    monkeypatch.setattr(scripts, "script", original)  # so that it is put back
    remove_fencing()
    assert scripts.script("commit").sha != original("commit").sha
    assert scripts.script("lease") == original("lease")
