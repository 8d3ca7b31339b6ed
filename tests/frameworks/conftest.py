import pytest

from tests.frameworks.database import new_database
from tests.frameworks.worlds import Production, Sandboxed


@pytest.fixture
def production(redis_server):
    with Production(redis_server) as world:
        yield world


@pytest.fixture(params=[Production, Sandboxed], ids=["production", "sandbox"])
def world(request, redis_server):
    with request.param(redis_server) as world:
        yield world


@pytest.fixture
def database(postgres_url):
    """Products 1 to 20 each cost 10."""
    with new_database(postgres_url) as database:
        database.execute("CREATE TABLE product (id integer PRIMARY KEY, price integer)")
        database.execute("INSERT INTO product SELECT generate_series(1, 20), 10")
        yield database
