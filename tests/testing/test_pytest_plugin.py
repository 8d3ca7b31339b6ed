"""Real pytest runs of an app that reads its caches at every stage."""

import pytest

APP = """
import atexit, os
import warmer

reader = warmer.Reader(redis=os.environ["REDIS_URL"])
rows = {"tea": 1}

@reader.cached(ttl="1h", name="price")
def price(item: str) -> int:
    return rows[item]

@reader.cached(ttl="1h", background=True)
def total() -> int:
    return sum(rows.values())

assert price("tea") == total() == 1
atexit.register(price.clear)
"""

CONFTEST = """
import pytest
from app import price, rows

@pytest.fixture(scope="session", autouse=True)
def stocked():
    rows["tea"] = 2
    price.invalidate("tea")
    assert price("tea") == 2
    yield
    assert price.clear()

@pytest.fixture(scope="class")
def class_rows(request):
    rows["mate"] = request.cls.mate
    return price("mate")

@pytest.fixture(autouse=True)
def coffee():
    rows["coffee"] = 6
    assert price.lookup("coffee").source == "origin"
    yield
    assert price.lookup("coffee").source == "local"

def pytest_unconfigure():
    assert price.clear()
"""

TESTS = """
import unittest
import pytest
import warmer.testing
from app import price, rows

@pytest.mark.parametrize("amount", [price("tea") + 2, 4, 5])
def test_each_starts_empty(caches, amount):
    assert caches is warmer.testing.current()
    rows["tea"] = amount
    assert price("tea") == price("tea") == amount
    assert caches.loads == [("price", "coffee"), ("price", "tea")]

@pytest.mark.parametrize("amount", [7, 8])
def test_without_the_fixture(amount):
    rows["tea"] = amount
    assert price("tea") == amount

class TestOne:
    mate = 1
    def test_the_class_fixture_read_its_own_rows(self, class_rows):
        assert class_rows == self.mate

class TestAnother(TestOne):
    mate = 2

class TestOwnFixture:
    @pytest.fixture
    def caches(self):
        return "something else"

    @pytest.mark.parametrize("amount", [7, 8])
    def test_it_still_starts_empty(self, caches, amount):
        rows["tea"] = amount
        assert price("tea") == amount

class Cases(unittest.TestCase):
    def test_unittest(self):
        assert warmer.testing.current().loads == [("price", "coffee")]
"""

SETTING = '[tool.pytest.ini_options]\naddopts = "-p warmer.testing.pytest"\n'


@pytest.mark.parametrize("options", [(), ("-p", "xdist", "-n", "2")], ids=["serial", "xdist"])
def test_one_setting_keeps_a_whole_run_from_redis(project, options):
    project.write({"pyproject.toml": SETTING, "app.py": APP, "conftest.py": CONFTEST, "test_app.py": TESTS})
    output = project.run("-m", "pytest", "-W", "error", *options)
    assert "10 passed" in output and "Traceback" not in output


def test_without_the_setting_that_app_reaches_redis(project):
    project.write({"app.py": APP, "test_app.py": "import app\ndef test_rows(): assert app.rows"})
    assert "1 passed" in project.run("-m", "pytest", connects=True)
