"""The app that `celery -A towline` finds, with the tasks that the settings name."""

import sys

from towline.workers.celery_app import celery_app
from towline.workers.garbage import settle
from towline.workers.loading import load
from towline.workers.worker import register

load()
app = celery_app()
register(app)
settle()

# Celery's own command line has imported Flower by now. `towline worker` spares itself that memory.
if "flower.options" in sys.modules:
    from towline.workers.monitor import guard_flower

    guard_flower()
