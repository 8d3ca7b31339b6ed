"""Runs Flower, with the Caches page and warmer's metrics.

Flower has no interface for either, so every use of its internals stays in this module.
"""

import contextlib
import json
import logging
import os
import re
import signal
import sys
from pathlib import Path
from typing import Any

from celery import Celery
from flower import command, urls
from flower.app import Flower
from flower.utils.tasks import iter_tasks
from flower.views import BaseHandler, monitor
from prometheus_client import generate_latest
from tornado import template, web
from tornado.options import options

from warmer.config import CacheSettings, Schedule
from warmer.errors import WarmerError
from warmer.monitor import page
from warmer.monitor.metrics import SnapshotCollector
from warmer.monitor.observer import SharedObserver
from warmer.monitor.page.details import Details, Task
from warmer.worker.events import EventListener
from warmer.worker.tasks import attachment_of

log = logging.getLogger("warmer")

MAX_TASKS = 10_000  # Flower would keep ten times as many
MAX_WORKERS = 500
_TASKS_SHOWN = 6

_TAB = """<li class="nav-item">
  <a class="nav-link{% if active_tab == 'caches' %} active{% end %}" href="{{ reverse_url('caches') }}"
    {% if active_tab == 'caches' %}aria-current="page"{% end %}>Caches</a>
</li>"""

# Before Flower 2.2, a page cannot set its title.
_HEAD = """<title>{% block title %}Flower{% end %}</title>
<link rel="icon" href="{{ static_url('favicon.ico') }}">"""

_PAGE = """{% extends "base.html" %}
{% block title %}Caches · Flower{% end %}
{% block navbar %}{% module Template("navbar.html", active_tab="caches") %}{% end %}
{% block container %}
<style>{% raw style %}</style>
<div class="w-page">
  <p class="w-notice" id="outdated" role="status"></p>
  <div id="snapshot" data-source="{{ reverse_url('caches') }}"
    data-token="{{ handler.xsrf_token }}">{% raw content %}</div>
</div>
{% end %}
{% block extra_scripts %}<script>(() => { {% raw script %} })();</script>{% end %}"""

# Flower offers these for every worker, and they fail on one that cannot do them, such as warmer's own.
_CAN_GROW = "'prefork' in worker['stats'].get('pool', {}).get('implementation', '')"
_CONTROLS = {
    r'<li>\s*<\w+ id="worker-pool-restart".*?</li>': (
        f"{_CAN_GROW} and worker.get('conf', {{}}).get('worker_pool_restarts')"
    ),
    r'<div class="[^"]*">\s*<label for="min-autoscale"(?:(?!</?div).|<div.*?</div>)*</div>': (
        "worker['stats'].get('autoscaler')"
    ),
    r'<section class="worker-panel worker-controls-panel" aria-labelledby="pool-.*?</section>': _CAN_GROW,
    r"<form[^>]*>\s*<legend[^>]*>Pool size control.*?</form>": _CAN_GROW,  # the same, in Flower 2.0
}


class _Flower(Flower):
    @property
    def broker_uri_with_password(self) -> str:
        """For the Broker page. Flower's own keeps the first password or token for ever."""
        with self.capp.connection() as connection:
            return str(connection.as_uri(include_password=True))


class _Templates(template.Loader):
    """Flower's, with one more page and a tab for it, and without the controls that would fail."""

    def _create_template(self, name: str) -> template.Template:
        source = _PAGE if name == "caches.html" else Path(self.root, name).read_text("utf-8")
        if name == "base.html":
            source = source.replace("<title>Flower</title>", _HEAD)
        if name == "navbar.html":
            source = source.replace('<li class="nav-item', _TAB + '<li class="nav-item', 1)
        for control, condition in _CONTROLS.items() if name == "worker.html" else ():
            source = re.sub(control, rf"{{% if {condition} %}}\g<0>{{% end %}}", source, flags=re.DOTALL)
        return template.Template(source, name=name, loader=self)


