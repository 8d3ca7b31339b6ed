"""`warmer beat`, `worker` and `flower`: one part of the system each."""

import enum
import gc
import logging
import os
import pkgutil
import signal
import socket
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warmer.cli import dashboard, logs, private_redis
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption
from warmer.cli.logs import LogFormat, LogFormatOption, LogLevel, LogLevelOption
from warmer.cli.metrics_port import Address, MetricsPortOption, address_of, serve_metrics

if TYPE_CHECKING:
    from celery import Celery


class WorkerPool(enum.StrEnum):
    THREADS = "threads"
    PREFORK = "prefork"


AppOption = Annotated[
    str | None,
    typer.Option(
        "-A",
        "--app",
        envvar="WARMER_APP",
        metavar="MODULE:NAME",
        help="Your own Celery app, given to warmer.worker.attach(). Its broker and schedule are used.",
    ),
]
PoolOption = Annotated[
    WorkerPool, typer.Option(help="prefork suits loaders that compute more than they wait.")
]
ConcurrencyOption = Annotated[
    int | None,
    typer.Option("-c", "--concurrency", min=1, help="Tasks at once.  [default: 32; for prefork, one a core]"),
]


def _prepare(
    part: str,
    path: Path,
    reference: str | None,
    style: LogFormat,
    level: LogLevel,
    metrics: Address | None = None,
) -> "Celery":
    """The app, with everything checked that would otherwise end in a traceback from Celery."""
    from celery import signals

    from warmer.config import load_schedule
    from warmer.worker import create_app
    from warmer.worker.publisher import Publisher
    from warmer.worker.tasks import attachment_of

    def configure_logs(**_: object) -> None:
        logs.configure(part, style, level)

    configure_logs()
    app = _import_app(reference) if reference else create_app(load_schedule(path))
    private_redis.require_running(attachment_of(app).schedule())
    configure_logs()  # again, since a `setup` hook may have replaced the handlers
    publisher = Publisher(app)
    publisher.check()
    publisher.close()
    if metrics:
        serve_metrics(metrics, attachment_of(app).schedule())
    signals.setup_logging.connect(configure_logs, weak=False)  # a receiver keeps Celery off the logs
    return app


def _import_app(reference: str) -> "Celery":
    from celery import Celery

    try:
        app = pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise typer.BadParameter(f"cannot import {reference!r}: {error}", param_hint="--app") from error
    if not isinstance(app, Celery):
        raise typer.BadParameter(f"{reference!r} is not a Celery app (write MODULE:NAME)", param_hint="--app")
    return app


def beat(
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
    app: AppOption = None,
    metrics_port: MetricsPortOption = None,
    log_format: LogFormatOption = LogFormat.TEXT,
    log_level: LogLevelOption = LogLevel.INFO,
) -> None:
    """Run a scheduler, which tells the workers what is due. Any number may run."""
    celery = _prepare("beat", schedule, app, log_format, log_level, address_of(metrics_port))
    celery.Beat(scheduler="warmer.worker:Scheduler", quiet=True, redirect_stdouts=False).run()


def worker(
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
    pool: PoolOption = WorkerPool.THREADS,
    concurrency: ConcurrencyOption = None,
    metrics_port: MetricsPortOption = None,
    log_format: LogFormatOption = LogFormat.TEXT,
    log_level: LogLevelOption = LogLevel.INFO,
) -> None:
    """Run a worker, which loads the keys that are due. Any number may run."""
    from celery import signals

    celery = _prepare("worker", schedule, None, log_format, log_level, address_of(metrics_port))
    if os.geteuid() == 0:  # one line, for Celery's eight about an option that this command lacks
        warnings.filterwarnings("ignore", "You're running the worker with superuser")
        logging.getLogger("warmer").warning("loaders run as root here", extra={"event": "root"})
    hang_up = signal.getsignal(signal.SIGHUP)

    def end_on_hang_up(**_: object) -> None:
        # Celery would start again in place, and so outlive the terminal that was closed.
        ending = signal.SIG_IGN if hang_up is signal.SIG_IGN else signal.getsignal(signal.SIGTERM)
        signal.signal(signal.SIGHUP, ending)

    signals.worker_ready.connect(end_on_hang_up, weak=False)
    running = celery.Worker(
        hostname=f"warmer-{os.getpid()}@{socket.gethostname()}",
        pool_cls=pool.value,
        concurrency=concurrency or (os.cpu_count() if pool is WorkerPool.PREFORK else None),
        quiet=True,
        redirect_stdouts=False,
    )
    # A batch makes thousands of short-lived tuples, which the collector would walk several times.
    gc.set_threshold(50_000)
    running.start()
    raise typer.Exit(running.exitcode or 0)


def flower(
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
    address: dashboard.AddressOption = dashboard.ADDRESS,
    port: dashboard.PortOption = dashboard.PORT,
    login: dashboard.LoginOption = None,
    app: AppOption = None,
    log_format: LogFormatOption = LogFormat.TEXT,
    log_level: LogLevelOption = LogLevel.INFO,
) -> None:
    """Run Flower, the dashboard."""
    dashboard.hide_login(login)
    place = dashboard.Dashboard(address, port, login)
    place.check()

    from warmer.worker.flower import serve

    celery = _prepare("flower", schedule, app, log_format, log_level)
    serve(celery, address=address, port=port, logins=place.logins, url=place.url)
