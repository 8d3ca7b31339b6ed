"""Which port Flower gets."""

import pytest

from warmer.cli import dashboard
from warmer.errors import WarmerError


@pytest.mark.parametrize("command", ["flower", "up"])
@pytest.mark.parametrize(("value", "port"), [("tcp://127.0.0.1:80", 5555), ("6000", 6000), ("", 5555)])
def test_the_address_that_kubernetes_puts_in_the_variable_is_no_port(
    run, tmp_path, monkeypatch, command, value, port
):
    def stop(place):  # before it would listen on a port that is not this test's
        raise WarmerError(f"would listen on {place.port}.")

    (tmp_path / "schedule.yaml").write_text("redis: redis://127.0.0.1:9")
    monkeypatch.setattr(dashboard.Dashboard, "check", stop)
    monkeypatch.setenv("WARMER_FLOWER_PORT", value)
    assert f"would listen on {port}." in run(command, "-s", tmp_path / "schedule.yaml")[1]


@pytest.mark.parametrize("value", ["0", "65536", "http"])
def test_any_other_value_that_is_no_port_is_refused(run, value):
    status, output = run("flower", "--port", value)
    assert status == 2 and "is not a port" in output
