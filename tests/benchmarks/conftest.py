import gc

import pytest


@pytest.fixture(autouse=True)
def _quick_collections():
    """A full collection of the test run's objects can stall a reader until it distrusts its local copies."""
    gc.freeze()
    yield
    gc.unfreeze()
