"""Runs one task in a sandbox, to its end."""

import hashlib
import json
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field, fields
from pathlib import PurePosixPath

from npuq.models.outcome import Artifact, Finding, Outcome, Verdict
from npuq_base import protocol
from npuq_base.findings import Code
from npuq_worker import events
from npuq_worker.judgement import Exit, judge
from npuq_worker.outcome_builder import OutcomeBuilder
from npuq_worker.sandbox.base import POLL_SECONDS, START_SECONDS, Sandbox, SandboxError
from npuq_worker.task import Task

__all__ = ["Execution", "Observer", "Recorder", "Task", "execute"]

_CLEANUP_SECONDS = 60.0
"""How long after a job should have died the worker gives up on its sandbox."""
_EARNED = (Verdict.PASSED, Verdict.COMPILED)
_PROGRESS_SECONDS = 0.25
_LAUNCH_LINE_SECONDS = 10.0


class Observer:
    """Hears of a task as it runs, on the thread that called `execute`. Override what matters."""

    def stage(self, stage: str) -> None:
        """`setup`, `running`, `compiling`, `timing` or `profiling`."""

    def output(self, text: str) -> None:
        pass

    def progress(self, outcome: Outcome) -> None:
        """The outcome so far, at most four times a second. It goes on changing after the call."""

    def should_stop(self) -> bool:
        """Asked about fifty times a second. Once true, the task ends as `cancelled`."""
        return False


class Recorder(Observer):
    """Keeps the output, for a task that nobody follows."""

    def __init__(self, stop: Callable[[], bool] = lambda: False) -> None:
        self.pieces: list[str] = []
        self._stop = stop

    def output(self, text: str) -> None:
        self.pieces.append(text)

    def should_stop(self) -> bool:
        return self._stop()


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


def execute(sandbox: Sandbox, task: Task, observer: Observer | None = None) -> Execution:
    """Returns, or raises what the observer raises, only once all of the job's processes are dead.

    A probe finds the device healthy when its verdict is `passed`. One that fails when forked is tried again from a
    cold start, and if that passes the sandbox starts every job cold.
    """
    observer = observer or Observer()
    execution = _Run(sandbox, task, observer).to_end()
    failed = execution.outcome.verdict not in (Verdict.PASSED, Verdict.CANCELLED)
    if task.mode == "probe" and failed and not sandbox.cold:
        # A parent that is merely stale is no reason to pay for imports for ever.
        for cold in (False, True):
            sandbox.stop()
            sandbox.cold = cold
            execution = _Run(sandbox, task, observer).to_end()
            if execution.outcome.verdict == Verdict.PASSED:
                return execution
        sandbox.stop()
        sandbox.cold = False
    return execution


