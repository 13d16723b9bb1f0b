"""While an autotuner runs, what goes wrong is its configuration's outcome, and not the job's."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from npuq_base.findings import Finding
from npuq_runner.checks.log import CheckLog
from npuq_runner.launches import Launches
from npuq_runner.records import CHOSEN, KernelRecord
from npuq_runner.reporter import Reporter
from npuq_runner.wording import first_line


@contextmanager
def tuning(reporter: Reporter, launches: Launches, checks: CheckLog, kernels: Sequence[KernelRecord]) -> Iterator[None]:
    earlier = len(kernels)
    heard: defaultdict[KernelRecord | None, list[Finding]] = defaultdict(list)

    def divert(finding: Finding) -> bool:
        if is_diverted := finding.verdict != "service_error":
            heard[launches.latest].append(finding)
        return is_diverted

    launches.latest = None
    reporter.interceptors.insert(0, divert)
    checks.on_trial = divert
    has_winner = False
    try:
        yield
        has_winner = True
    finally:
        reporter.interceptors.remove(divert)
        checks.on_trial = None
        for kernel in kernels[earlier:]:
            faults = [kernel.failure, *(each.message for each in heard[kernel] if each.severity == "error")]
            if has_winner and kernel.tuning != CHOSEN:
                fault = next(filter(None, faults), None)
                kernel.tuning = f"skipped: {first_line(fault)}" if fault else "not chosen"
            kernel.publish()
        for tried, findings in heard.items():
            for finding in findings:
                if not has_winner:  # The tuner's own error says less than these.
                    reporter.publish(finding)
                elif tried is None or tried.tuning == CHOSEN:
                    reporter.finding(finding)
