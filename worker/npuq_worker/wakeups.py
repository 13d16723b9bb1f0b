"""The Celery worker. Its one task wakes a slot, which then claims a job from the store.

A job is not itself a task, because Celery redelivers a lost one only after an hour, and may run one twice.
"""

import json
import logging
import ssl
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from celery import Celery
from kombu import Connection

from npuq_pool.store.leases import Wakeup

logger = logging.getLogger(__name__)

_TASK = "npuq.wake"
_RESTART_SECONDS = 5


class Wakeups:
    def __init__(self, redis_url: str, worker: str) -> None:
        self._worker = worker
        self._queue = f"npuq:wakeups:{worker}"
        self._wakers: dict[str, Callable[[], None]] = {}
        self._app = Celery("npuq", set_as_current=False, fixups=[])
        self._app.conf.update(
            **broker_settings(redis_url),
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            broker_transport_options={
                # A lost wake-up costs only a moment, as slots also poll, so none is tracked for redelivery.
                "ack_emulation": False,
                "priority_steps": [0],
                "socket_timeout": 10,
                "socket_connect_timeout": 5,
                "socket_keepalive": True,
                "health_check_interval": 10,
            },
            task_default_queue=self._queue,
            task_ignore_result=True,
            worker_prefetch_multiplier=0,
            worker_enable_remote_control=False,
            worker_cancel_long_running_tasks_on_connection_loss=False,
        )

        def wake(slot: str) -> None:
            if waker := self._wakers.get(slot):  # else it was meant for an earlier worker of this name
                waker()

        self._app.task(wake, name=_TASK, shared=False)

    def register(self, slot: str, wake: Callable[[], None]) -> Wakeup:
        """The task that calls `wake`, as kombu would store it, so that the store can send it from a transaction."""
        self._wakers[slot] = wake
        with Connection("memory://") as memory, memory.SimpleQueue(self._queue) as queue:
            self._app.send_task(_TASK, [slot], connection=memory)
            message = queue.get_nowait()
            message.ack()
            return Wakeup(self._queue, json.dumps(message.serializable()))

    def start(self) -> None:
        """Consume until the process ends. Celery installs no signal handler, so stopping is up to the caller."""
        threading.Thread(target=self._consume, name="celery", daemon=True).start()

    def _consume(self) -> None:
        self._app.set_current()  # for this thread alone; Celery looks its tasks up there
        while True:
            self._app.WorkController(
                hostname=f"npuq@{self._worker}",
                pool_cls="solo",
                concurrency=1,
                without_mingle=True,
                without_gossip=True,
                without_heartbeat=True,
            ).start()
            logger.warning("Celery stopped, and will start again")
            time.sleep(_RESTART_SECONDS)


def broker_settings(redis_url: str) -> dict[str, Any]:
    """A redis-py URL in kombu's terms. Left to itself, kombu would not check a TLS server's certificate."""
    parts = urlsplit(redis_url)
    query: dict[str, Any] = dict(parse_qsl(parts.query))
    address = parts.netloc
    if "password" in query and "@" not in address:
        address = f"{quote(query.get('username', ''), safe='')}:{quote(query['password'], safe='')}@{address}"
    settings: dict[str, Any] = {"broker_url": f"redis://{address}/{query.get('db', parts.path.strip('/') or 0)}"}
    if parts.scheme == "unix":
        settings["broker_url"] = f"redis+socket://{address}{parts.path}?virtual_host={query.get('db', 0)}"
    elif parts.scheme == "rediss":
        tls = {name: value for name, value in query.items() if name.startswith("ssl_")}
        tls["ssl_cert_reqs"] = getattr(ssl, f"CERT_{tls.get('ssl_cert_reqs', 'required').upper()}")
        tls["ssl_check_hostname"] = tls.get("ssl_check_hostname", "true").lower() not in ("0", "f", "false", "n", "no")
        settings["broker_use_ssl"] = tls
    return settings
