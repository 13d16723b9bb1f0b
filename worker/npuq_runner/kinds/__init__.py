"""The ways to hand over a kernel."""

import ast

from npuq_base.findings import Code
from npuq_runner.context import Job
from npuq_runner.errors import Invalid
from npuq_runner.kinds import model, script, survey
from npuq_runner.kinds.kernel.run import run_kernel
from npuq_runner.kinds.suite.run import run_tests
from npuq_runner.verdict import Ending
from npuq_runner.wording import listed


def run(job: Job) -> Ending | None:
    """Run the job as its options say. A kind returns an ending only if the job's checks do not decide it."""
    options = job.request.options
    if options.pytest:
        return run_tests(job)
    if options.model:
        model.run_model(job, options.model)
        return None
    tree = job.loader.parse(job.path)
    if options.entry:
        script.run_entry(job, tree, options.entry)
    elif options.kernel or options.reference or options.output:
        run_kernel(job, tree, options.kernel or _only_kernel(tree), options.reference)
    elif (kernel := survey.undriven_kernel(tree)) or options.inputs or options.keep_outputs:
        run_kernel(job, tree, kernel or _only_kernel(tree), survey.reference_name(tree))
    else:
        script.run_script(job, tree)
    return None


def _only_kernel(tree: ast.Module) -> str:
    kernels = list(survey.kernel_definitions(tree))
    if len(kernels) != 1:
        offer = f" On offer: {listed(kernels)}." if kernels else ""
        raise Invalid(Code.UNKNOWN_FUNCTION, f"Say which kernel is meant, with --kernel.{offer}")
    return kernels[0]
