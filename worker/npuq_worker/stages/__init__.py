"""Which runs a job needs, for the pool and for `npuq run`.

An NPU job is sanitized if it asks for that, rehearsed with no device, and then executed. An emulated A2/A3 job is
first lowered, in the `compiler` sandbox if there is one.
"""

import logging
import secrets
from contextlib import suppress
from dataclasses import dataclass, field, replace

from npuq.models.outcome import Artifact, Outcome, Verdict
from npuq_base import protocol
from npuq_worker.run import Observer, Recorder, Run, Step, run_once
from npuq_worker.sandbox.base import Sandbox, SandboxError
from npuq_worker.stages import lowering, sanitizer
from npuq_worker.stages.controls import run_controls
from npuq_worker.stages.pair import run_pair
from npuq_worker.task import Task
from npuq_worker.verdict import decide, has_failed

__all__ = ["Execution", "Observer", "Recorder", "Task", "execute", "rehearse", "sanitize"]


@dataclass
class Execution:
    outcome: Outcome
    """Its verdict is None only after a rehearsal that leaves the decision to the device."""
    artifacts: dict[str, bytes] = field(default_factory=dict)
    suspect: bool = False
    """Whether the device should pass a probe before its next job."""
    sandbox_failed: bool = False
    """The verdict is `service_error` because the sandbox died or did not start. Another attempt may succeed."""
    has_started: bool = True

    @property
    def ends_the_job(self) -> bool:
        """Of a rehearsal."""
        return self.outcome.verdict in (Verdict.COMPILE_ERROR, Verdict.COMPILED, Verdict.CANCELLED)


def sanitize(sandbox: Sandbox, task: Task, observer: Observer, compiler: Sandbox | None = None) -> Outcome | None:
    """What the run on a card should know of one on the emulator. None if it was cancelled."""
    outcome = _execute(sandbox, _ahead_of_time(task), observer, compiler, with_controls=False).outcome
    return None if outcome.verdict == Verdict.CANCELLED else sanitizer.digest(outcome)


def rehearse(sandbox: Sandbox, task: Task, observer: Observer) -> Execution:
    return _execute(sandbox, replace(_ahead_of_time(task), mode="rehearse"), observer)


def execute(
    sandbox: Sandbox, task: Task, observer: Observer | None = None, compiler: Sandbox | None = None
) -> Execution:
    """Returns, or raises what the observer raises, only once all of the job's processes are dead.

    A probe finds the device healthy when its verdict is `passed`. One that fails when forked is tried again from a
    cold start, and if that passes the sandbox starts every job cold.
    """
    observer = observer or Observer()
    execution = _execute(sandbox, task, observer, compiler)
    failed = execution.outcome.verdict not in (Verdict.PASSED, Verdict.CANCELLED)
    if task.mode == "probe" and failed and not sandbox.cold:
        # A parent that is merely stale is no reason to pay for imports for ever.
        for cold in (False, True):
            sandbox.stop()
            sandbox.cold = cold
            execution = _execute(sandbox, task, observer)
            if execution.outcome.verdict == Verdict.PASSED:
                return execution
        sandbox.stop()
        sandbox.cold = False
    return execution


def _ahead_of_time(task: Task) -> Task:
    """A solution could keep the inputs of an early stage in its cache, so those are not the ones that count."""
    return replace(task, seed=secrets.randbits(32)) if task.options.model else task


def _execute(
    sandbox: Sandbox, task: Task, observer: Observer, compiler: Sandbox | None = None, *, with_controls: bool = True
) -> Execution:
    if not (compiler and (task.kind, task.dialect) == ("emulator", "adapter")):
        return _concluded(sandbox, task, _runs(sandbox, task, observer, with_controls))
    observer.stage("compiling")
    early, transcript = replace(_ahead_of_time(task), mode="rehearse"), Recorder(observer.should_stop)
    lowered = _concluded(compiler, early, run := _runs(compiler, early, transcript, with_controls=False))
    if run.trouble:
        logging.getLogger(__name__).warning("The A2/A3 compiler judged nothing: %s", run.trouble)
    if lowering.ends_the_job(run):
        observer.output("".join(transcript.pieces))
        return lowered
    execution = _execute(sandbox, replace(task, lowered=lowering.digest(run)), observer, with_controls=with_controls)
    timings = execution.outcome.timings
    timings["compiling"] = round(timings.get("compiling", 0) + sum(lowered.outcome.timings.values()), 6)
    return execution


def _concluded(sandbox: Sandbox, task: Task, run: Run) -> Execution:
    if sandbox.running:
        with suppress(SandboxError):
            sandbox.send(protocol.encode(protocol.FORGET))
    if task.options.sanitize and (task.kind, task.mode) == ("npu", "run"):
        sanitizer.merge(run.facts, task.sanitized)
    outcome = decide(task, sandbox.spec.limits, run)
    if run.plog and (run.suspect or task.mode == "probe"):
        run.artifacts["plog.txt"] = run.plog
    outcome.artifacts = [Artifact(name=name, bytes=len(content)) for name, content in run.artifacts.items()]
    for kernel in outcome.kernels:
        if kernel.source not in run.artifacts:
            kernel.source = None
    return Execution(outcome, run.artifacts, run.suspect, bool(run.trouble), run.has_started)


def _runs(sandbox: Sandbox, task: Task, observer: Observer, with_controls: bool) -> Run:
    if task.options.model:
        return run_pair(sandbox, task, observer)
    run = run_once(sandbox, task, observer, Step(parcel="recording"))
    if with_controls and not has_failed(run):
        run_controls(sandbox, task, observer, run)
    return run
