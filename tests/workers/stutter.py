"""Loaded into a stack, it has every message delivered twice."""

from celery import Celery

_send = Celery.send_task


def _twice(*args, **options):
    _send(*args, **options)
    return _send(*args, **options)


Celery.send_task = _twice
