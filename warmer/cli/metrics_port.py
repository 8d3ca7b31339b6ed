"""`--metrics-port`: the fleet's Prometheus metrics from a beat or a worker, so that they need no Flower."""

import logging
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from warmer.errors import WarmerError

if TYPE_CHECKING:
    from prometheus_client import Metric

    from warmer.config import Schedule

log = logging.getLogger("warmer")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


MetricsPortOption = Annotated[
    str | None,
    typer.Option(
        metavar="[HOST:]PORT", help="Serve the fleet's Prometheus metrics, on 127.0.0.1 unless HOST is given."
    ),
]


def address_of(text: str | None) -> Address | None:
    if text is None:
        return None
    found = re.fullmatch(r"(?:([\w.-]+):|\[([0-9A-Fa-f:.]+)\]:)?([0-9]{1,5})", text, re.ASCII)
    if not found or not 0 < int(found[3]) < 65536:
        problem = f"{text!r} is not a port (write 9808, 0.0.0.0:9808 or [::]:9808)"
        raise typer.BadParameter(problem, param_hint="--metrics-port")
    return Address(found[1] or found[2] or "127.0.0.1", int(found[3]))


def serve_metrics(address: Address, schedule: "Schedule") -> None:
    """On threads of its own, until the process ends. The figures are Redis's, so a pool's are in them."""
    import asyncio
    import threading

    from prometheus_client import CollectorRegistry, start_http_server
    from prometheus_client.registry import Collector

    from warmer import threads
    from warmer.monitor.metrics import SnapshotCollector
    from warmer.monitor.observer import SharedObserver

    observer, one_at_a_time = SharedObserver(schedule), threading.Lock()

    class Fleet(Collector):
        def collect(self) -> Iterator["Metric"]:
            with one_at_a_time:
                snapshot = asyncio.run(observer.snapshot())
            return SnapshotCollector(snapshot).collect()

    registry = CollectorRegistry()
    registry.register(Fleet())
    try:
        server, _ = start_http_server(address.port, address.host, registry)
    except (OSError, UnicodeError) as error:
        observer.close()
        cause = getattr(error, "strerror", None) or "that is no host's name"
        raise WarmerError(f"cannot serve metrics at {address}: {cause} (change --metrics-port)") from error
    threads.after_fork(server.socket.close)  # or a child that outlived its parent would keep the port
    log.info("metrics are at http://%s/metrics", address, extra={"event": "metrics"})
