"""`npuq worker`."""

import hashlib
import itertools
import re
import signal
import socket
import threading
import time
from contextlib import closing
from typing import Annotated

import typer

from npuq.errors import ConfigurationError
from npuq_pool.errors import Unavailable
from npuq_pool.logs import configure_logging
from npuq_pool.settings import Settings, load_settings
from npuq_pool.store import Store
from npuq_worker.host import Host, no_devices
from npuq_worker.worker import Worker

_REDIS_PATIENCE_SECONDS = 10


def worker(
    name: Annotated[str | None, typer.Option(help="Its name in the pool. Default: the host's.")] = None,
    devices: Annotated[str | None, typer.Option(help="The NPUs to offer, such as 0,1, or none. Default: all.")] = None,
    sandbox: Annotated[str | None, typer.Option(help="docker (the default) or process.")] = None,
) -> None:
    """Offer this host's devices to a pool.

    SIGTERM lets running jobs finish first. Ctrl-C, or a second SIGTERM, hands them back to the queue.
    """
    settings = load_settings(worker_name=name, devices=devices, sandbox=sandbox)
    configure_logging(settings)
    name, reservation = _reserve_name(settings)
    with reservation, closing(Store(settings)) as store:
        host = Host(settings, name)
        if not host.devices:
            raise no_devices(settings)
        _wait_for_redis(store)
        serve(Worker(host, store))


def serve(running: Worker) -> None:
    """Run a worker until a signal stops it."""
    signals = itertools.count()

    def stop(number: int, _frame: object) -> None:
        # A handler that set an event itself could wait for a lock that its own thread holds.
        is_gentle = next(signals) == 0 and number == signal.SIGTERM
        threading.Thread(target=running.drain if is_gentle else running.quit).start()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    running.run()


def _reserve_name(settings: Settings) -> tuple[str, socket.socket]:
    """A name that no other worker of this pool has on this machine. It is ours while the socket is open."""
    host = re.sub(r"[^\w.-]", "-", socket.gethostname()).strip(".-")[:56] or "worker"
    numbered = (f"{host}-{number}" for number in range(2, 1000))
    reservation = socket.socket(socket.AF_UNIX)
    for name in [settings.worker_name] if settings.worker_name else itertools.chain([host], numbered):
        digest = hashlib.sha256(f"{settings.redis_url.get_secret_value()} {name}".encode()).hexdigest()
        try:
            reservation.bind(f"\0npuq-{digest}")
        except OSError:
            continue
        return name, reservation
    reservation.close()
    raise ConfigurationError(f"A worker named {name!r} is running on this machine already.")


def _wait_for_redis(store: Store) -> None:
    deadline = time.monotonic() + _REDIS_PATIENCE_SECONDS
    while True:
        try:
            return store.check()
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)
