"""What every kind of job works with."""

from dataclasses import dataclass
from pathlib import Path

from npuq_base.protocol import Request
from npuq_runner.checks.ledger import Ledger
from npuq_runner.parameters.binding import Parameters
from npuq_runner.reporter import Finding, Place, Reporter
from npuq_runner.source import Loader
from npuq_runner.toolchain.core import Toolchain


@dataclass(frozen=True)
class Job:
    request: Request
    reporter: Reporter
    tools: Toolchain
    parameters: Parameters
    loader: Loader
    ledger: Ledger

    @property
    def dry(self) -> bool:
        """Whether kernels are only compiled: a launch computes nothing, so there is nothing to check or time."""
        return self.request.mode == "rehearse" or self.request.options.compile_only

    @property
    def path(self) -> Path:
        return self.reporter.root / self.request.path

    def warn(self, code: str, message: str, place: Place | None = None) -> None:
        self.reporter.finding(Finding(code, message, "warning", place))

    def failed(self) -> bool:
        return any(finding.severity == "error" for finding in self.reporter.findings)
