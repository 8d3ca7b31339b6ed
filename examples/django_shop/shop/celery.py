import os

from celery import Celery

import warmer.worker
from shop.settings import BASE_DIR

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")

app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
warmer.worker.attach(app, BASE_DIR / "schedules")
