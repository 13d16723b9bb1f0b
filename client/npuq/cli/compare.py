"""`npuq compare`, and the gate that `--baseline` and `--fail-over` put on a job."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import typer
from typer import Argument, Option

from npuq.cli.console import AsJson, console, print_json, say
from npuq.cli.tables import table
from npuq.client import Client
from npuq.comparison import GATES, Change, changes, same_chip
from npuq.errors import InvalidJob, NotFound
from npuq.exit_codes import KERNEL_AT_FAULT
from npuq.formatting import harmless, latency, shapes, size
from npuq.job import Job
from npuq.models.job import Result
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
    limits, client = _limits(fail_over), Client()
    old, new = (client.job(id).result() for id in (before, after))
    found = changes(old, new)
    if as_json:
        print_json(found)
    elif markdown:
        print(_markdown(old, new, found))
    else:
        console(sys.stdout).print(table(_TITLES, map(_row, found)), *_remarks(old, new, found))
    raise typer.Exit(KERNEL_AT_FAULT if _report_excess(found, limits) else 0)


@dataclass(frozen=True)
class Gate:
    label: str
    limits: dict[str, float]

    @classmethod
    def of(cls, baseline: str | None, fail_over: list[str] | None) -> "Gate | None":
        if fail_over and not baseline:
            raise InvalidJob("--fail-over needs --baseline KEY=VALUE, which says what to compare with.")
        if baseline and not all(baseline.partition("=")):
            raise InvalidJob(f"Expected --baseline KEY=VALUE, not `{baseline}`.")
        return cls(baseline, _limits(fail_over)) if baseline else None

    def is_shut(self, job: Result) -> bool:
        """Say what changed since the baseline. Without one, the gate is open."""
        subject = f"{job.path} {format_params(job.params)}".strip()
        try:
            baseline = Job(Client()._transport, job)._baseline(self.label)
        except NotFound as missing:
            say(f"No baseline for {subject}. {missing}")
            return False
        found = changes(baseline, job)
        say(f"Against {self.label}, job {baseline.url or baseline.id}, for {subject}:")
        console(sys.stderr).print(table(_TITLES, map(_row, found)), *_remarks(baseline, job, found))
        return _report_excess(found, self.limits)


def _limits(words: list[str] | None) -> dict[str, float]:
    limits = {}
    for name, value in parse_assignments(words, lambda text: parse_value(text.strip("+%")), "WHAT=PERCENT").items():
        if name not in GATES or isinstance(value, bool) or not isinstance(value, int | float) or value < 0:
            raise InvalidJob(f"--fail-over takes {', '.join(GATES)} and a percentage, as in latency=5.")
        limits[name] = float(value)
    return limits


def _report_excess(found: list[Change], limits: dict[str, float]) -> bool:
    excess = [each for each in found if each.exceeds(limits.get(each.measure, math.inf))]
    for change in excess:
        kernel, tensors, measure, before, after, _ = _row(change)
        limit = limits[change.measure]
        say(f"Over the limit of {limit:g}%: {measure} of {kernel} {tensors} went from {before} to {after}.")
    for name in limits.keys() - {each.measure for each in found}:
        say(f"The limit on {name} was not applied: the two jobs have no such figure to compare.")
    return bool(excess)


def _row(change: Change) -> list[str]:
    is_time, is_size = change.measure in ("latency", "estimate"), change.measure in ("memory", "traffic")
    figures = [
        latency(e) if is_time else size(int(e)) if is_size else f"{e:,.0f}" for e in (change.before, change.after)
    ]
    percent = "" if change.before == change.after else "new" if change.percent is None else f"{change.percent:+.1f}%"
    measure = f"{change.measure} {change.part.upper()}".strip()
    return [
        change.kernel,
        shapes(change.shapes),
        measure,
        *figures,
        percent + " (noise)" * bool(percent and change.is_noise),
    ]


def _remarks(before: Result, after: Result, found: list[Change]) -> Iterator[str]:
    if not found:
        yield "The jobs have no kernel with the same name and shapes."
    elif not same_chip(before, after):
        yield "They ran on different chips, so their times are not compared."


def _markdown(before: Result, after: Result, found: list[Change]) -> str:
    def cell(text: str) -> str:
        return "".join(f"&#{ord(each)};" if each in "\\`*_[]<>|&@#~\n\r" else each for each in harmless(text))

    rows = [_TITLES, ["---"] * len(_TITLES), *([*map(cell, _row(change))] for change in found)] if found else []
    heading = f"From [{before.id}]({before.url}) to [{after.id}]({after.url}), which is `{after.verdict}`."
    return "\n".join([heading, "", *(f"| {' | '.join(row)} |" for row in rows), "", *_remarks(before, after, found)])