class _Run:
    def __init__(self, sandbox: Sandbox, task: Task, observer: Observer) -> None:
        self._sandbox, self._task, self._observer = sandbox, task, observer
        self._builder = OutcomeBuilder(task.kind, task.soc)
        self._artifacts: dict[str, bytes] = {}
        self._plog = b""
        self._give_up_at = float("inf")
        self._started = self._stopping = False
        self._news = False
        self._next_question = self._next_progress = self._next_launch_line = time.monotonic()

    def to_end(self) -> Execution:
        builder, outcome = self._builder, self._builder.outcome
        cut_short = sandbox_failed = False
        try:
            exit = self._run()
            if exit.host_trouble and not (exit.stopped_for or (builder.end and builder.end.verdict in _EARNED)):
                raise SandboxError(exit.host_trouble)
            cut_short = judge(self._task, self._sandbox.spec.limits, builder, exit)
        except SandboxError as error:
            sandbox_failed = True
            outcome.verdict, outcome.summary = Verdict.SERVICE_ERROR, str(error).splitlines()[0]
            builder.note(Finding(code=Code.SANDBOX_FAILED, severity="error", message=str(error)))
        except BaseException:
            self._sandbox.stop()
            raise
        builder.enter("done")
        on_device = self._task.kind == "npu" and self._task.mode != "rehearse"
        suspect = on_device and (builder.suspect or cut_short or sandbox_failed)
        if self._plog and (suspect or self._task.mode == "probe"):
            self._artifacts["plog.txt"] = self._plog
        outcome.artifacts = [Artifact(name=name, bytes=len(content)) for name, content in self._artifacts.items()]
        for kernel in outcome.kernels:
            if kernel.source not in self._artifacts:
                kernel.source = None
        return Execution(outcome, self._artifacts, suspect, sandbox_failed, self._started)

    def _run(self) -> Exit:
        if self._sandbox.running:
            try:
                return self._follow()
            except SandboxError:
                if self._started:  # Else it died while idle, and the job has lost nothing.
                    raise
        return self._follow()

    def _follow(self) -> Exit:
        if self._stopping or not self._sandbox.wait_until_ready(self._observer.should_stop):
            return Exit(stopped_for="cancel")
        self._sandbox.send(_encode(self._task, self._sandbox.toolchain))
        self._give_up_at = time.monotonic() + START_SECONDS
        self._next_progress = time.monotonic() + _PROGRESS_SECONDS
        while True:
            received = self._sandbox.receive(POLL_SECONDS)
            if output := b"".join(payload for kind, payload in received if kind == protocol.OUTPUT):
                self._observer.output(output.decode(errors="replace"))
            for kind, payload in received:
                if kind == protocol.EXIT:
                    return Exit.model_validate_json(payload)
                self._take(kind, payload)
            # What has arrived is read first: it may be the worker that stood still.
            if not received and time.monotonic() > self._give_up_at:
                return self._abandon()
            self._consult_observer()

    def _take(self, kind: bytes, payload: bytes) -> None:
        if kind == protocol.STARTED:
            self._started = True
            self._expect_end_within(self._task.timeout if not self._stopping else 0)
        elif kind == protocol.ARTIFACT:
            name, _, content = payload.partition(b"\0")
            self._artifacts[_artifact_name(name, self._artifacts)] = content
        elif kind == protocol.PLOG:
            self._plog = payload
        elif kind == protocol.EVENTS:
            for event, size in self._builder.read(payload):
                stage = self._builder.stage
                self._builder.add(event, size)
                if self._builder.stage != stage:
                    self._observer.stage(self._builder.stage)
                if isinstance(event, events.LaunchProgressed):
                    self._show_launch(event)
                self._news = self._news or not isinstance(event, events.StageEntered | events.Ended)

    def _show_launch(self, launch: events.LaunchProgressed) -> None:
        if launch.seconds >= _LAUNCH_LINE_SECONDS / 2 and (now := time.monotonic()) >= self._next_launch_line:
            self._next_launch_line = now + _LAUNCH_LINE_SECONDS
            self._observer.output(f"npuq: {launch.state}\n")

    def _consult_observer(self) -> None:
        now = time.monotonic()
        if self._news and now >= self._next_progress:
            self._news, self._next_progress = False, now + _PROGRESS_SECONDS
            self._observer.progress(self._builder.outcome)
        if now >= self._next_question:
            self._next_question = now + POLL_SECONDS / 2
            # Asked even while stopping: it is also the observer's chance to renew a lease.
            if self._observer.should_stop() and not self._stopping:
                self._stopping = True
                self._sandbox.send(protocol.encode(protocol.STOP))
                self._expect_end_within(0)

    def _expect_end_within(self, seconds: float) -> None:
        self._give_up_at = time.monotonic() + seconds + self._sandbox.spec.limits.grace_seconds + _CLEANUP_SECONDS

    def _abandon(self) -> Exit:
        """The job's processes will not die, or the supervisor hangs."""
        self._sandbox.stop()
        return Exit(stopped_for="cancel" if self._stopping else "timeout")


def _encode(task: Task, toolchain: str) -> bytes:
    request = {
        "mode": task.mode,
        "kind": task.kind,
        "soc": task.soc,
        "dialect": task.dialect,
        "path": task.path,
        "params": dict(task.params),
        "options": task.options.model_dump(mode="json", include={each.name for each in fields(protocol.Options)}),
        "seed": task.seed,
        "timeout": task.timeout,
    }
    job = {
        "request": request,
        "user": _folder_name(task.user),
        "cache": _folder_name(f"{toolchain} {task.kind} {task.soc}"),
        "files": [{"path": file.path, "executable": file.executable} for file in task.files],
    }
    contents = (protocol.encode(protocol.FILE, file.content) for file in task.files)
    return b"".join([protocol.encode(protocol.JOB, json.dumps(job).encode()), *contents])


def _folder_name(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def _artifact_name(name: bytes, taken: Container[str]) -> str:
    """A name that is safe in a URL, a header and a path on any system, and that no other artifact has."""
    text = name.decode(errors="replace")
    text = "".join(each if each.isprintable() and each not in "\\\ufffd" else "_" for each in text)
    if text not in taken:
        return text
    path = PurePosixPath(text)
    return str(path.with_name(f"{path.stem[:50]}-{_folder_name(repr(name))[:6]}{path.suffix[:10]}"))
