"""A process can configure Django only once, so each suite runs in a new one."""

import os
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

HERE = Path(__file__).parent


def run_suite(name, **environment):
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"]
    return subprocess.run(
        [sys.executable, "-m", "pytest", *options, HERE / name],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=150,
    )


@pytest.fixture
def database_url(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE watched")
        yield postgres_url.rpartition("/")[0] + "/watched"
        admin.execute("DROP DATABASE watched WITH (FORCE)")


def test_django_is_followed_on_sqlite(tmp_path):
    done = run_suite("django_suite.py", SUITE_DATABASE=f"sqlite:///{tmp_path}/shop.db")
    assert done.returncode == 0, done.stdout + done.stderr


def test_django_is_followed_on_postgres(database_url):
    done = run_suite("django_suite.py", SUITE_DATABASE=database_url)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_schema_of_django_tenants_is_known(database_url):
    done = run_suite("tenants_suite.py", SUITE_DATABASE=database_url)
    assert done.returncode == 0, done.stdout + done.stderr
