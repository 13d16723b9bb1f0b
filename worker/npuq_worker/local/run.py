"""`npuq run`: a worker's sandbox and verdicts, with no pool around them."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime, timezone

from npuq.bundle.pack import Limits
from npuq.errors import InvalidJob
from npuq.models.job import Event, Result
from npuq.models.outcome import Outcome, RanOn, Verdict
from npuq.models.request import Submission
from npuq_base.protocol import Mode
from npuq_pool.plan import JobSpec, limits_of, new_id, plan
from npuq_pool.settings import Settings, load_settings
from npuq_worker.host import Host, Placement
from npuq_worker.sandbox import Sandbox
from npuq_worker.stages import Execution, Observer, Recorder, Task, execute, rehearse, sanitize

_USER = "local"


class _Relay(Observer):
    def __init__(self, on_event: Callable[[Event], None], cancelled: threading.Event) -> None:
        self._on_event, self._cancelled = on_event, cancelled

    def stage(self, stage: str) -> None:
        self._on_event(Event(type="stage", stage=stage))

    def output(self, text: str) -> None:
        self._on_event(Event(type="log", text=text))

    def should_stop(self) -> bool:
        return self._cancelled.is_set()


def run_locally(
    builds: Sequence[Callable[[Limits], Submission]], on_event: Callable[[Event], None], cancelled: threading.Event
) -> Iterator[tuple[Result, dict[str, bytes]]]:
    """Yield the document and the artifacts of each job."""
    settings = load_settings(sandbox=os.environ.get("NPUQ_SANDBOX") or "process")
    limits = limits_of(settings)
    with ExitStack() as sandboxes:
        runs = _Runs(settings, sandboxes, _Relay(on_event, cancelled))
        for build in builds:
            submission = build(limits)
            for spec in plan(submission, settings):
                began = datetime.now(timezone.utc)
                execution = runs.to_verdict(spec, submission)
                result = _document(spec, execution.outcome, began)
                on_event(Event(type="done", job=result))
                yield result, execution.artifacts


class _Runs:
    """Keeps its sandboxes warm from one job to the next."""

    def __init__(self, settings: Settings, sandboxes: ExitStack, relay: _Relay) -> None:
        self._settings, self._sandboxes, self._relay = settings, sandboxes, relay
        self._prepared = functools.cache(self._prepare)

    @functools.cached_property
    def _host(self) -> Host:
        host = Host(self._settings, "run")
        host.require_devices()
        return host

    @functools.cached_property
    def _compiler(self) -> Sandbox | None:
        if "adapter" not in self._host.toolchains:
            return None
        self._sandboxes.callback((sandbox := self._host.sandbox("adapter")).stop)
        return sandbox

    def to_verdict(self, spec: JobSpec, submission: Submission) -> Execution:
        on_a_card = self._host.place(spec.device, spec.dialect)[0].kind == "npu"
        sanitized = self._sanitized(spec, submission) if on_a_card and submission.options.sanitize else None
        # Nobody waits for this card, so a job that will run compiles on it.
        if on_a_card and submission.options.compile_only:
            rehearsal = self._attempt(spec, submission, "rehearse")
            if rehearsal.ends_the_job:
                return rehearsal
        return self._attempt(spec, submission, "run", sanitized)

    def _prepare(self, device: str, dialect: str | None, mode: Mode) -> tuple[Placement, Sandbox]:
        fitting = self._host.place(device, dialect)
        placement = fitting[0] if mode == "rehearse" else _first_free(self._host, fitting)
        name = None if mode == "rehearse" else placement.device.name
        return placement, self._sandboxes.enter_context(self._host.sandbox(placement.toolchain, name))

    def _sanitized(self, spec: JobSpec, submission: Submission) -> Outcome | None:
        emulator = self._host.place("emulator", None)[0]
        task = Task.from_spec(spec, submission.all_files(), _USER, emulator, "run")
        with self._host.sandbox(emulator.toolchain) as sandbox:
            return sanitize(sandbox, task, Recorder(self._relay.should_stop), self._compiler)

    def _attempt(
        self, spec: JobSpec, submission: Submission, mode: Mode, sanitized: Outcome | None = None
    ) -> Execution:
        if self._relay.should_stop():
            return Execution(Outcome(verdict=Verdict.CANCELLED, summary="Cancelled before it started."))
        placement, sandbox = self._prepared(spec.device, spec.dialect, mode)
        task = Task.from_spec(spec, submission.all_files(), _USER, placement, mode, sanitized)
        if mode == "rehearse":
            execution = rehearse(sandbox, task, self._relay)
        else:
            execution = execute(sandbox, task, self._relay, self._compiler)
        execution.outcome.ran_on = execution.outcome.ran_on or RanOn(kind=task.kind, soc=task.soc)
        return execution


def _first_free(host: Host, fitting: list[Placement]) -> Placement:
    if fitting[0].kind != "npu":
        return fitting[0]
    chips = host.survey()
    for placement in fitting:
        if (chip := chips.get(placement.device.name)) and chip.healthy and not chip.pids:
            return placement
    names = ", ".join(placement.device.name for placement in fitting)
    raise InvalidJob(
        f"Each NPU that fits this job ({names}) is in use or unhealthy: see `npu-smi info`. "
        "Use --device emulator to check the job without one."
    )


def _document(spec: JobSpec, outcome: Outcome, began: datetime) -> Result:
    times = {"submitted_at": began, "started_at": began, "finished_at": datetime.now(timezone.utc)}
    fields = dict(outcome) | spec.model_dump(exclude={"timeout"}) | times
    return Result(**fields, id=new_id(), user=_USER, state="done", attempts=1)
