import subprocess
import sys
from pathlib import Path

from tests.support.fleet import ROOT, environment


def test_the_values_of_a_django_app_come_back():
    """Django is configured once in a process, so these cases have their own."""
    cases = Path(__file__).with_name("django_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases]
    done = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
