"""The periodic schedule, run by Celery beat."""
