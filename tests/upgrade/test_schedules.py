"""Schedules written for 0.1.0 stay valid."""

import json
import subprocess

import pytest


@pytest.mark.parametrize(
    "project", [".", "examples/dashboard", "examples/django_shop", "examples/tenants_api"]
)
def test_a_schedule_of_the_old_release_passes_the_new_check(deployment, old, new, project, monkeypatch):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "shop.settings")
    monkeypatch.setenv("CRM_URL", deployment.api.url)
    assert "is valid" in deployment.cli(new, "check", cwd=old.folder / project)


def test_a_project_from_the_old_init_passes_the_new_check_and_stays_warm(deployment, old, new, tmp_path):
    deployment.cli(old, "init", cwd=tmp_path)
    deployment.cli(old, "warm", "greeting", cwd=tmp_path)

    assert "is valid" in deployment.cli(new, "check", cwd=tmp_path)
    result = json.loads(deployment.cli(new, "get", "greeting", "world", "--json", cwd=tmp_path))
    assert (result["value"]["text"], result["source"]) == ("Hello, world!", "redis")


def test_a_process_that_finds_the_wrong_release_refuses_to_run(old, new, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(new.folder))
    done = subprocess.run(old.command("warmer", "--help"), capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "wrong release" in done.stderr
