"""Watches the comparisons that the user's own code makes."""

from npuq_base.findings import Code
from npuq_runner.checks import coverage
from npuq_runner.checks.asserts import Asserts
from npuq_runner.checks.functions import Functions
from npuq_runner.checks.inputs import Inputs
from npuq_runner.checks.judge import Judge
from npuq_runner.context import Job
from npuq_runner.observing.files import Files
from npuq_runner.records import CHOSEN


class ComparisonObserver:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.files, self._inputs = Files(), Inputs()
        self.provenance = job.new_provenance()
        self.judge = Judge(job.checks, self.provenance, job.has_launched_without_computing, self._has_reloaded)
        Functions(self.judge, job.reporter).install()
        self._asserts = Asserts(self.judge, job.reporter, counts_untraced=not job.request.options.pytest)
        job.loader.edits.append(self._asserts.edit)
        if job.target.computes:
            job.checks.allow_gaps()
            self.provenance.install()
            job.launches.around = self.provenance.pause
            job.launches.listeners += [self.provenance.launched, self.files.launched, self._inputs.launched]

    def _has_reloaded(self) -> bool:
        return self.files.has_reloaded or self.provenance.has_reloaded

    def close(self) -> None:
        self.judge.settle(ended_well=True)
        self._asserts.branches.close()

    def warn_of_unchecked_kernels(self) -> None:
        for finding in self._inputs.doubts():
            self._job.reporter.finding(finding)
        checked = {kernel.name for kernel in self._job.kernels if kernel.checked}
        for kernel in self._job.kernels:
            for finding in coverage.gaps(kernel) if kernel.checked else ():
                self._job.reporter.finding(finding)
            if kernel.checked or kernel.failure or kernel.tuning not in (None, CHOSEN):
                continue
            if not kernel.launches:
                code, what = Code.KERNEL_NOT_LAUNCHED, "was compiled but never launched"
            elif kernel not in self.provenance.read:
                code, what = Code.OUTPUT_UNREAD, "ran, but nothing read its output"
            else:
                code, what = Code.OUTPUT_UNCHECKED, "ran, but its output was never compared with an expected value"
            which = "Another specialisation of " if kernel.name in checked else ""
            self._job.reporter.warn(code, f"{which}{kernel.name} {what}.", kernel.location)
