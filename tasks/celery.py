"""For Celery's own commands, such as `celery -A tasks worker`. `warmer up` does not need it."""

from tasks import schedule_path
from warmer.worker import create_app

app = create_app(schedule_path())
