"""Watches the comparisons that the user's own code makes."""

from npuq_base.findings import Code
from npuq_runner.checks.asserts import Asserts
from npuq_runner.checks.functions import Functions
from npuq_runner.checks.judge import Judge
from npuq_runner.checks.provenance import Provenance
from npuq_runner.context import Job


class ComparisonObserver:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.provenance = Provenance()
        self.judge = Judge(job.checks, self.provenance, waives=job.has_launched_without_computing)
        Functions(self.judge, job.reporter).install()
        self._asserts = Asserts(self.judge, job.reporter)
        job.loader.edits.append(self._asserts.read if job.request.options.pytest else self._asserts.edit)
        if job.target.computes:
            job.checks.allow_gaps()
            self.provenance.install()
            job.launches.around = self.provenance.pause
            job.launches.listeners.append(self.provenance.launched)

    def credit_assertions(self) -> None:
        """A test has passed, so the kernels whose values reached its assertions are checked."""
        for line in self._asserts.lines_read & self.provenance.left_at.keys():
            for kernel in self.provenance.left_at[line]:
                kernel.mark_checked()

    def close(self) -> None:
        self._asserts.branches.close()

    def warn_of_unchecked_kernels(self) -> None:
        checked = {kernel.name for kernel in self._job.kernels if kernel.checked}
        for kernel in self._job.kernels:
            if kernel.checked or kernel.failed:
                continue
            if not kernel.launches:
                code, what = Code.KERNEL_NOT_LAUNCHED, "was compiled but never launched"
            elif kernel not in self.provenance.read:
                code, what = Code.OUTPUT_UNREAD, "ran, but nothing read its output"
            else:
                code, what = Code.OUTPUT_UNCHECKED, "ran, but its output was never compared with an expected value"
            which = "Another specialisation of " if kernel.name in checked else ""
            self._job.reporter.warn(code, f"{which}{kernel.name} {what}.", kernel.location)
