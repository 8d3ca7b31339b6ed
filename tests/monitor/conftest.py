import contextlib

import pytest

from tests.monitor.rig import Rig, write_schedule


@pytest.fixture
def make_rig(tmp_path, redis_server):
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Rig(write_schedule(tmp_path, redis_server, **settings)))
