"""The demo shop: its Python loaders, its database, and the Celery app that warms it."""

import os
from pathlib import Path

SCHEDULES = Path(__file__).resolve().parents[1] / "schedules"


def schedule_path() -> Path:
    return Path(os.environ.get("WARMER_SCHEDULE") or SCHEDULES)
