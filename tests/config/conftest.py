import textwrap
from pathlib import Path

import pytest

from warmer.config import load_schedule
from warmer.errors import ScheduleError


@pytest.fixture
def shop(monkeypatch):
    monkeypatch.delenv("SHOP_REDIS", raising=False)
    monkeypatch.delenv("SHOP_TOKEN", raising=False)
    return Path(__file__).with_name("shop.yaml")


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads text or bytes as the file s.yaml."""
    monkeypatch.chdir(tmp_path)

    def load(content):
        Path("s.yaml").write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
        return load_schedule("s.yaml")

    return load


@pytest.fixture
def faults(load):
    def faults(content):
        with pytest.raises(ScheduleError) as caught:
            load(content)
        assert all(fault.remedy for fault in caught.value.faults)
        assert caught.value.__context__ is None or caught.value.__suppress_context__
        return [str(fault) for fault in caught.value.faults]

    return faults
