"""Sets the hooks on a script or a suite that makes its own comparisons, and winds them up."""

import difflib
import unittest
from collections.abc import Callable
from typing import Any

from npuq_base.findings import Code, Finding
from npuq_base.patching import answering, replace, wrap
from npuq_runner.checks.asserts import Asserts
from npuq_runner.checks.comparers import Comparers
from npuq_runner.checks.control import Control, Recording, replay
from npuq_runner.checks.coverage import gap
from npuq_runner.checks.evidence import Evidence
from npuq_runner.checks.inputs import Inputs
from npuq_runner.job import Job
from npuq_runner.records import CHOSEN, KernelRecord, Launch
from npuq_runner.runs.open_files import OpenFiles


class Watch:
    def __init__(self, job: Job) -> None:
        self._job, self.files, self._inputs, self._recording = job, OpenFiles(), Inputs(), Recording()
        self._provenance = provenance = job.new_provenance()
        self.evidence = Evidence(job.checks, provenance, job.reporter, job.kernels)
        asked, launches = job.request.control, job.launches
        self.control = Control(asked, job.reporter, job.target.is_capturing) if asked else None
        hooks = self.evidence, self.control, job.reporter, job.has_launched_without_computing
        Comparers(*hooks).install()
        job.loader.edits.append(Asserts(*hooks).edit)
        wrap(unittest.TestResult, "addFailure", self._add_failure)
        if self.control:
            job.checks.allow_gaps()
            replace(difflib, "ndiff", answering([]))  # unittest takes minutes to describe two long lists.
            launches.stand_in = replay(job.request.parcels["recording"])
            launches.listeners.append(self.control.launched)
        elif job.target.computes:
            job.checks.allow_gaps()
            provenance.install()
            launches.around = provenance.pause
            launches.listeners += [self._launched, provenance.launched, self._inputs.launched]
            launches.listeners += [self._recording.launched] * (not job.target.has_clock)

    def ended(self, error: BaseException | None, test: str | None = None) -> None:
        """The script, one of its threads or a test has ended."""
        if self.control and error:
            self.control.ended(error)
        with self._provenance.pause():
            self.evidence.settle(error, test)

    def finish(self) -> None:
        """What follows code that ran to its end."""
        job = self._job
        if self.control or not job.target.computes:
            return
        if job.request.options.rtol is not None or job.request.options.atol is not None:
            message = "--rtol and --atol apply to --kernel and --model. This job's checks set their own."
            job.reporter.warn(Code.TOLERANCE_UNUSED, message)
        with self._provenance.pause():
            job.target.synchronize()
            self.ended(None)
            has_failed = job.failed()
            self.evidence.close()
            if not has_failed:
                self._report_what_is_unchecked()
                job.measurer.measure()

    def _launched(self, launch: Launch) -> None:
        self.evidence.unproven.launched(launch, self._provenance.of(launch.inputs))

    def _add_failure(self, add: Callable[..., None], result: Any, test: Any, raised: Any) -> None:
        """unittest swallows the error, and `main(exit=False)` its status too."""
        self.ended(raised[1])
        add(result, test, raised)

    def _report_what_is_unchecked(self) -> None:
        job = self._job
        if controlled := self.evidence.unproven.report():
            self._recording.save(job.request.parcel)
        checked = {kernel for kernel in job.kernels if kernel.checked} | {kernel for kernel, _ in controlled}
        for finding in self._inputs.warnings(checked):
            job.reporter.finding(finding)
        for kernel in job.kernels:
            if kernel not in checked:
                self._warn_of_unchecked(kernel, is_another=any(each.name == kernel.name for each in checked))
                continue
            for each in (each for each in kernel.parameters if each.name in kernel.written):
                if (kernel, each.name) not in controlled and (kernel.checked or not each.reads):
                    for finding in gap(kernel, each, kernel.written[each.name].compared):
                        job.reporter.finding(finding)

    def _warn_of_unchecked(self, kernel: KernelRecord, is_another: bool) -> None:
        if kernel.failure or kernel.tuning not in (None, CHOSEN) or (kernel.was_refused and not kernel.launches):
            return
        if not kernel.launches:
            code, what = Code.KERNEL_NOT_LAUNCHED, "was compiled but never launched"
        elif kernel not in self._provenance.read:
            code, what = Code.OUTPUT_UNREAD, "ran, but nothing read its output"
        else:
            code, what = Code.OUTPUT_UNCHECKED, "ran, but its output was never compared with an expected value"
        message = f"{'Another specialisation of ' * is_another}{kernel.name} {what}."
        self._job.reporter.finding(Finding(code, message, "warning", kernel.location).unless_in(kernel.excused))
