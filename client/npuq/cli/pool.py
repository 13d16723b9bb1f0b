"""The commands about the pool itself: joining it, seeing it, and taking its devices in and out."""

import os
import sys
from typing import Annotated
from urllib.parse import quote

import typer
from pydantic import BaseModel
from typer import Argument, Option

from npuq.cli.console import AsJson, console, print_json, say
from npuq.cli.tables import workers_table
from npuq.client import Client
from npuq.errors import InvalidJob
from npuq.login import login_path, normalise_url, save_login

ADMIN_ACTIONS = {
    "drain": "Let a worker or device finish its job, and give it no more (admins).",
    "resume": "Give a drained worker or device jobs again (admins).",
    "forget": "Remove an offline worker or device from the pool (admins).",
}


class _Caller(BaseModel):
    user: str


def login(
    url: Annotated[str, Argument(help="The pool's address.")],
    token: Annotated[str | None, Option(help="Else NPUQ_TOKEN; else it is asked for, or read from a pipe.")] = None,
) -> None:
    """Check a token, and save it for later commands."""
    url = normalise_url(url)
    token = (token or os.environ.get("NPUQ_TOKEN") or _ask_for_token()).strip()
    if not token:
        raise InvalidJob("No token was given. An admin makes one with `npuq token create NAME`.")
    caller = Client(url, token)._transport.document(_Caller, "GET", "/me")
    try:
        save_login(url, token)
    except OSError as error:
        raise InvalidJob(f"Cannot write {login_path()}: {error.strerror}.") from error
    say(f"Signed in to {url} as {caller.user}.")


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
    Client()._transport.request("POST", route, params={"device": device} if device else {})
    say("Done.")


def _ask_for_token() -> str:
    return str(typer.prompt("Token", hide_input=True, err=True)) if sys.stdin.isatty() else sys.stdin.readline()
