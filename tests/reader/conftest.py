import pytest

from tests.reader.rig import Rig
from tests.support import Proxy


@pytest.fixture(params=["sync", "async"])
def rig(request, redis_server):
    """Runs the test with `Reader`, and again with `AsyncReader`."""
    with Rig(redis_server, request.param) as rig:
        yield rig


@pytest.fixture
def sync_rig(redis_server):
    """For behaviour that lies wholly below the two readers."""
    with Rig(redis_server) as rig:
        yield rig


@pytest.fixture
def origin(request):
    return request.getfixturevalue("sync_rig" if "sync_rig" in request.fixturenames else "rig").origin


@pytest.fixture
def proxy(redis_server):
    with Proxy(redis_server) as proxy:
        yield proxy
