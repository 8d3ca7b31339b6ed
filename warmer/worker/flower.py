"""Runs Flower. It has no interface for this, so every use of its internals stays in this module."""

import logging
import signal
import sys

from celery import Celery
from flower import command, urls
from flower.app import Flower
from tornado.options import options

from warmer.errors import WarmerError
from warmer.worker.tasks import attachment_of

log = logging.getLogger("warmer")

MAX_TASKS = 10_000  # about 40 MB
MAX_WORKERS = 500


def serve(app: Celery, *, address: str, port: int, login: str | None, url: str) -> None:
    """Serves until SIGINT or SIGTERM. `login` is `user:password`.

    Flower's own `FLOWER_*` variables apply, except those for where it listens and who may log in.
    """
    attachment_of(app).schedule()
    options.max_tasks, options.max_workers = MAX_TASKS, MAX_WORKERS
    options.purge_offline_workers = 300  # each restart of a worker brings a new name
    command.apply_env_options()
    options.address, options.port, options.unix_socket = address, port, ""
    options.basic_auth = [login] if login else []
    command.extract_settings()
    command.setup_logging()
    flower = Flower(capp=app, options=options, **urls.settings)
    try:
        flower.start_http_server()
    except OSError as error:
        raise WarmerError(f"Flower cannot listen at {url}: {error.strerror}") from error
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    log.info("flower is ready at %s", url, extra={"event": "ready", "url": url})
    try:
        flower.start()
    except KeyboardInterrupt:
        pass
    finally:
        flower.stop()
