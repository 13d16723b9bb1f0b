"""The application under gunicorn: a thread for each request, since most of them only wait."""

import errno
import logging
import os
import resource
import socket
import struct
import time
from contextlib import suppress
from types import FrameType
from typing import Any

from flask import Flask
from gunicorn import glogging, util
from gunicorn.app.base import BaseApplication
from gunicorn.workers.gthread import ThreadWorker

from npuq.errors import InvalidJob
from npuq_pool.settings import Settings
from npuq_service.api.context import Service
from npuq_service.api.problems import MEDIA_TYPE, Problem
from npuq_service.app import create_app

logger = logging.getLogger(__name__)

_WORKING_THREADS = 100
"""For the requests that do not wait, however many others do."""
_IDLE_CONNECTIONS = 2000
_SILENCE_SECONDS = 60
_PORT_SECONDS = 2


class Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        util.write_error = _write_problem
        self._listener = _listen(settings.host, settings.port)
        host, port = self._listener.getsockname()[:2]
        self._url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        super().__init__()

    def load_config(self) -> None:
        threads = self._settings.max_waiters + _WORKING_THREADS
        _allow_descriptors(2 * (threads + _IDLE_CONNECTIONS))
        options = {
            "bind": f"fd://{self._listener.detach()}",
            "workers": self._settings.web_processes,
            "worker_class": _Worker,
            "threads": threads,
            "worker_connections": threads + _IDLE_CONNECTIONS,
            "keepalive": 75,
            "graceful_timeout": 10,
            "limit_request_line": 8190,
            "logger_class": _Logger,
            "control_socket_disable": True,
            "when_ready": lambda _arbiter: logger.info("listening", extra={"url": self._url}),
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        """Runs in each serving process, after the fork."""
        service = Service(self._settings)
        service.start()
        return create_app(service)


class _Worker(ThreadWorker):  # type: ignore[misc]
    def handle(self, connection: Any) -> Any:
        """gunicorn lingers on a closing connection in the loop that serves all the others. Do that here instead."""
        keeps_open = super().handle(connection)
        if not keeps_open:
            with suppress(OSError):
                util.close_graceful(connection.sock.dup())
                connection.sock.shutdown(socket.SHUT_RD)
        return keeps_open

    def handle_exit(self, number: int, frame: FrameType | None) -> None:
        super().handle_exit(number, frame)
        self._send_waiters_away()

    def handle_quit(self, number: int, frame: FrameType | None) -> None:
        self._send_waiters_away()
        super().handle_quit(number, frame)

    def _send_waiters_away(self) -> None:
        if app := getattr(self, "wsgi", None):
            app.extensions["npuq"].waiters.stop()

    def is_parent_alive(self) -> bool:
        """An orphan that saw its callers out would keep the port from the service that replaces it."""
        if not super().is_parent_alive():
            os._exit(1)
        return True


class _Logger(glogging.Logger):  # type: ignore[misc]
    def setup(self, cfg: Any) -> None:
        """Leave gunicorn's records to our own handler, which formats them and hides secrets."""
        self.error_log.propagate = True


def _write_problem(connection: socket.socket, status: int, reason: str, detail: str) -> None:
    """For a request that gunicorn refuses before the application sees it."""
    body = Problem(title=reason, status=status, detail=detail or reason).model_dump_json().encode()
    head = (
        f"HTTP/1.1 {status} {reason}\r\nConnection: close\r\nContent-Type: {MEDIA_TYPE}\r\nContent-Length: {len(body)}"
    )
    util.write_nonblock(connection, f"{head}\r\n\r\n".encode() + body)


def _listen(host: str, port: int) -> socket.socket:
    deadline = time.monotonic() + _PORT_SECONDS  # a service that was just killed takes a moment to let go
    while True:
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
            break
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                reason = str(error.strerror).partition(" (while")[0]
                raise InvalidJob(f"Cannot listen on {host}:{port}: {reason}. See --host and --port.") from error
            time.sleep(0.1)
    # Connections inherit these, so a peer that falls silent in mid-request does not keep its thread for ever.
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        listener.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", _SILENCE_SECONDS, 0))
    return listener


def _allow_descriptors(wanted: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
