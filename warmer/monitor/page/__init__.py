"""The content of the Caches page. The templates escape every value, so keys and errors stay text."""

from pathlib import Path

from tornado.template import Loader

from warmer.config import Schedule, format_duration
from warmer.monitor import words
from warmer.monitor.incidents import incidents
from warmer.monitor.page import charts
from warmer.monitor.snapshot import Recent, Snapshot

_TEMPLATES = Path(__file__).parent / "templates"

STYLE = "".join((_TEMPLATES / name).read_text("utf-8") for name in ("page.css", "caches.css"))
SCRIPT = "".join((_TEMPLATES / name).read_text("utf-8") for name in ("morph.js", "page.js"))

_loader = Loader(
    str(_TEMPLATES),
    whitespace="oneline",
    namespace={"words": words, "charts": charts, "duration": format_duration},
)


def render(template: str, **values: object) -> str:
    return _loader.load(template).generate(**values).decode()


def overview(snapshot: Snapshot, schedule: Schedule) -> str:
    rows = [(cache, words.cache_label(cache, snapshot)) for cache in snapshot.caches]
    recents = [cache.recent for cache in snapshot.caches]
    return render(
        "snapshot.html",
        snapshot=snapshot,
        schedule=schedule,
        now=snapshot.at,
        incidents=incidents(snapshot),
        rows=sorted(rows, key=lambda row: (row[1].tone != "bad", row[0].name)),
        recent=Recent(*(sum(getattr(each, name) for each in recents) for name in vars(Recent()))),
    )
