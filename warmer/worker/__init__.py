"""warmer on Celery: the app, the beat scheduler and the task that workers run."""

from warmer.worker.app import create_app
from warmer.worker.scheduler import Scheduler
from warmer.worker.tasks import attach

__all__ = ["Scheduler", "attach", "create_app"]
