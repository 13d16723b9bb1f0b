"""`npuq worker`."""

import os
import warnings
from typing import Annotated

import typer
from celery.exceptions import SecurityWarning

from npuq_pool.settings import variable
from npuq_worker.tasks import Slots, app


def worker(
    name: Annotated[str | None, typer.Option(help="Its name in the pool. Default: the host's.")] = None,
    devices: Annotated[str | None, typer.Option(help="The NPUs to offer, such as 0,1, or none. Default: all.")] = None,
    sandbox: Annotated[str | None, typer.Option(help="docker (the default) or process.")] = None,
) -> None:
    """Offer this host's devices to a pool.

    SIGTERM lets running jobs finish first. Ctrl-C, or a second SIGTERM, hands them back to the queue.
    """
    given = {"worker_name": name, "devices": devices, "sandbox": sandbox}
    os.environ.update({variable(setting): value for setting, value in given.items() if value is not None})
    warnings.simplefilter("ignore", SecurityWarning)  # Being root is how a worker keeps its users apart.
    (running := app.Worker(quiet=True, without_mingle=True, without_gossip=True)).start()
    if Slots.error:
        raise Slots.error
    raise typer.Exit(running.exitcode or 0)
