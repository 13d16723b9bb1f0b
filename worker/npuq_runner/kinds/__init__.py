"""The ways to hand over a kernel."""

from npuq_runner.context import Job
from npuq_runner.kinds import script
from npuq_runner.verdict import Ending


def run(job: Job) -> Ending | None:
    """Run the job as its options say. A kind returns an ending only if the job's checks do not decide it."""
    options = job.request.options
    if options.entry:
        return script.run_entry(job, options.entry)
    return script.run_script(job)