class _Private(BaseHandler):
    def prepare(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.clear_header("Access-Control-Allow-Origin")  # with no login, an older Flower lets any site read

    def cache(self, name: str) -> CacheSettings:
        schedule: Schedule = self.settings["observer"].schedule
        if name not in schedule.caches:
            raise web.HTTPError(404)
        return schedule.caches[name]


class _Content(_Private):
    """What the page fetches to update itself."""

    @web.authenticated
    async def get(self) -> None:
        observer = self.settings["observer"]
        self.show(page.overview(await observer.snapshot(), observer.schedule))

    def show(self, content: str) -> None:
        self.write(content)


class _Page(_Content):
    def show(self, content: str) -> None:
        self.render("caches.html", content=content, style=page.STYLE, script=page.SCRIPT)


class _Details(_Private):
    @web.authenticated
    async def get(self, name: str) -> None:
        cache, snapshot = self.cache(name), await self.settings["observer"].snapshot()
        status = next((each for each in snapshot.caches if each.name == name), None)
        self.write(await self.settings["details"].of_cache(cache, status, self._tasks(name)))

    def _tasks(self, cache: str) -> list[Task]:
        events, found = self.application.events, []
        for job in ("refresh", "resolve"):
            for identity, task in iter_tasks(
                events, _TASKS_SHOWN, type=f"{job}:{cache}", sort_by="-received"
            ):
                link, outcome = self.reverse_url("task", identity), task.exception or task.result or ""
                found.append(Task(link, job, task.state, task.received or 0.0, outcome))
        return sorted(found, key=lambda task: task.at, reverse=True)[:_TASKS_SHOWN]


class _Explanation(_Private):
    """Takes its key from the body, because addresses are logged."""

    @web.authenticated
    async def post(self, name: str) -> None:
        try:
            question = json.loads(self.request.body)
        except (ValueError, RecursionError):
            question = None
        if not isinstance(question, dict) or not isinstance(key := question.get("key"), str):
            raise web.HTTPError(400, 'the body must be {"key": "..."}')
        self.write(await self.settings["details"].of_key(self.cache(name), key, bool(question.get("listed"))))


class _Metrics(monitor.Metrics):
    """Open without a login, as Flower's own is."""

    async def get(self) -> None:
        snapshot = await self.settings["observer"].snapshot()
        await super().get()
        self.write(generate_latest(SnapshotCollector(snapshot)))


def _ask_again_for_other_letters() -> None:
    """Flower's comparison of logins raises TypeError for text that is not ASCII."""
    check = BaseHandler.get_current_user

    def get_current_user(handler: BaseHandler) -> Any:
        try:
            return check(handler)
        except TypeError:
            raise web.HTTPError(401) from None

    BaseHandler.get_current_user = get_current_user


def _inspect_running_workers(app: Celery, flower: Flower) -> None:
    """Flower warns of each question that no worker answers, as when they start together, so ping first."""
    with contextlib.suppress(Exception):  # the event listener reports a broker that is down
        if app.control.ping(timeout=options.inspect_timeout / 1000, limit=1):
            flower.io_loop.add_callback(flower.update_workers)


def serve(app: Celery, *, address: str, port: int, logins: list[str], url: str) -> None:
    """Serves until SIGINT or SIGTERM. Each of `logins` is `user:password`.

    Flower's own `FLOWER_*` variables apply, except those for where it listens.
    """
    schedule = attachment_of(app).schedule()
    observer, details = SharedObserver(schedule), Details(schedule)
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
    _ask_again_for_other_letters()
    urls.handlers[:0] = [
        web.url("/", _Page),
        web.url("/caches", _Page, name="caches"),
        web.url("/caches/content", _Content),
        web.url("/caches/details/(.+)", _Details),
        web.url("/caches/explain/(.+)", _Explanation),
        web.url("/metrics", _Metrics),
    ]
    templates = _Templates(urls.settings["template_path"])
    ours = {"observer": observer, "details": details, "template_loader": templates, "compress_response": True}
    flower = _Flower(capp=app, options=options, **ours, **urls.settings)
    if prefix := (options.url_prefix or "").strip("/"):
        flower.add_handlers(
            ".*",
            [(f"/(?:{re.escape(prefix)})?", web.RedirectHandler, {"url": f"/{prefix}/", "permanent": False})],
        )
    flower.events.run = EventListener(app, flower.events.on_event).run
    try:
        flower.listen(port, address, ssl_options=flower.ssl_options, xheaders=options.xheaders)
    except OSError as error:
        raise WarmerError(f"Flower cannot listen at {url}: {error.strerror}") from error
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    log.info("flower is ready at %s", url, extra={"event": "ready", "url": url})
    try:
        # Not `flower.start()`: in Flower 2.0 that would listen again.
        flower.events.start()
        flower.started = True
        flower.io_loop.run_in_executor(None, _inspect_running_workers, app, flower)
        flower.io_loop.start()
    except KeyboardInterrupt:
        pass
    finally:
        flower.stop()
        observer.close()
        details.close()
