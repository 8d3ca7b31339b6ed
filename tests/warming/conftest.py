import contextlib

import pytest

from tests.warming.rig import Origin, Rig


@pytest.fixture
def rig(redis_server):
    with contextlib.ExitStack() as stack:
        yield Rig(redis_server, stack)


@pytest.fixture
def origin(rig):
    origin = Origin()
    yield origin
    origin.gate.set()
