"""Runs Flower, with the Caches page and warmer's metrics.

Flower has no interface for either, so every use of its internals stays in this module.
"""

import logging
import os
import signal
import sys
from pathlib import Path

from celery import Celery
from flower import command, urls
from flower.app import Flower
from flower.views import BaseHandler, monitor
from prometheus_client import generate_latest
from tornado import template, web
from tornado.options import options

from warmer.errors import WarmerError
from warmer.monitor import page
from warmer.monitor.metrics import SnapshotCollector
from warmer.monitor.observer import SharedObserver
from warmer.worker.events import EventListener
from warmer.worker.tasks import attachment_of

log = logging.getLogger("warmer")

MAX_TASKS = 10_000  # Flower would keep ten times as many
MAX_WORKERS = 500

_TAB = """<li class="nav-item">
  <a class="nav-link{% if active_tab == 'caches' %} active{% end %}" href="{{ reverse_url('caches') }}"
    {% if active_tab == 'caches' %}aria-current="page"{% end %}>Caches</a>
</li>"""

_PAGE = """{% extends "base.html" %}
{% block title %}Caches · Flower{% end %}
{% block navbar %}{% module Template("navbar.html", active_tab="caches") %}{% end %}
{% block container %}
<style>{% raw style %}</style>
<div class="w-page">
  <p class="w-notice" id="outdated" role="status"></p>
  <div id="snapshot" data-source="{{ reverse_url('caches-content') }}">{% raw content %}</div>
</div>
{% end %}
{% block extra_scripts %}<script>{% raw script %}</script>{% end %}"""


class _Templates(template.Loader):
    """Flower's, with one more page and a tab for it."""

    def _create_template(self, name: str) -> template.Template:
        source = _PAGE if name == "caches.html" else Path(self.root, name).read_text("utf-8")
        if name == "navbar.html":
            source = source.replace("</ul>", _TAB + "</ul>", 1)
        return template.Template(source, name=name, loader=self)


class _Content(BaseHandler):
    """What the page fetches to update itself."""

    @web.authenticated
    async def get(self) -> None:
        observer = self.settings["observer"]
        self.set_header("Cache-Control", "no-store")
        self.show(page.render(await observer.snapshot(), observer.schedule))

    def show(self, content: str) -> None:
        self.write(content)


class _Page(_Content):
    def show(self, content: str) -> None:
        style, script = ((page.TEMPLATES / name).read_text("utf-8") for name in ("page.css", "page.js"))
        self.render("caches.html", content=content, style=style, script=script)


class _Metrics(monitor.Metrics):
    """Open without a login, as Flower's own is."""

    async def get(self) -> None:
        snapshot = await self.settings["observer"].snapshot()
        await super().get()
        self.write(generate_latest(SnapshotCollector(snapshot)))


def serve(app: Celery, *, address: str, port: int, logins: list[str], url: str) -> None:
    """Serves until SIGINT or SIGTERM. Each of `logins` is `user:password`.

    Flower's own `FLOWER_*` variables apply, except those for where it listens.
    """
    observer = SharedObserver(attachment_of(app).schedule())
    # A pooled connection would go on sending commands to a former primary, which takes them in silence.
    app.conf.broker_pool_limit = 0
    options.max_tasks, options.max_workers = MAX_TASKS, MAX_WORKERS
    options.purge_offline_workers = 300  # each restart of a worker brings a new name
    os.environ.pop("FLOWER_PORT", None)  # not used, and Kubernetes sets it to a URL
    command.apply_env_options()
    options.address, options.port, options.unix_socket = address, port, ""
    options.basic_auth = logins
    command.extract_settings()
    command.setup_logging()
    urls.handlers[:0] = [
        web.url("/caches", _Page, name="caches"),
        web.url("/caches/content", _Content, name="caches-content"),
        web.url("/metrics", _Metrics),
    ]
    templates = _Templates(urls.settings["template_path"])
    flower = Flower(capp=app, options=options, observer=observer, template_loader=templates, **urls.settings)
    flower.events.run = EventListener(app, flower.events.on_event).run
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
        observer.close()
