"""`npuq submit` and `npuq run`: the same options and report, on the pool or on this machine."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from npuq.bundle.submission import plain_errors
from npuq.cli import batch
from npuq.cli.arguments import NEAR_MISSES, SCRIPT_ARGS, refuse_near_misses
from npuq.cli.backends import Order, run_here, run_on_pool, submit_only
from npuq.cli.compare import FailOver, decide_gate, parse_limits, show_gate
from npuq.cli.console import AsJson, console, print_json, say
from npuq.cli.jobs import Sort
from npuq.cli.junit import junit_of_refusal, junit_xml, require_junit_path
from npuq.cli.shards import merged
from npuq.cli.tables import sweep_name, sweep_table
from npuq.cli.watch import Watcher
from npuq.cli.winners import require_winners_path, save_winners
from npuq.errors import InvalidJob, NotFound, NpuqError
from npuq.evaluation import Score
from npuq.exit_codes import PASSED, exit_code
from npuq.models.job import Result
from npuq.models.request import MAX_SHARDS, Options
from npuq.params import parse_assignments, parse_value, parse_values
from npuq.points import read_points
from npuq.report import report
from npuq.saving import require_folder, save_artifacts, write_file
from npuq.search import without_misfits
from npuq.solutions import pairs
from npuq.tensors import parse_inputs

Names = list[str] | None


def run_jobs(
    context: typer.Context,
    path: Annotated[str, typer.Argument(help="The file to run; with --pytest or --model, also a folder.")],
    param: Annotated[
        Names, Option("-p", "--param", metavar="NAME=VALUE", help="A parameter. Any other --name value is one too.")
    ] = None,
    sweep: Annotated[Names, Option(metavar="NAME=V1,V2", help="Run once for each combination of values.")] = None,
    points: Annotated[Path | None, Option(metavar="FILE", help="Shapes to run at, as CSV or JSON Lines.")] = None,
    sort: Sort = None,
    save_best: Annotated[Path | None, Option(metavar="FILE", help="Write each point's best configuration.")] = None,
    label: Annotated[Names, Option(metavar="KEY=VALUE", help="A label to find the job by.")] = None,
    baseline: Annotated[
        str | None, Option(metavar="KEY=VALUE", help="Compare with the last jobs with this label.")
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
    inputs: Annotated[
        Names, Option(metavar="NAME=FILE", help="A tensor for the kernel, as .npy; or a .safetensors file of them.")
    ] = None,
    keep_outputs: Annotated[bool, Option("--keep-outputs", help="Keep the outputs as an artifact.")] = False,
    model: Annotated[
        str | None, Option(metavar="REFERENCE.py", help="Compare ModelNew with this file's Model.")
    ] = None,
    precision: Annotated[
        str | None, Option(metavar="DTYPE", help="Cast inputs and models to float16, bfloat16 or float32.")
    ] = None,
    optional_params: Annotated[bool, Option("--optional-params", help="Let a pair lack a parameter.")] = False,
    pytest: Annotated[bool, Option("--pytest", help="Run PATH under pytest.")] = False,
    shards: Annotated[int, Option(min=1, max=MAX_SHARDS, metavar="N", help="Spread the tests over so many jobs.")] = 1,
    include: Annotated[Names, Option(metavar="PATH", help="Send this file or folder too.")] = None,
    setup: Annotated[str | None, Option(metavar="COMMAND", help="Run this in the job's folder first.")] = None,
    requirements: Annotated[str | None, Option(metavar="FILE", help="Install these first, once on a host.")] = None,
    env: Annotated[Names, Option(metavar="NAME=VALUE", help="An environment variable. Only you see its value.")] = None,
    dump: Annotated[Names, Option(metavar="BUFFER@LINE", help="Save an on-chip buffer, on the emulator.")] = None,
    dialect: Annotated[
        str | None, Option(metavar="NAME", help="mainline, adapter or triton, if the source misleads.")
    ] = None,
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
    no_defaults: Annotated[bool, Option("--no-defaults", help="Ignore [tool.npuq] of pyproject.toml.")] = False,
    as_json: AsJson = False,
) -> None:
    here = context.info_name == "run"
    is_sweep, is_batch = bool(sweep or points), bool(model) and Path(path).is_dir()
    is_many = is_sweep or is_batch or shards > 1
    if junit:
        _require_apart(junit, [save_best, download, *_named_inputs(context)])
        require_junit_path(junit)
    with _refusal_in(junit, path):
        if baseline and here:
            raise InvalidJob("--baseline needs a pool's history, so it goes with `npuq submit`.")
        if detach and (here or junit or download or baseline or save_best):
            raise InvalidJob("--detach goes only with `npuq submit`, and with no option that needs the result.")
        _check_paths(context)
        orders = _orders(context, is_sweep, is_batch)
        if detach:
            _print_queued(submit_only(orders), is_many, as_json)
            return
        count = sum(order.count for order in orders) if is_many else None
        with Watcher(sys.stderr if as_json else sys.stdout, count) as watcher:
            results = (run_here if here else run_on_pool)(orders, watcher, partial(_download, download, is_many))
        counted = [merged(results)] if shards > 1 else without_misfits(results) if points or save_best else results
        runs = {job.id: results if shards > 1 else [job] for job in counted if baseline and exit_code([job]) == PASSED}
        gates = {id: decide_gate(run) for id, run in runs.items()}

    if junit:
        write_file(junit, junit_xml(counted, gates))
    if save_best:
        save_winners(save_best, results)
    _print_results(context, results, counted[0], is_sweep, is_batch)
    for id, gate in gates.items():
        show_gate(runs[id], gate)
    raise typer.Exit(exit_code(counted, [gate.state for gate in gates.values()]))


def _named_inputs(context: typer.Context) -> list[Path]:
    asked = context.params
    names = [asked[name] for name in ("path", "points", "model", "requirements")] + list(asked["include"] or ())
    names += [each for word in asked["inputs"] or () for each in (word, word.partition("=")[2])]
    return [Path(name) for name in names if name]


def _require_apart(output: Path, others: Iterable[Path | None]) -> None:
    if any(other and os.path.realpath(other) == os.path.realpath(output) for other in others):
        raise InvalidJob(f"{output} is named twice, and writing it would replace what else it is for.")


def _check_paths(context: typer.Context) -> None:
    if save_best := context.params["save_best"]:
        _require_apart(Path(save_best), [context.params["download"], *_named_inputs(context)])
        require_winners_path(Path(save_best))
    if download := context.params["download"]:
        require_folder(Path(download), _named_inputs(context))


def _orders(context: typer.Context, is_sweep: bool, is_batch: bool) -> list[Order]:
    asked, shards = context.params, context.params["shards"]
    given = {name: value for name, value in asked.items() if name in Options.model_fields and value is not None}
    given["label"] = parse_assignments(asked["label"], str, "--label KEY=VALUE")
    given["env"] = parse_assignments(asked["env"], str, "--env NAME=VALUE")
    given["fail_over"] = parse_limits(asked["fail_over"])
    given["inputs"] = parse_inputs(asked["inputs"] or [])
    given["points"] = read_points(asked["points"]) if asked["points"] else []
    with plain_errors():
        options = Options(**given, args=context.meta[SCRIPT_ARGS])
    params = parse_assignments(asked["param"], parse_value, "-p NAME=VALUE")
    axes = parse_assignments(asked["sweep"], parse_values, "--sweep NAME=V1,V2") if is_sweep else None
    if is_sweep and (is_batch or shards > 1):
        raise InvalidJob("A sweep goes neither with a folder of solutions nor with --shards.")
    if shards > 1 and not options.pytest:
        raise InvalidJob("--shards goes with --pytest.")
    variants: list[tuple[str, dict[str, str]]] = [(asked["path"], {})]
    if is_batch:
        options.optional_params = bool(params)
        found = pairs(Path(asked["path"]), Path(asked["model"]))
        variants = [(str(solution), {"model": str(problem)}) for solution, problem in found]
    elif shards > 1:
        variants = [(asked["path"], {"shard": f"{number}/{shards}"}) for number in range(1, shards + 1)]
    orders = [Order(path, options.model_copy(update=change), params, axes) for path, change in variants]
    refuse_near_misses(context.meta[NEAR_MISSES], orders[0].path, orders[0].options)
    return orders


@contextmanager
def _refusal_in(junit: Path | None, path: str) -> Iterator[None]:
    try:
        yield
    except NpuqError as error:
        if junit:
            write_file(junit, junit_of_refusal(path, error))
        raise


def _print_results(context: typer.Context, jobs: list[Result], whole: Result, is_sweep: bool, is_batch: bool) -> None:
    is_sharded = context.params["shards"] > 1
    if is_batch:
        Score(jobs).warn_of_lost_parameters()
    if context.params["as_json"]:
        print_json(Score(jobs).figures() | {"jobs": jobs} if is_batch else jobs if is_sweep or is_sharded else whole)
        if is_sharded:
            say(f"{whole.verdict}: {whole.summary}")
    elif is_batch:
        console(sys.stdout).print(batch.summary(jobs))
    else:
        console(sys.stdout).print(sweep_table(jobs, context.params["sort"]) if is_sweep else report(whole))


def _print_queued(queued: list[Result], is_many: bool, as_json: bool) -> None:
    if as_json:
        print_json(queued if is_many else queued[0])
    else:
        print(*(job.id for job in queued), sep="\n")
    if queued[0].sweep:
        say(sweep_name(queued[0]))


def _download(folder: Path | None, is_one_of_many: bool, job: Result, content_of: Callable[[str], bytes]) -> None:
    if folder is None:
        return
    has_expired = any(finding.code == "output_expired" for finding in job.findings)
    try:
        artifacts = {artifact.name: content_of(artifact.name) for artifact in job.artifacts}
    except NotFound:
        artifacts, has_expired = {}, True
    save_artifacts(folder / job.id if is_one_of_many else folder, job.id, artifacts)
    if has_expired:
        say(f"The artifacts of job {job.id} expired before they could be saved.")
