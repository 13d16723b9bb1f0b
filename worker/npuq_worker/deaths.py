"""How a run was cut short, if it was."""

import signal
from dataclasses import dataclass

from pydantic import BaseModel

from npuq.formatting import size
from npuq.models.outcome import Verdict
from npuq_base.findings import Code
from npuq_base.protocol import Limits
from npuq_worker.facts import Facts
from npuq_worker.task import Task


class SourceLine(BaseModel):
    file: str
    line: int
    source: str | None


class Exit(BaseModel):
    """The supervisor's account of how a job's processes ended."""

    refusal: str | None = None
    """Why the job was not started."""
    host_trouble: str | None = None
    """What went wrong with the host, before the job or during it."""
    status: int | None = None
    stopped_for: str | None = None
    memory_ran_out: bool = False
    place: SourceLine | None = None
    dropped_artifacts: int = 0
    dropped_names: list[str] = []


@dataclass(frozen=True)
class Death:
    verdict: Verdict
    code: Code | None
    cause: str
    """Completes "The job …"."""
    advice: str = ""


def death_of(task: Task, limits: Limits, facts: Facts, exit: Exit) -> Death | None:
    return _stop(task, limits, exit) or _crash(limits, facts, exit)


def _out_of_memory(limits: Limits) -> Death:
    cause = f"ran out of host memory (the limit is {size(limits.memory_bytes)})"
    return Death(Verdict.OUT_OF_MEMORY, Code.OUT_OF_MEMORY, cause)


def _stop(task: Task, limits: Limits, exit: Exit) -> Death | None:
    """Why the supervisor ended the job, if it did."""
    failed = Verdict.RUNTIME_ERROR
    match exit.stopped_for:
        case "cancel":
            return Death(Verdict.CANCELLED, None, "was cancelled")
        case "timeout":
            cause = f"ran past its timeout of {task.timeout:g} s"
            return Death(Verdict.TIMEOUT, Code.TIMEOUT, cause, "If it needs longer, raise --timeout.")
        case "memory":
            return _out_of_memory(limits)
        case "processes":
            return Death(failed, Code.PROCESS_LIMIT, f"ran more than {limits.processes} processes and threads")
        case "disk":
            return Death(failed, Code.DISK_LIMIT, f"wrote more than {size(limits.scratch_bytes)} of files")
        case "events":
            cause = f"reported more than {size(limits.event_bytes)} of checks, kernels and findings"
            return Death(failed, Code.EVENT_LIMIT, cause)
    return None


def _crash(limits: Limits, facts: Facts, exit: Exit) -> Death | None:
    """How the job died before the runner could finish, if it did."""
    status = exit.status or 0
    finished = facts.end is not None and status == 0
    # The kernel may have chosen a child, such as the compiler, and the job then failed for want of it.
    failed = any(each.verdict in (Verdict.RUNTIME_ERROR, Verdict.COMPILE_ERROR) for each in facts.claims)
    if exit.memory_ran_out and (failed or not finished):
        return _out_of_memory(limits)
    if finished:
        return None
    verdict = Verdict.COMPILE_ERROR if facts.stage == "compiling" else Verdict.RUNTIME_ERROR
    if status < 0:
        return Death(verdict, Code.CRASH, f"was killed by {_describe_signal(-status)}")
    advice = "os._exit leaves no time to finish the checks: use sys.exit, or return."
    return Death(verdict, Code.ABRUPT_EXIT, f"exited abruptly with status {status}", advice if exit.place else "")


def _describe_signal(number: int) -> str:
    try:
        return f"{signal.Signals(number).name} ({signal.strsignal(number)})"
    except ValueError:
        return f"signal {number}"
