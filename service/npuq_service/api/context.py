"""What a request can reach: this process's settings, its store, and the callers who wait on it."""

from typing import cast

from flask import current_app, request
from werkzeug.local import LocalProxy

from npuq_pool.settings import Settings
from npuq_pool.store import Store
from npuq_service.api.waiters import Waiters


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(settings)
        self.waiters = Waiters(self.store.jobs, settings.max_waiters)

    def start(self) -> None:
        self.store.housekeeping.start()
        self.waiters.start()


service = cast(Service, LocalProxy(lambda: current_app.extensions["npuq"]))


def public_url() -> str:
    """The pool's address, as its users type it."""
    return (service.settings.public_url or request.root_url).rstrip("/")
