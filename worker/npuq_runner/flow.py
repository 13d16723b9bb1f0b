"""The steps of a job: set up, run the kind of job that was asked for, and judge."""

import os
import sys

from npuq_base.findings import Code
from npuq_runner import kinds, verdict
from npuq_runner.blame import explain, print_traceback
from npuq_runner.context import Job
from npuq_runner.errors import Stop
from npuq_runner.harness.rounds import reseed
from npuq_runner.probe import probe
from npuq_runner.records import RehearsalOver
from npuq_runner.setup import install_requirements, run_setup
from npuq_runner.verdict import Ending


def run_probe(job: Job) -> Ending:
    if finding := probe(job.target):
        job.reporter.finding(finding)
        return Ending(finding.verdict, finding.message)
    return Ending("passed", "The device works.")


def run(job: Job) -> Ending:
    request, rehearsal = job.request, job.target.is_rehearsal
    if rehearsal and request.options.setup and not request.options.compile_only:
        return verdict.UNDECIDED  # What it would build is thrown away with the rehearsal's folder.
    ending, error = None, None
    try:
        ending = _run(job)
    except BaseException as raised:
        error = raised
    job.checks.close()
    if error is not None and not _report(job, error):
        return verdict.UNDECIDED
    if ending and ending.verdict not in ("passed", "unverified"):
        return ending
    if failure := verdict.of_errors(job.reporter.findings):
        return failure if not rehearsal or failure.verdict == "compile_error" else verdict.UNDECIDED
    if request.options.compile_only:
        return verdict.of_compiles(job)
    if rehearsal:
        return verdict.UNDECIDED
    return ending if ending and not job.checks.veto else verdict.of_checks(job)


def _run(job: Job) -> Ending | None:
    request = job.request
    if obstacle := job.target.find_obstacle():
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
    return kinds.run(job)


def _report(job: Job, error: BaseException) -> bool:
    """Report what stopped the job. False if that is a rehearsal's to pass over in silence."""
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
