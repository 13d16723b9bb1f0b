"""The commands that look at jobs already submitted."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from npuq.cli.console import AsJson, console, harmless, print_json, say
from npuq.cli.exit_codes import exit_code
from npuq.cli.report import report
from npuq.cli.tables import jobs_table
from npuq.client import Client

Id = Annotated[str, Argument(help="The job's id.")]


def jobs(
    user: Annotated[str | None, Option(help="Only this user's.")] = None,
    verdict: Annotated[str | None, Option(help="Only those with this verdict.")] = None,
    state: Annotated[str | None, Option(help="queued, compiling, running or done.")] = None,
    device: Annotated[str | None, Option(help="Only those on this kind of device.")] = None,
    path: Annotated[str | None, Option(help="Only those of this file.")] = None,
    sweep: Annotated[str | None, Option(help="Only the points of this sweep.")] = None,
    limit: Annotated[int, Option(min=1, help="How many at most.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    found = Client().jobs(user=user, verdict=verdict, state=state, device=device, path=path, sweep=sweep, limit=limit)
    snapshots = [job.snapshot for job in found]
    if as_json:
        print_json(snapshots)
    else:
        console(sys.stdout).print(jobs_table(snapshots) if snapshots else "No jobs.")


def status(
    id: Id,
    wait: Annotated[bool, Option("--wait", help="Wait for the verdict, and exit with its code.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a job's report."""
    job = Client().job(id)
    result = job.result() if wait else job.snapshot
    if as_json:
        print_json(result)
    else:
        console(sys.stdout).print(report(result))
    raise typer.Exit(exit_code([result]) if wait else 0)


def logs(id: Id, follow: Annotated[bool, Option("-f", "--follow", help="Go on until the job ends.")] = False) -> None:
    """Print a job's output."""
    job = Client().job(id)
    for text in job.logs(follow=True) if follow else [job.logs()]:
        print(harmless(text) if sys.stdout.isatty() else text, end="", flush=True)


def cancel(id: Id, as_json: AsJson = False) -> None:
    """End a job, and wait until it has."""
    job = Client().job(id)
    job.cancel()
    result = job.result()
    if as_json:
        print_json(result)
    else:
        say(f"Job {job.id} ended as {result.verdict}.")


def download(id: Id, folder: Annotated[Path, Argument(help="Where to save them.")] = Path()) -> None:
    """Save a job's artifacts, and print their paths."""
    paths = Client().job(id).download(folder)
    for path in paths:
        print(harmless(str(path)))
    if not paths:
        say("The job has no artifacts.")
