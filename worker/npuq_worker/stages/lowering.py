"""Before an A2/A3 job is emulated, the real compiler lowers its kernels, where the host has that compiler."""

from npuq.models.outcome import Verdict
from npuq_base.findings import Code
from npuq_base.protocol import LOWERED
from npuq_worker.run import Run


def ends_the_job(run: Run) -> bool:
    """A kernel that fails later than its tracing goes on to the emulator, which may know the line at fault."""
    is_refused = any(
        each.code == Code.TRACING_ERROR and each.severity == "error" for each in run.facts.outcome.findings
    )
    return run.exit.stopped_for == "cancel" or (is_refused and run.facts.outcome.verdict == Verdict.COMPILE_ERROR)


def digest(run: Run) -> dict[str, str]:
    """A kernel's file says that the compiler crashed, until it is done. So a run that was stopped shows nothing."""
    if run.trouble or run.exit.stopped_for or run.exit.memory_ran_out:
        return {}
    files = {name: content for name, content in run.artifacts.items() if name.startswith(LOWERED)}
    return {name.removeprefix(LOWERED): content.decode(errors="replace") for name, content in files.items()}
