"""What a run does: a script, a function, a bare kernel, a suite, or one part of a pair."""

import ast

from npuq_base.findings import Code
from npuq_runner.errors import Invalid
from npuq_runner.job import Job
from npuq_runner.runs import script, survey
from npuq_runner.runs.kernel.run import run_kernel
from npuq_runner.runs.other_dialect import OtherDialect
from npuq_runner.runs.pair.candidate import run_candidate
from npuq_runner.runs.pair.judge import run_judge
from npuq_runner.runs.pair.prepare import prepare
from npuq_runner.runs.suite.run import run_tests
from npuq_runner.wording import listed

_PARTS = {"prepare": prepare, "candidate": run_candidate, "judge": run_judge}


def run(job: Job) -> None:
    options = job.request.options
    if job.request.other_dialect:
        job.loader.edits.append(OtherDialect(job).edit)
    if options.pytest:
        run_tests(job)
    elif options.model:
        _PARTS[job.request.part](job)
    else:
        _run_file(job)


def _run_file(job: Job) -> None:
    options = job.request.options
    tree = job.loader.parse(job.path)
    if options.entry:
        script.run_entry(job, tree, options.entry)
    elif options.kernel or options.reference or options.output:
        run_kernel(job, tree, options.kernel or _only_kernel(tree), options.reference)
    elif (kernel := survey.undriven_kernel(tree)) or options.inputs or options.keep_outputs:
        run_kernel(job, tree, kernel or _only_kernel(tree), survey.reference_name(tree))
    else:
        script.run_script(job, tree)


def _only_kernel(tree: ast.Module) -> str:
    kernels = list(survey.kernel_definitions(tree))
    if len(kernels) != 1:
        offer = f" On offer: {listed(kernels)}." if kernels else ""
        raise Invalid(Code.UNKNOWN_FUNCTION, f"Say which kernel is meant, with --kernel.{offer}")
    return kernels[0]
