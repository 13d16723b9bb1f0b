"""The commands about users: signing in, their shares, and what they have used."""

import os
import sys
from typing import Annotated
from urllib.parse import quote

import typer
from typer import Argument, Option

from npuq.bundle.submission import plain_errors
from npuq.cli.console import AsJson, console, print_json, say
from npuq.cli.tables import table
from npuq.client import Client
from npuq.errors import InvalidJob
from npuq.login import login_path, normalise_url, save_login
from npuq.models.pool import Caller, Share, UsageList, UserUsage
from npuq.params import parse_duration


def login(
    url: Annotated[str, Argument(help="The pool's address.")],
    token: Annotated[str | None, Option(help="Else NPUQ_TOKEN; else it is asked for, or read from a pipe.")] = None,
) -> None:
    """Check a token, and save it for later commands."""
    url = normalise_url(url)
    token = (token or os.environ.get("NPUQ_TOKEN") or _ask_for_token()).strip()
    if not token:
        raise InvalidJob("No token was given. An admin makes one with `npuq token create NAME`.")
    caller = Client(url, token)._transport.document(Caller, "GET", "/me")
    try:
        save_login(url, token)
    except OSError as error:
        raise InvalidJob(f"Cannot write {login_path()}: {error.strerror}.") from error
    say(f"Signed in to {url} as {caller.user}.")


def whoami(as_json: AsJson = False) -> None:
    """Say which pool this talks to, and as whom."""
    transport = Client()._transport
    caller = transport.document(Caller, "GET", "/me")
    source = "NPUQ_TOKEN" if os.environ.get("NPUQ_TOKEN", "").strip() else "the saved login"
    if as_json:
        print_json(caller.model_copy(update={"url": transport.url}))
        return
    expiry = f", which expires on {caller.expires:%Y-%m-%d}" if caller.expires else ""
    print(f"{caller.user} ({caller.role}) at {transport.url}, by the token in {source}{expiry}")


def usage(
    since: Annotated[str, Option(metavar="SPAN", help="How far back: 12h, 30d.")] = "7d", as_json: AsJson = False
) -> None:
    """Show each user's jobs, device time and share."""
    users = Client()._transport.document(UsageList, "GET", "/usage", params={"since": parse_duration(since)}).users
    if as_json:
        print_json(users)
        return
    titles = ["user", "jobs", "NPU", "emulator", "compiling", "running", "waiting", "weight", "cap"]
    console(sys.stdout).print(table(titles, map(_row, users)) if users else "Nobody has submitted a job.")


def share(
    user: Annotated[str, Argument(help="The user's name.")],
    weight: Annotated[float | None, Option(help="Their claim on a busy pool. Everyone starts at 1.")] = None,
    max_running: Annotated[int | None, Option(metavar="N", help="The most jobs at once; 0 for no cap.")] = None,
) -> None:
    """Set a user's weight, or their cap on running jobs (admins)."""
    with plain_errors():
        body = Share(weight=weight, max_running=max_running).model_dump()
    now = Client()._transport.document(UserUsage, "POST", f"/users/{quote(user, safe='')}/share", json=body)
    say(f"{user} has the weight {now.weight:g}, and {f'a cap of {now.max_running}' if now.max_running else 'no cap'}.")


def _row(used: UserUsage) -> list[str]:
    spans = (round(used.seconds.get(kind, 0)) for kind in ("npu", "emulator", "compiler"))
    times = [f"{each // 3600}:{each // 60 % 60:02}:{each % 60:02}" for each in spans]
    counts = [f"{each:,}" for each in (used.running, used.waiting)]
    return [used.user, f"{used.jobs:,}", *times, *counts, f"{used.weight:g}", str(used.max_running or "")]


def _ask_for_token() -> str:
    return str(typer.prompt("Token", hide_input=True, err=True)) if sys.stdin.isatty() else sys.stdin.readline()
