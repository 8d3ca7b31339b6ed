"""Puts `manage.py test` in sandboxes: `TEST_RUNNER = "warmer.testing.django.Runner"`."""

import contextlib
import unittest
import warnings
from typing import Any
from unittest import mock

from django.test.runner import DiscoverRunner, ParallelTestSuite

from warmer.reader.readers import everywhere
from warmer.testing.runs import sandbox_process, sandbox_test
from warmer.testing.sandboxes import is_open


class _Suite(unittest.TestSuite):
    """`--parallel` sends its processes suites of this class too."""

    def run(self, result: unittest.TestResult, debug: bool = False) -> unittest.TestResult:
        # The result alone is told where a test begins and ends: after `setUpClass`, around `setUp`.
        start_test, stop_test = result.startTest, result.stopTest

        def start(test: unittest.TestCase) -> None:
            present.enter_context(sandbox_test())
            start_test(test)

        def stop(test: unittest.TestCase) -> None:
            with present:
                stop_test(test)

        with contextlib.ExitStack() as present, mock.patch.multiple(result, startTest=start, stopTest=stop):
            return super().run(result, debug)


def _set_up_process(*_: object) -> None:
    """A spawned process runs this before it sets Django up. A forked one inherits the sandbox."""
    sandbox_process()


class _ParallelSuite(ParallelTestSuite):  # type: ignore[misc]
    process_setup = _set_up_process


class Runner(DiscoverRunner):  # type: ignore[misc]
    """To keep a runner of your own, inherit from both."""

    test_suite = _Suite
    parallel_test_suite = _ParallelSuite

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if not is_open():
            _warn_of_earlier_use()
        sandbox_process()
        super().__init__(*args, **kwargs)


def _warn_of_earlier_use() -> None:
    """Django runs `AppConfig.ready` before it looks at `TEST_RUNNER`."""
    if any(reader._attached for reader in everywhere):
        warnings.warn(
            "A cache was used while Django started, before the test runner could keep it from Redis. "
            'In the settings, add: if "test" in sys.argv: warmer.testing.sandbox_process()',
            RuntimeWarning,
            stacklevel=3,
        )
