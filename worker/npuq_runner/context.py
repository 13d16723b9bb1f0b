"""What every kind of job works with."""

from dataclasses import dataclass
from pathlib import Path

from npuq_base.findings import Code, Finding, SourceLocation
from npuq_base.protocol import Request
from npuq_runner.checks.ledger import Ledger
from npuq_runner.parameters.binding import Parameters
from npuq_runner.reporter import Reporter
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

    def warn(self, code: Code, message: str, location: SourceLocation | None = None) -> None:
        self.reporter.finding(Finding(code, message, "warning", location))

    def failed(self) -> bool:
        return any(finding.severity == "error" for finding in self.reporter.findings)
