import json
from datetime import UTC, datetime, timedelta

import pytest

START = (datetime.now(UTC) + timedelta(hours=3)).replace(microsecond=0)


def write(path, window, keys=1000):
    item = {
        "origin": "db",
        "key": {"id": "int"},
        "python": "json:dumps",
        "ttl": "1d",
        "keep": list(range(keys)),
    }
    schedule = {
        "origins": {"db": {"rate": "5/s", "windows": [{"at": str(START - timedelta(minutes=20))} | window]}},
        "caches": {"item": item},
        "events": {"sale": {"at": str(START), "lead": "10m", "warm": {"item": "kept"}}},
    }
    path.write_text(json.dumps(schedule))
    return path


@pytest.mark.parametrize(
    ("window", "fits"),
    [
        ({"for": "5m", "closed": True}, True),
        ({"for": "19m", "closed": True}, False),
        ({"for": "1h", "rate": "1/s"}, False),
    ],
)
def test_plan_shows_a_window_and_counts_it_against_an_event(run, tmp_path, window, fits):
    path = write(tmp_path / "s.yaml", window)
    plan, _ = json.JSONDecoder().raw_decode(run("plan", "-s", path, "--json")[1])
    assert plan["events"][0]["fits"] is fits
    assert [each["closed"] for each in plan["origins"][0]["windows"]] == ["closed" in window]
    assert ("closed from" if "closed" in window else "rate 1/s from") in run("plan", "-s", path)[1]


def test_check_warns_of_a_lead_that_is_too_short_for_the_budget(run, tmp_path):
    path = write(tmp_path / "s.yaml", {"for": "12h", "closed": True, "lead": "10s"})
    assert "lengthen its `lead`" in run("check", "-s", path)[1]
