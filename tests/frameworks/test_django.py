"""A process can configure Django only once, so each suite runs in a new one."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.frameworks.database import new_database
from tests.support.fleet import environment

SUITES = sorted((Path(__file__).parent / "django_suites").glob("*_suite.py"))


@pytest.mark.parametrize("suite", SUITES, ids=lambda path: path.stem)
def test_a_django_suite_passes(suite, postgres_url):
    with new_database(postgres_url) as database:
        done = subprocess.run(
            [
                sys.executable,
                "-m",
                "pytest",
                "-q",
                "--tb=short",
                "-p",
                "no:cacheprovider",
                "-p",
                "timeout",
                suite,
            ],
            env=environment(SUITE_DATABASE=database.url, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"),
            capture_output=True,
            text=True,
            timeout=150,
        )
    assert done.returncode == 0, done.stdout + done.stderr
