"""Starts the local pool's processes, keeps them running, and stops them in order."""

import logging
import os
import shutil
import signal
import socket
import sys
import time
from collections.abc import Callable

import httpx

from npuq.errors import ConfigurationError, Unreachable
from npuq.models.pool import Device
from npuq_pool.errors import OtherFormat, Unavailable
from npuq_pool.settings import Settings, variable
from npuq_pool.store import Store
from npuq_worker.local.child import Child
from npuq_worker.local.folder import PoolFolder

logger = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_START_SECONDS = 900


class Stopped(Exception):
    """The pool was asked to stop."""


class LocalPool:
    def __init__(self, settings: Settings, should_stop: Callable[[], bool]) -> None:
        redis_server = shutil.which("redis-server") or shutil.which("valkey-server")
        if not redis_server:
            raise ConfigurationError(
                "`npuq up` needs redis-server on PATH. Install it (`apt install redis-server`, `dnf install redis` or "
                "`conda install redis-server`), or use `npuq run`, which needs no server."
            )
        self._should_stop = should_stop
        self._folder = folder = PoolFolder()
        port = _free_port(settings.port)
        self.url = f"http://{_LOOPBACK}:{port}"
        redis_settings, redis_url = folder.configure_redis(_free_port(0))
        self.store = Store(Settings(redis_url=redis_url))

        heartbeat = folder.path / "heartbeat"
        heartbeat.unlink(missing_ok=True)
        defaults = {"sandbox": "process", "worker_name": "local", "log_format": "text", "job_uids": "0"}
        given = {name: value for name, value in os.environ.items() if value or not name.startswith("NPUQ_")}
        fixed = {"redis_url": redis_url, "host": _LOOPBACK, "port": str(port), "heartbeat_file": str(heartbeat)}
        environment = _as_variables(defaults) | given | _as_variables(fixed)

        self._redis = Child(
            "Redis",
            [redis_server, str(redis_settings)],
            # Redis refuses to start in a locale that is not installed.
            {"LC_ALL": "C"} | {name: value for name, value in given.items() if name in ("PATH", "LD_LIBRARY_PATH")},
            signal.SIGTERM,
            self._redis_answers,
            inherited=[folder.lock],
            hint=f"See {folder.path / 'redis.log'}.",
        )
        # Not `-m npuq`, which would import from the working directory, where a user's files lie.
        npuq = [sys.executable, "-c", "import sys; del sys.path[0]; from npuq.cli import main; main()"]
        service = Child("The service", [*npuq, "serve"], environment, signal.SIGTERM, self._service_answers)
        self._worker = Child("The worker", [*npuq, "worker"], environment, signal.SIGINT, heartbeat.exists)
        self._users = [service, self._worker]

    def start(self) -> str:
        """Returns the admin's token, once the pool accepts jobs."""
        for children in ([self._redis], self._users):
            for child in children:
                child.start()
            for child in children:
                self._wait_for(child, child.is_ready)
        return self._folder.admin_token(self.store.tokens)

    def devices(self) -> list[Device]:
        """The worker's devices, once each has loaded its toolchain and been probed."""

        def known() -> list[Device]:
            return [each for worker in self.store.pool.workers().workers if worker.online for each in worker.devices]

        self._wait_for(self._worker, lambda: all(device.state != "starting" for device in known()))
        return known()

    def supervise(self) -> None:
        """Ends only by raising."""
        while True:
            self._pause(0.2)
            for child in (self._redis, *self._users):
                if child.has_died:
                    logger.warning("%s stopped, and is started again.", child.name)
                    child.restart()

    def close(self) -> None:
        for children in (self._users, [self._redis]):
            for child in children:
                child.ask_to_stop()
            for child in children:
                child.wait()
        self.store.close()
        self._folder.close()

    def _wait_for(self, child: Child, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            if child.has_died or time.monotonic() > deadline:
                raise Unreachable(f"{child.name} did not start. {child.hint}")
            self._pause(0.05)

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)
        if self._should_stop():
            raise Stopped

    def _redis_answers(self) -> bool:
        try:
            self.store.check()
        except OtherFormat:
            raise
        except Unavailable:
            return False
        return True

    def _service_answers(self) -> bool:
        try:
            return httpx.get(f"{self.url}/healthz", trust_env=False, verify=False).is_success
        except httpx.HTTPError:
            return False


def _as_variables(settings: dict[str, str]) -> dict[str, str]:
    return {variable(name): value for name, value in settings.items()}


def _free_port(port: int) -> int:
    """This port if it is free, and for 0 any that is."""
    try:
        with socket.create_server((_LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise ConfigurationError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from error
