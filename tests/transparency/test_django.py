"""A process can configure Django only once, so the other files here run again in new ones."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SUITES = sorted(set(Path(__file__).parent.glob("test_*.py")) - {Path(__file__)})


@pytest.mark.parametrize("suite", SUITES, ids=lambda suite: suite.stem)
def test_the_same_holds_with_django(suite, postgres_url):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", suite],
        env=os.environ | {"SUITE_ORM": "django", "SUITE_DATABASE": postgres_url},
        capture_output=True,
        text=True,
        timeout=170,
    )
    assert done.returncode == 0, done.stdout + done.stderr
