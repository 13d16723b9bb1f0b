"""The work that nobody asks for: lapsed leases, queue timeouts and expiry. Any number of processes may do it."""

import logging
import threading

from npuq_pool.errors import StoreError
from npuq_pool.settings import Settings
from npuq_pool.store.connection import Connection

logger = logging.getLogger(__name__)


class Housekeeping:
    def __init__(self, connection: Connection, settings: Settings) -> None:
        self._connection = connection
        self._settings = settings
        self._interval = min(settings.lease_seconds / 10, 1.0)
        self._stopping = threading.Event()

    def run_once(self) -> None:
        has_more = True
        while has_more:
            lapsed, has_more = self._connection.run(
                "housekeeping",
                silence=round(self._settings.lease_seconds / 3 * 1000),
                max_attempts=self._settings.max_attempts,
                keep=round(self._settings.keep_seconds * 1000),
                keep_bytes=self._settings.keep_bytes,
            )
            for job in lapsed:
                logger.warning("lease lost", extra={"job": job.decode()})

    def start(self) -> None:
        threading.Thread(target=self._run, name="housekeeping", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        was_available = True
        while not self._stopping.wait(self._interval):
            try:
                self.run_once()
            except StoreError as error:
                if was_available:
                    logger.warning("%s", error)
                was_available = False
            else:
                if not was_available:
                    logger.info("Redis is back")
                was_available = True
