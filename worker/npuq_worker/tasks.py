"""The Celery app, as in `celery -A npuq_worker.tasks inspect active`. Its task claims a job and runs it to its verdict.

A message names a device, and no job: Celery redelivers a lost one only after an hour, and may deliver one twice. The
store's claim decides what runs, so neither does any harm.
"""

import itertools
import json
import signal
import threading
from contextlib import ExitStack
from typing import Any

from celery import Celery, bootsteps, signals, uuid
from celery.worker import state
from kombu import Connection

from npuq_pool.settings import load_settings
from npuq_pool.store.leases import Lease, Wakeup
from npuq_worker.broker import broker_settings
from npuq_worker.startup import open_host
from npuq_worker.worker import Worker

_MOST_TASKS = 128
"""Above any host's count of slots. Threads start only as they are needed."""
_CHECK_SECONDS = 1.0
_ON_HANG_UP = signal.getsignal(signal.SIGHUP)
"""Celery would restart in place, without the slots' jobs."""


def _configuration() -> dict[str, Any]:
    return broker_settings(load_settings().redis_url.get_secret_value()) | {
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_channel_error_retry": True,
        "broker_transport_options": {
            "ack_emulation": False,  # An idle slot asks again for a message that was lost.
            "priority_steps": [0],
            "socket_timeout": 10,
            "socket_connect_timeout": 5,
            "socket_keepalive": True,
            "health_check_interval": 10,
        },
        "task_ignore_result": True,
        "worker_pool": "threads",  # A slot's sandbox and lease live in the worker's own process.
        "worker_concurrency": _MOST_TASKS,
        "worker_prefetch_multiplier": 0,
        "worker_enable_prefetch_count_reduction": False,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
    }


app = Celery("npuq", fixups=[])
app.add_defaults(_configuration)


@app.task(name="npuq.run_next_job", bind=True)  # type: ignore[untyped-decorator]
def run_next_job(task: Any, device: str) -> str | None:
    """Gives the id of the job that it ran."""

    def show(lease: Lease) -> None:
        shown = {"device": device, "job": lease.job, "user": lease.user, "path": lease.spec.path}
        for request in tuple(state.active_requests):
            if request.id == task.request.id:
                request.kwargs.update(shown)
                request.send_event("task-started", kwargs=repr(shown))

    return Slots.worker.take_turn(device, show)


class Slots(bootsteps.StartStopStep):  # type: ignore[misc]
    """Joins the pool as Celery starts, and stops Celery once it has left."""

    requires = ("celery.worker.components:Pool",)
    worker: Worker
    error: BaseException | None = None
    """Why it left, if not because it was told to."""

    def __init__(self, parent: Any, **_: Any) -> None:
        self._resources = ExitStack()
        host, store = self._resources.enter_context(open_host())
        self._queue = f"npuq:tasks:{host.name}"
        memory = self._resources.enter_context(Connection("memory://"))
        self._outbox = self._resources.enter_context(memory.SimpleQueue(self._queue, no_ack=True))
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="worker")
        Slots.worker = Worker(host, store, self._message_for)
        parent.app.amqp.queues.select(self._queue)
        if parent.hostname.startswith("celery@"):
            parent.hostname = f"npuq@{host.name}"

    def start(self, parent: Any) -> None:
        """Celery's own handlers would stop it at once, and leave nothing to show the jobs that are finishing."""
        received = itertools.count()

        def stop(number: int, _frame: object) -> None:
            # A handler that set an event itself could wait for a lock that its own thread holds.
            is_gentle = next(received) == 0 and number == signal.SIGTERM
            threading.Thread(target=self.worker.drain if is_gentle else self.worker.quit).start()

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, stop)
        signal.signal(signal.SIGHUP, _ON_HANG_UP)
        self._thread.start()

    def close(self, parent: Any) -> None:
        self.worker.drain()

    def stop(self, parent: Any) -> None:
        if self._thread.is_alive():
            self._thread.join()
        self._resources.close()

    def terminate(self, parent: Any) -> None:
        self.worker.quit()
        self.stop(parent)

    def _run(self) -> None:
        try:
            self.worker.run()
        except Exception as error:
            Slots.error = error
        finally:
            state.should_stop = int(Slots.error is not None)

    def _message_for(self, device: str) -> Wakeup:
        """As kombu would store it, so that the store can send it in the transaction that queues a job."""
        kwargs = {"device": device}
        task = app.amqp.create_task_message(
            uuid(), run_next_job.name, kwargs=kwargs, argsrepr="()", kwargsrepr=repr(kwargs), ignore_result=True
        )
        with self._lock:
            self._outbox.put(task.body, headers=task.headers, **task.properties)
            return Wakeup(self._queue, json.dumps(self._outbox.get_nowait().serializable()))


class Reconnection(bootsteps.StartStopStep):  # type: ignore[misc]
    """A consumer waits for ever on a connection that was dropped in silence."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def start(self, consumer: Any) -> None:
        def check() -> None:
            if Slots.worker.has_missed_a_message():
                raise consumer.connection_errors[0]("A message did not arrive.")

        Slots.worker.has_missed_a_message()
        consumer.timer.call_repeatedly(_CHECK_SECONDS, check)


app.steps["worker"].add(Slots)
app.steps["consumer"].add(Reconnection)
signals.setup_logging.connect(lambda **_: None, weak=False)  # With a receiver here, Celery leaves the logs to us.
