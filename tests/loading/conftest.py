from tests.warming.conftest import origin, rig

__all__ = ["origin", "rig"]
