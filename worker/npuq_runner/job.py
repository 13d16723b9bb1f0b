"""What every run works with."""

from functools import partial
from pathlib import Path

from npuq_base import diagnostics
from npuq_base.protocol import Request
from npuq_runner import habits, targets
from npuq_runner.checks.log import CheckLog
from npuq_runner.checks.provenance import Provenance
from npuq_runner.languages import Languages
from npuq_runner.launches import Launches
from npuq_runner.measuring.measurer import Measurer
from npuq_runner.parameters import shrinking
from npuq_runner.parameters.binding import Parameters
from npuq_runner.reporter import Reporter
from npuq_runner.source import Loader
from npuq_runner.tuning import tuning


class Job:
    def __init__(self, request: Request, reporter: Reporter) -> None:
        self.request = request
        self.reporter = reporter
        reporter.advise = partial(habits.advice, request.dialect)
        self.path: Path = reporter.root / request.path
        self.target = targets.choose(request, reporter)
        self.launches = Launches(reporter, self.target)
        self.languages = Languages(request, reporter, self.target, self.launches)
        self.kernels = self.languages.kernels
        self.measurer = Measurer(request, reporter, self.target, self.kernels, self.launches)
        self.parameters = Parameters(request.params, request.options.optional_params)
        self.loader = Loader(reporter.root)
        self.checks = CheckLog(reporter, self.kernels, self.launches, self.may_have_kernels, self.target.seconds_left)
        diagnostics.progress_listeners.append(self._tell_progress)

    def begin(self) -> None:
        self.target.begin()
        self.languages.begin(lambda: tuning(self.reporter, self.launches, self.checks, self.kernels))

    def _tell_progress(self, progress: diagnostics.Progress | None) -> None:
        if progress is None:
            self.reporter.send("progress")
            return
        kernel, share, seconds, sizes = progress
        state = f"`{kernel}` was about {share:.0%} emulated after {seconds:.0f} s."
        advice = shrinking.advice(self.parameters, sizes, self.reporter.is_users)
        self.reporter.send("progress", state=state, seconds=seconds, advice=advice)

    def new_provenance(self) -> Provenance:
        def may_read() -> bool:
            return not (self.launches.timers or self.target.is_capturing())

        return Provenance(may_read)

    def may_have_kernels(self) -> bool:
        return any(self.loader.mentions(package.encode()) for package in self.languages.packages)

    def failed(self) -> bool:
        return any(finding.severity == "error" for finding in self.reporter.findings)

    def has_launched_without_computing(self) -> bool:
        """If so, the script holds made-up results, and its failures say nothing of its kernels."""
        return not self.target.computes and any(kernel.launches for kernel in self.kernels)
