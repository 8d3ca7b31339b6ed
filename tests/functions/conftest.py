import pytest

from tests.functions.rig import Functions


@pytest.fixture(params=["sync", "async"])
def rig(request, redis_server):
    """Runs the test with a sync function, and again with an async one."""
    with Functions(redis_server, request.param) as rig:
        yield rig


@pytest.fixture
def sync_rig(redis_server):
    with Functions(redis_server) as rig:
        yield rig


@pytest.fixture
def origin(request):
    return request.getfixturevalue("sync_rig" if "sync_rig" in request.fixturenames else "rig").origin


@pytest.fixture
def reader(sync_rig):
    return sync_rig.process()
