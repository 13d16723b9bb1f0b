"""The commands that look at jobs already submitted."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from npuq.cli.console import AsJson, console, print_json, say
from npuq.cli.junit import junit_xml, require_junit_path
from npuq.cli.tables import jobs_table, sweep_table
from npuq.client import Client
from npuq.errors import InvalidJob, NotFound
from npuq.exit_codes import PASSED, exit_code
from npuq.formatting import harmless
from npuq.job import Job
from npuq.models.job import Result
from npuq.models.outcome import Verdict
from npuq.params import parse_assignments
from npuq.report import report
from npuq.saving import write_file
from npuq.search import without_misfits

Id = Annotated[str, Argument(help="The job's id.")]
JobOrSweep = Annotated[str, Argument(help="The id of a job or of a sweep.")]
Sort = Annotated[Literal["latency", "estimate", "memory", "traffic"] | None, Option(help="Sort a sweep's table.")]


def jobs(
    user: Annotated[str | None, Option(help="Only this user's.")] = None,
    verdict: Annotated[str | None, Option(help="Only those with this verdict.")] = None,
    state: Annotated[str | None, Option(help="queued, compiling, running or done.")] = None,
    device: Annotated[str | None, Option(help="Only those on this kind of device.")] = None,
    path: Annotated[str | None, Option(help="Only those of this file.")] = None,
    sweep: Annotated[str | None, Option(help="Only the points of this sweep.")] = None,
    label: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Only those with this label.")] = None,
    limit: Annotated[int, Option(min=1, help="How many at most.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    labels = parse_assignments(label, str, "--label KEY=VALUE")
    found = Client().jobs(
        user=user, verdict=verdict, state=state, device=device, path=path, sweep=sweep, label=labels, limit=limit
    )
    snapshots = [job.snapshot for job in found]
    # Only now, since a later service may know more of them.
    for given, known in ((verdict, list(map(str, Verdict))), (state, ["queued", "compiling", "running", "done"])):
        if given and given not in known and not found:
            raise InvalidJob(f"{given} is none of {', '.join(known)}.")
    if as_json:
        print_json(snapshots)
    else:
        console(sys.stdout).print(jobs_table(snapshots) if snapshots else "No jobs.")


def status(
    id: JobOrSweep,
    wait: Annotated[bool, Option("--wait", help="Wait for the verdict, and exit with its code.")] = False,
    sort: Sort = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write a JUnit report.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a job's report, or a sweep's table."""
    if junit:
        require_junit_path(junit)
    results = [job.result() if wait else job.snapshot for job in _named(id)]
    is_sweep = results[0].id != id
    if junit:
        write_file(junit, junit_xml(results))
    if as_json:
        print_json(results if is_sweep else results[0])
    else:
        console(sys.stdout).print(sweep_table(results, sort) if is_sweep else report(results[0]))
    gates = [job.gate for job in results if job.gate and exit_code([job]) == PASSED]
    raise typer.Exit(exit_code(without_misfits(results) if results[0].point else results, gates) if wait else 0)


def logs(id: Id, follow: Annotated[bool, Option("-f", "--follow", help="Go on until the job ends.")] = False) -> None:
    """Print a job's output."""
    job = Client().job(id)
    for text in job.logs(follow=True) if follow else [job.logs()]:
        print(harmless(text) if sys.stdout.isatty() else text, end="", flush=True)


def cancel(
    id: Annotated[list[str] | None, Argument(help="The ids of jobs or of sweeps.")] = None,
    user: Annotated[str | None, Option(help="All of this user's unfinished jobs.")] = None,
    as_json: AsJson = False,
) -> None:
    """End jobs or sweeps, and wait until they have."""
    if not (id or user):
        raise InvalidJob("Say what to cancel: ids, or --user NAME.")
    found = {job.id: job for each in id or [] for job in _named(each)}
    # In the order in which a job passes through them, so that none slips between two lists.
    for state in ("queued", "compiling", "running", "queued") if user else ():
        found |= {job.id: job for job in Client().jobs(user=user, state=state, limit=sys.maxsize)}
    results = _end(list(found.values()))
    if as_json:
        print_json(results[0] if id == list(found) and len(found) == 1 and not user else results)
    else:
        say("\n".join(f"Job {each.id} ended as {each.verdict}." for each in results) or f"{user} has no job to cancel.")


def delete(id: Annotated[list[str], Argument(help="The ids of jobs or of sweeps.")]) -> None:
    """Remove jobs for good, with their files, logs and artifacts. One that has not ended is cancelled first."""
    found = list({job.id: job for each in id for job in _named(each)}.values())
    _end(found)
    for job in found:
        job._transport.request("DELETE", job._route)
        say(f"Deleted job {job.id}.")
    for sweep in {job.snapshot.sweep for job in found if job.snapshot.sweep}:
        if Client().jobs(sweep=sweep, limit=1):
            say(f"The rest of sweep {sweep} has the same files. `npuq delete {sweep}` removes it too.")


def accept(id: Annotated[list[str], Argument(help="The ids of jobs or of sweeps.")]) -> None:
    """Let jobs be baselines although their gate did not open."""
    for each in id:
        for job in _named(each):
            if job.id == each or exit_code([job.snapshot]) == PASSED:
                job._transport.request("POST", f"{job._route}/accept")
                say(f"Job {job.id} is accepted, as a baseline for its labels.")


def _end(found: list[Job]) -> list[Result]:
    # The waiting ones first, or each would start in its turn.
    for job in sorted(found, key=lambda job: job.snapshot.state == "queued")[::-1]:
        job.cancel()
    return [job.result() for job in found]


def _named(id: str) -> list[Job]:
    """The job with that id, or a sweep's jobs in their order."""
    client = Client()
    try:
        return [client.job(id)]
    except NotFound:
        if not (found := client.jobs(sweep=id, limit=sys.maxsize) if id else []):
            raise
        return found[::-1]


def download(id: Id, folder: Annotated[Path, Argument(help="Where to save them.")] = Path()) -> None:
    """Save a job's artifacts, and print their paths."""
    paths = Client().job(id).download(folder)
    for path in paths:
        print(harmless(str(path)))
    if not paths:
        say("The job has no artifacts.")
