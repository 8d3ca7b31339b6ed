"""Puts a pytest run in sandboxes: `addopts = "-p warmer.testing.pytest"`."""

from collections.abc import Iterator

import pytest

from warmer.testing.runs import sandbox_process, sandbox_test
from warmer.testing.sandboxes import Sandbox


def pytest_addoption() -> None:
    """The first hook that a plugin gets: before any conftest, and before pytest-django sets Django up."""
    sandbox_process()


# Apart from `caches`, so that a project's own fixture of that name does not turn it off.
@pytest.fixture(autouse=True)
def _warmer_sandbox() -> Iterator[Sandbox]:
    with sandbox_test() as caches:
        yield caches


@pytest.fixture
def caches(_warmer_sandbox: Sandbox) -> Sandbox:
    """This test's sandbox."""
    return _warmer_sandbox
