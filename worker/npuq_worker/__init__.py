"""The Celery worker: devices, sandboxes and supervision."""
