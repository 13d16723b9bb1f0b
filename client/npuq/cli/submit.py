"""`npuq submit` and `npuq run`: the same options and report, on the pool or on this machine."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from npuq.artifacts import save_artifact, write_file
from npuq.bundle.submission import plain_errors
from npuq.cli.arguments import SCRIPT_ARGS
from npuq.cli.backends import Order, run_here, run_on_pool, submit_only
from npuq.cli.compare import FailOver, Gate
from npuq.cli.console import AsJson, console, print_json, say
from npuq.cli.exit_codes import KERNEL_AT_FAULT, exit_code
from npuq.cli.jobs import Sort
from npuq.cli.junit import junit_xml
from npuq.cli.report import report
from npuq.cli.tables import sweep_name, sweep_table
from npuq.cli.watch import Watcher
from npuq.errors import InvalidJob
from npuq.models.request import Options
from npuq.params import parse_assignments, parse_value, parse_values
from npuq.search import best, read_points, without_misfits

Names = list[str] | None


def run_jobs(
    context: typer.Context,
    path: Annotated[str, typer.Argument(help="The file to run; with --pytest, also a folder.")],
    param: Annotated[
        Names, Option("-p", "--param", metavar="NAME=VALUE", help="A parameter. Any other --name value is one too.")
    ] = None,
    sweep: Annotated[Names, Option(metavar="NAME=V1,V2", help="Run once for each combination of values.")] = None,
    points: Annotated[Path | None, Option(metavar="FILE", help="Shapes to run at, as CSV or JSON Lines.")] = None,
    sort: Sort = None,
    save_best: Annotated[Path | None, Option(metavar="FILE", help="Write each point's best configuration.")] = None,
    label: Annotated[Names, Option(metavar="KEY=VALUE", help="A label to find the job by.")] = None,
    baseline: Annotated[
        str | None, Option(metavar="KEY=VALUE", help="Compare with the last job with this label.")
    ] = None,
    fail_over: FailOver = None,
    device: Annotated[str, Option(metavar="NAME", help="auto, npu, a2, a3, 950, emulator or cpu.")] = "auto",
    soc: Annotated[str | None, Option(metavar="NAME", help="The chip to emulate, such as 910B3.")] = None,
    entry: Annotated[str | None, Option(metavar="FUNC", help="Call this function of the file.")] = None,
    kernel: Annotated[
        str | None, Option(metavar="FUNC", help="Launch this kernel with inputs that npuq makes.")
    ] = None,
    reference: Annotated[str | None, Option(metavar="FUNC", help="Compare the kernel with this function.")] = None,
    output: Annotated[Names, Option(metavar="NAME", help="An argument of the kernel that is an output.")] = None,
    model: Annotated[
        str | None, Option(metavar="REFERENCE.py", help="Compare ModelNew with this file's Model.")
    ] = None,
    pytest: Annotated[bool, Option("--pytest", help="Run PATH under pytest.")] = False,
    include: Annotated[Names, Option(metavar="PATH", help="Send this file or folder too.")] = None,
    setup: Annotated[str | None, Option(metavar="COMMAND", help="Run this in the job's folder first.")] = None,
    dialect: Annotated[str | None, Option(metavar="NAME", help="mainline or adapter, if the source misleads.")] = None,
    compile_only: Annotated[bool, Option("--compile-only", help="Compile the kernels, and run none.")] = False,
    profile: Annotated[bool, Option("--profile", help="Profile the kernels, or estimate that.")] = False,
    sanitize: Annotated[bool, Option("--sanitize", help="Check an NPU job for races on the emulator.")] = False,
    strict: Annotated[bool, Option("--strict", help="A warning that casts doubt makes the job unverified.")] = False,
    ignore: Annotated[Names, Option(metavar="CODE", help="Make this finding a note.")] = None,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="The longest that the job may run.")] = None,
    queue_timeout: Annotated[float | None, Option(metavar="SECONDS", help="The longest that it may wait.")] = None,
    priority: Annotated[int, Option(metavar="N", help="Higher goes first, among your own jobs.")] = 0,
    seed: Annotated[int | None, Option(metavar="N", help="Replay a job's random inputs.")] = None,
    rtol: Annotated[float | None, Option(metavar="X", help="Relative tolerance of npuq's own comparisons.")] = None,
    atol: Annotated[float | None, Option(metavar="X", help="Absolute tolerance of npuq's own comparisons.")] = None,
    detach: Annotated[bool, Option("--detach", help="Print the job's id, and do not wait.")] = False,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write a JUnit report.")] = None,
    download: Annotated[Path | None, Option(metavar="FOLDER", help="Save the artifacts there.")] = None,
    as_json: AsJson = False,
) -> None:
    given = {
        name: value for name, value in context.params.items() if name in Options.model_fields and value is not None
    }
    given["label"] = parse_assignments(label, str, "--label KEY=VALUE")
    given["points"] = read_points(points) if points else []
    gate = Gate.of(baseline, fail_over)
    with plain_errors():
        options = Options(**given, args=context.meta[SCRIPT_ARGS])
    params = parse_assignments(param, parse_value, "-p NAME=VALUE")
    axes = parse_assignments(sweep, parse_values, "--sweep NAME=V1,V2")
    is_sweep = bool(axes or points)
    order = Order(path, options, params, axes if is_sweep else None, wants_artifacts=download is not None)
    here = context.info_name == "run"

    if gate and here:
        raise InvalidJob("--baseline needs a pool's history, so it goes with `npuq submit`.")
    if detach:
        if here or junit or download or gate or save_best:
            raise InvalidJob("--detach goes only with `npuq submit`, and with no option that needs the result.")
        queued = submit_only(order)
        if as_json:
            print_json(queued if is_sweep else queued[0])
        else:
            print(*(job.id for job in queued), sep="\n")
        if is_sweep:
            say(sweep_name(queued[0]))
        return

    with Watcher(sys.stderr if as_json else sys.stdout, order.count if is_sweep else None) as watcher:
        finished = (run_here if here else run_on_pool)(order, watcher)
    results = [result for result, _ in finished]
    if as_json:
        print_json(results if is_sweep else results[0])
    else:
        console(sys.stdout).print(sweep_table(results, sort) if is_sweep else report(results[0]))
    counted = without_misfits(results) if points or save_best else results
    if save_best:
        write_file(save_best, json.dumps(best(results), indent=2, ensure_ascii=False).encode() + b"\n")
    if junit:
        write_file(junit, junit_xml(counted))
    if download:
        for result, artifacts in finished:
            for name, content in artifacts.items():
                save_artifact(download / result.id if is_sweep else download, name, content)
    shut = [gate.is_shut(result) for result in results if gate and result.verdict == "passed"]
    raise typer.Exit(KERNEL_AT_FAULT if any(shut) else exit_code(counted))
