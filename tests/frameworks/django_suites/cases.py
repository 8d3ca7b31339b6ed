"""Django's `TestCase`, for tests that are functions."""

import unittest

from django.test import TestCase

import warmer.testing


def inside_a_test_case(scenario, set_up_data=lambda: None):
    """The scenario's result, in a sandbox and in the transactions of a `TestCase`."""

    class Case(TestCase):
        @classmethod
        def setUpTestData(cls):
            set_up_data()

        def runTest(self):
            with warmer.testing.sandbox():
                seen.append(scenario())

    seen, result = [], unittest.TestResult()
    unittest.TestSuite([Case()]).run(result)
    assert result.wasSuccessful(), result.errors + result.failures
    return seen[0]
