import json
from importlib.metadata import version

import pytest

from warmer.config import json_schema, load_schedule


def test_the_version_is_the_installed_one(run):
    assert run("--version") == (0, f"warmer {version('warmer')}\n")


def test_schema_prints_json(run):
    status, output = run("schema")
    assert (status, json.loads(output)) == (0, json_schema())


@pytest.mark.parametrize("place", ["schedules", "config/my caches.yaml"])
def test_init_writes_a_schedule_with_a_kept_key_and_says_what_to_do_next(run, tmp_path, place):
    status, output = run("init", "-s", place)
    assert status == 0
    assert "warmer up" in output
    assert load_schedule(place).caches["greeting"].keep.declared
    assert place in (tmp_path / "tasks/celery.py").read_text()


@pytest.mark.parametrize("existing", ["tasks/loaders.py", "tasks.py", "schedules/mine.yml"])
def test_init_writes_nothing_where_it_would_replace_or_hide_a_file(run, tmp_path, existing):
    path = tmp_path / existing
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    status, output = run("init")
    assert status == 1
    assert existing in output
    assert [each.read_text() for each in tmp_path.rglob("*") if each.is_file()] == ["mine"]
