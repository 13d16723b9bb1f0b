"""The steps of a job: set up, run the kind of job that was asked for, and judge."""

import os
import sys

from npuq_base.findings import Code, Finding
from npuq_base.protocol import Request
from npuq_runner import kinds, verdict
from npuq_runner.checks.ledger import Ledger
from npuq_runner.context import Job
from npuq_runner.errors import Stop, explain, print_traceback
from npuq_runner.harness.rounds import reseed
from npuq_runner.parameters.binding import Parameters
from npuq_runner.reporter import Reporter
from npuq_runner.setup import run_setup
from npuq_runner.source import Loader
from npuq_runner.toolchain import RehearsalOver
from npuq_runner.toolchain.core import Toolchain
from npuq_runner.verdict import Ending


def probe(tools: Toolchain, reporter: Reporter) -> Ending:
    if finding := tools.probe():
        reporter.finding(finding)
        return Ending("runtime_error", finding.message)
    return Ending("passed", "The device works.")


def run(request: Request, reporter: Reporter, tools: Toolchain) -> Ending:
    loader = Loader(reporter.root)
    ledger = Ledger(reporter, tools, may_compile=lambda: loader.mentions(b"tilelang") > 0)
    job = Job(request, reporter, tools, Parameters(request.params), loader, ledger)
    rehearsal = request.mode == "rehearse"
    if rehearsal and request.options.setup and not request.options.compile_only:
        return verdict.UNDECIDED  # What it would build is thrown away with the rehearsal's folder.
    ending, error = None, None
    try:
        ending = _run(job)
    except BaseException as raised:
        error = raised
    ledger.close()
    if error is not None and not _report(job, error):
        return verdict.UNDECIDED
    if ending and ending.verdict not in ("passed", "unverified"):
        return ending
    if failure := verdict.of_errors(reporter.findings):
        return failure if not rehearsal or failure.verdict == "compile_error" else verdict.UNDECIDED
    if request.options.compile_only:
        return verdict.of_compiles(job)
    return verdict.UNDECIDED if rehearsal else ending or verdict.of_checks(job)


def _run(job: Job) -> Ending | None:
    request = job.request
    os.environ["NPUQ_OUT"] = str(request.out)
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
    finding = None if isinstance(error, RehearsalOver) else explain(error, job.reporter, job.tools)
    is_final = finding is not None and finding.verdict == "compile_error"
    if job.request.mode == "rehearse" and not is_final:
        return False
    if not isinstance(error, Stop | SystemExit | RehearsalOver):
        print_traceback(error, job.reporter.root)
    launched_dry = job.dry and any(kernel.launches for kernel in job.tools.kernels)
    if finding is None or (launched_dry and finding.verdict == "runtime_error"):
        message = "The script could not go on without its kernels' results, so any later kernel was not compiled."
        job.reporter.finding(Finding(Code.STOPPED_EARLY, message, "warning", job.reporter.user_location(error)))
    elif not (job.failed() and isinstance(error, AssertionError | SystemExit)):  # A failed check has said it better.
        job.reporter.finding(finding)
    return True
