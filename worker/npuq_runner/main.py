"""One run, from its request to its `end` event. It reports facts, and the worker decides."""

import os
import platform
import sys
from contextlib import suppress

import torch

from npuq_base.findings import Code
from npuq_base.protocol import Request
from npuq_runner import runs
from npuq_runner.blame import explain, print_traceback
from npuq_runner.errors import Stop
from npuq_runner.job import Job
from npuq_runner.probe import probe
from npuq_runner.records import RehearsalOver
from npuq_runner.reporter import Reporter
from npuq_runner.runs.trials.rounds import reseed
from npuq_runner.setup import install_requirements, run_setup


def run(request: Request, reporter: Reporter) -> None:
    job = Job(request, reporter)
    versions = job.languages.versions() | job.target.versions()
    reporter.environment(request.soc, python=platform.python_version(), torch=str(torch.__version__), **versions)
    job.begin()
    is_whole = True
    if request.mode != "probe":
        is_whole = _attempt(job)
    elif finding := probe(job.target):
        reporter.finding(finding)
    job.target.close()
    job.languages.close(is_whole and not job.failed())
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # The script may have closed or replaced it.
            stream.flush()
    reporter.send(
        "end",
        is_whole=is_whole,
        passed=job.checks.passed,
        shortfall=job.checks.shortfall,
        may_have_kernels=job.may_have_kernels(),
        unbuilt=[kernel.title for kernel in job.kernels if kernel.failure and not kernel.tuning],
    )


def _attempt(job: Job) -> bool:
    """False if a rehearsal stopped for a reason that the device need not meet."""
    options = job.request.options
    if job.target.is_rehearsal and options.setup and not options.compile_only:
        return False  # What it would build is thrown away with the rehearsal's folder.
    error = None
    try:
        _set_up(job)
        runs.run(job)
    except BaseException as raised:
        error = raised
    job.checks.close()
    return error is None or _report(job, error)


def _set_up(job: Job) -> None:
    request = job.request
    if obstacle := job.target.find_obstacle() or job.languages.find_obstacle():
        raise Stop(obstacle)
    os.environ.update(request.options.env, NPUQ_OUT=str(request.out), NPUQ_DEVICE=request.kind)
    if request.options.requirements:
        job.reporter.stage("setup")
        install_requirements(request.options.requirements, request)
    if request.options.setup:
        job.reporter.stage("setup")
        run_setup(request.options.setup, request)
    job.reporter.stage("running")
    sys.argv = [request.path, *request.options.args]
    job.loader.install(job.path)
    reseed(request.seed)


def _report(job: Job, error: BaseException) -> bool:
    finding = None if isinstance(error, RehearsalOver) else explain(error, job)
    is_final = finding is not None and finding.verdict == "compile_error"
    if job.target.is_rehearsal and not is_final:
        return False
    if not isinstance(error, Stop | SystemExit | RehearsalOver):
        print_traceback(error, job.reporter.root)
    if finding is None or (job.has_launched_without_computing() and finding.verdict == "runtime_error"):
        message = "The script could not go on without its kernels' results, so any later kernel was not compiled."
        job.reporter.warn(Code.STOPPED_EARLY, message, job.reporter.user_location(error))
    elif not (job.failed() and isinstance(error, AssertionError | SystemExit)):  # A failed check has said it better.
        job.reporter.finding(finding)
    return True
