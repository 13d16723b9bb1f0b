"""What a worker needs before it can join: its settings, a name, its devices and Redis."""

import hashlib
import itertools
import re
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from npuq.errors import ConfigurationError
from npuq_pool.errors import Unavailable
from npuq_pool.logs import configure_logging
from npuq_pool.settings import Settings, load_settings
from npuq_pool.store import Store
from npuq_worker.host import Host

_REDIS_PATIENCE_SECONDS = 10


@contextmanager
def open_host() -> Iterator[tuple[Host, Store]]:
    configure_logging(settings := load_settings())
    name, reservation = _reserve_name(settings)
    with reservation, closing(Store(settings)) as store:
        host = Host(settings, name, serves_a_pool=True)
        host.require_devices()
        _wait_for_redis(store)
        yield host, store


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
