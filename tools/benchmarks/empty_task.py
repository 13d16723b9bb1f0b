"""The floor under any service on Celery: a task that does nothing, and its result."""

import os
import subprocess
import sys
from contextlib import contextmanager

from celery import Celery


def nothing():
    pass


def make_app(redis_url):
    app = Celery(broker=redis_url, backend=redis_url, set_as_current=False)
    app.task(nothing, name="nothing", shared=False)
    return app


@contextmanager
def empty_task(redis_url):
    """Yields a function that sends the task to a worker process and waits for its result."""
    environment = os.environ | {"REDIS_URL": redis_url, "PYTHONWARNINGS": "ignore"}
    with subprocess.Popen([sys.executable, "-m", __name__], env=environment, stdout=subprocess.DEVNULL) as worker:
        try:
            with make_app(redis_url) as app:

                def round_trip():
                    app.send_task("nothing").get(timeout=120)

                round_trip()
                yield round_trip
        finally:
            worker.terminate()


if __name__ == "__main__":
    app = make_app(os.environ["REDIS_URL"])
    app.set_current()
    quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat", "--loglevel", "error"]
    app.start(["--quiet", "worker", "--pool", "solo", *quiet])
