"""`npuq compare`, and the gate that `--baseline` and `--fail-over` put on a job."""

import sys
from typing import Annotated, get_args

import typer
from typer import Argument, Option

from npuq import comparison
from npuq.cli.console import AsJson, console, print_json, say
from npuq.cli.tables import table
from npuq.client import Client
from npuq.comparison import in_words
from npuq.errors import InvalidJob
from npuq.exit_codes import exit_code
from npuq.formatting import harmless
from npuq.job import Job
from npuq.models.gate import Gate, GateState
from npuq.models.job import Result
from npuq.models.request import Measure
from npuq.pairing import Pairing
from npuq.params import format_params, parse_assignments, parse_value

FailOver = Annotated[
    list[str] | None, Option(metavar="WHAT=PERCENT", help="Exit 1 if latency, memory or traffic grew by more.")
]
_TITLES = ["kernel", "shapes", "measure", "before", "after", "change"]


def compare(
    before: Annotated[str, Argument(help="The earlier job's id.")],
    after: Annotated[str, Argument(help="The later job's id.")],
    fail_over: FailOver = None,
    markdown: Annotated[bool, Option("--markdown", help="Print a table for a pull request.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what changed from one job to another: latency, memory and work."""
    limits, client = parse_limits(fail_over), Client()
    old, new = (client.job(id).result() for id in (before, after))
    found = comparison.gate([new], [[old]], Pairing([new], [[old]]), limits)
    if as_json:
        print_json(found.changes)
    elif markdown:
        print(_markdown(old, new, found))
    else:
        console(sys.stdout).print(table(_TITLES, map(in_words, found.changes)), *map(harmless, found.remarks), sep="\n")
    for reason in found.reasons:
        say(reason)
    raise typer.Exit(exit_code([], [found.state] if limits else []))


def decide_gate(run: list[Result]) -> Gate:
    """For one job, or for the shards of a suite. Each document gains the gate's state."""
    client = Client()
    first, *others = (Job(client._transport, job) for job in run)
    gate = first.gate(*others)
    for job in run:
        job.gate = gate.state
    return gate


def show_gate(run: list[Result], gate: Gate) -> None:
    subject = f"{run[0].path} {format_params(run[0].params)}".strip()
    say(f"Gate {gate.state.replace('_', ' ')}, for {subject} against {run[0].options['baseline']}.")
    if gate.changes:
        say(f"Baseline: {', '.join(f'job {id}' for id in gate.baselines)}")
        console(sys.stderr).print(table(_TITLES, map(in_words, gate.changes)))
    for line in (*gate.remarks, *gate.reasons):
        say(line)
    if gate.state == GateState.FAILED:
        say(f"If that is meant, `npuq accept {' '.join(job.id for job in run)}` lets this job be a baseline.")


def parse_limits(words: list[str] | None) -> dict[str, float]:
    limits = {}
    for name, value in parse_assignments(words, lambda text: parse_value(text.strip("+%")), "WHAT=PERCENT").items():
        if name not in get_args(Measure) or isinstance(value, bool) or not isinstance(value, int | float) or value < 0:
            raise InvalidJob(f"--fail-over takes {', '.join(get_args(Measure))} and a percentage, as in latency=5.")
        limits[name] = float(value)
    return limits


def _markdown(before: Result, after: Result, found: Gate) -> str:
    def cell(text: str) -> str:
        return "".join(f"&#{ord(each)};" if each in "\\`*_[]<>|&@#~\n\r" else each for each in harmless(text))

    rows = [[*map(cell, in_words(change))] for change in found.changes]
    rows = [_TITLES, ["---"] * len(_TITLES), *rows] if rows else []
    heading = f"From [{before.id}]({before.url}) to [{after.id}]({after.url}), which is `{after.verdict}`."
    return "\n".join([heading, "", *(f"| {' | '.join(row)} |" for row in rows), "", *map(cell, found.remarks)])
