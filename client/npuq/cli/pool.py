"""The commands about the pool itself: seeing it, and taking its devices in and out."""

import sys
from typing import Annotated
from urllib.parse import quote

import typer
from typer import Argument

from npuq.cli.console import AsJson, console, print_json, say
from npuq.cli.tables import workers_table
from npuq.client import Client

ADMIN_ACTIONS = {
    "drain": "Let a worker or device finish its job, and give it no more (admins).",
    "resume": "Give a drained worker or device jobs again (admins).",
    "forget": "Remove an offline worker or device from the pool (admins).",
}


def workers(as_json: AsJson = False) -> None:
    """List the pool's workers and their devices."""
    found = Client().workers()
    if as_json:
        print_json(found)
    else:
        console(sys.stdout).print(workers_table(found) if found else "No workers. Start one with `npuq worker`.")


def administer(
    context: typer.Context,
    worker: Annotated[str, Argument(help="The worker's name.")],
    device: Annotated[str | None, Argument(help="One of its devices; else all.")] = None,
) -> None:
    route = f"/workers/{quote(worker, safe='')}/{context.info_name}"
    client = Client()
    is_online = context.info_name == "forget" and any(each.name == worker and each.online for each in client.workers())
    client._transport.request("POST", route, params={"device": device} if device else {})
    say(
        f"{worker} was heard from just now. Unless it has been stopped, it joins again."
        if is_online and not device
        else "Done."
    )
