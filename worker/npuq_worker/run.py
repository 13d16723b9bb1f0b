"""One run in a sandbox, to its end."""

import hashlib
import json
import time
from collections.abc import Callable, Container, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import PurePosixPath

from npuq.dialect import in_the_other_tilelang
from npuq.models.outcome import Outcome
from npuq_base import protocol
from npuq_worker import events
from npuq_worker.deaths import Death, Exit, death_of
from npuq_worker.facts import Facts
from npuq_worker.sandbox.base import POLL_SECONDS, START_SECONDS, Sandbox, SandboxError
from npuq_worker.task import Task

_CLEANUP_SECONDS = 60.0
"""How long after a job should have died the worker gives up on its sandbox."""
_PROGRESS_SECONDS = 0.25
_LAUNCH_LINE_SECONDS = 10.0


class Observer:
    """Hears of a task as it runs, on the thread that called `execute`. Override what matters."""

    def stage(self, stage: str) -> None:
        """`setup`, `running`, `compiling`, `timing`, `profiling`, `controls` or `judging`."""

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


@dataclass(frozen=True)
class Step:
    """What sets one of a job's runs apart."""

    part: protocol.Part = "whole"
    batch: protocol.Batch = field(default_factory=protocol.Batch)
    control: protocol.Control | None = None
    parcel: str | None = None
    """The name under which to keep the one that it leaves."""
    given: Sequence[str] = ()
    timeout: float | None = None


@dataclass
class Run:
    facts: Facts
    exit: Exit = field(default_factory=Exit)
    death: Death | None = None
    trouble: str | None = None
    """How the sandbox or its host failed. Another attempt may succeed."""
    artifacts: dict[str, bytes] = field(default_factory=dict)
    plog: bytes = b""
    has_started: bool = False
    suspect: bool = False
    """Whether the device should pass a probe before its next job."""

    @property
    def seconds(self) -> float:
        return sum(seconds for stage, seconds in self.facts.outcome.timings.items() if stage != "starting")


def run_once(sandbox: Sandbox, task: Task, observer: Observer, step: Step) -> Run:
    """Returns, or raises what the observer raises, only once all of the run's processes are dead."""
    return _Follower(sandbox, task, observer, step).to_end()


class _Follower:
    def __init__(self, sandbox: Sandbox, task: Task, observer: Observer, step: Step) -> None:
        self._sandbox, self._task, self._observer, self._step = sandbox, task, observer, step
        self._facts = Facts(task.kind, task.soc, makes_checks=step.part != "candidate")
        self._result = Run(self._facts)
        self._give_up_at = float("inf")
        self._stopping = self._news = False
        self._next_question = self._next_progress = self._next_launch_line = time.monotonic()

    def to_end(self) -> Run:
        run, task, facts = self._result, self._task, self._facts
        try:
            run.exit = self._run()
            has_ended_well = facts.end and all(each.finding.severity != "error" for each in facts.claims)
            if run.exit.host_trouble and not (run.exit.stopped_for or (has_ended_well and facts.outcome.checks)):
                raise SandboxError(run.exit.host_trouble)
            run.death = None if run.exit.refusal else death_of(task, self._sandbox.spec.limits, facts, run.exit)
        except SandboxError as error:
            run.trouble = str(error)
        except BaseException:
            self._sandbox.stop()
            raise
        facts.enter(facts.stage)
        run.suspect = task.kind == "npu" and task.mode != "rehearse" and bool(facts.suspect or run.death or run.trouble)
        return run

    def _run(self) -> Exit:
        if self._sandbox.running:
            try:
                return self._follow()
            except SandboxError:
                if self._result.has_started:  # Else it died while idle, and the job has lost nothing.
                    raise
        return self._follow()

    def _follow(self) -> Exit:
        if self._stopping or not self._sandbox.wait_until_ready(self._observer.should_stop):
            return Exit(stopped_for="cancel")
        self._sandbox.send(_encode(self._task, self._step, self._sandbox.toolchain))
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
            self._result.has_started = True
            self._expect_end_within(self._task.timeout if not self._stopping else 0)
        elif kind == protocol.ARTIFACT:
            name, _, content = payload.partition(b"\0")
            self._result.artifacts[_artifact_name(name, self._result.artifacts)] = content
        elif kind == protocol.PLOG:
            self._result.plog = payload
        elif kind == protocol.EVENTS:
            for event, size in self._facts.read(payload):
                stage = self._facts.stage
                self._facts.add(event, size)
                if self._facts.stage != stage:
                    self._observer.stage(self._facts.stage)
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
            self._observer.progress(self._facts.outcome)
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


def _encode(task: Task, step: Step, toolchain: str) -> bytes:
    request = {
        "mode": task.mode,
        "kind": task.kind,
        "soc": task.soc,
        "dialect": task.dialect,
        "other_dialect": in_the_other_tilelang(task.files, task.path, task.dialect) if len(task.files) > 1 else [],
        "path": task.path,
        "params": dict(task.params),
        "options": task.options.model_dump(mode="json", include={each.name for each in fields(protocol.Options)}),
        "seed": task.seed,
        "timeout": step.timeout or task.timeout,
        "lowered": dict(task.lowered),
        "part": step.part,
        "batch": asdict(step.batch),
        "control": step.control and asdict(step.control),
    }
    job = {
        "request": request,
        "parcel": step.parcel,
        "given": step.given,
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
