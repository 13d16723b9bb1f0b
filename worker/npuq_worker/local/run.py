"""`npuq run`: a worker's sandbox and verdicts, with no pool around them."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import datetime, timezone

from npuq.bundle.pack import Limits
from npuq.errors import InvalidJob
from npuq.models.job import Event, Result
from npuq.models.outcome import Outcome, RanOn, Verdict
from npuq.models.request import Submission
from npuq_base.protocol import Mode
from npuq_pool.plan import JobSpec, new_id, plan
from npuq_pool.settings import load_settings
from npuq_worker import sanitizer
from npuq_worker.execution import Execution, Observer, Recorder, Task, execute
from npuq_worker.host import Host, Placement, no_devices
from npuq_worker.judgement import FINAL_IN_REHEARSAL
from npuq_worker.sandbox import Sandbox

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
    build: Callable[[Limits], Submission], on_event: Callable[[Event], None], cancelled: threading.Event
) -> Iterator[tuple[Result, dict[str, bytes]]]:
    """Yield the document and the artifacts of the job, or of each point of a sweep."""
    settings = load_settings(sandbox=os.environ.get("NPUQ_SANDBOX") or "process")
    submission = build(Limits(bundle_bytes=settings.max_bundle_bytes, bundle_files=settings.max_bundle_files))
    specs, options = plan(submission, settings), submission.options
    host = Host(settings, "run")
    if not host.devices:
        raise no_devices(settings)
    fitting = host.place(specs[0].device, specs[0].dialect)

    emulator = host.place("emulator", None)[0] if options.sanitize and fitting[0].kind == "npu" else None

    with ExitStack() as sandboxes:

        @functools.cache
        def prepared(mode: Mode) -> tuple[Placement, Sandbox]:
            placement = fitting[0] if mode == "rehearse" else _first_free(host, fitting)
            device = None if mode == "rehearse" else placement.device.name
            return placement, sandboxes.enter_context(host.sandbox(placement.toolchain, device))

        def sanitized(spec: JobSpec) -> Outcome | None:
            if emulator is None:
                return None
            task = Task.from_spec(spec, submission.all_files(), _USER, emulator, "run")
            with host.sandbox(emulator.toolchain) as sandbox:
                return sanitizer.digest(execute(sandbox, task, Recorder(cancelled.is_set)).outcome)

        def attempt(spec: JobSpec, mode: Mode) -> Execution:
            placement, sandbox = prepared(mode)
            if cancelled.is_set():
                return Execution(Outcome(verdict=Verdict.CANCELLED, summary="Cancelled before it started."))
            task = Task.from_spec(spec, submission.all_files(), _USER, placement, mode, sanitized(spec))
            execution = execute(sandbox, task, _Relay(on_event, cancelled))
            execution.outcome.ran_on = execution.outcome.ran_on or RanOn(kind=task.kind, soc=task.soc)
            return execution

        for spec in specs:
            began = datetime.now(timezone.utc)
            rehearsal = attempt(spec, "rehearse") if options.compile_only and fitting[0].kind == "npu" else None
            execution = (
                rehearsal if rehearsal and rehearsal.outcome.verdict in FINAL_IN_REHEARSAL else attempt(spec, "run")
            )
            result = _document(spec, execution.outcome, began)
            on_event(Event(type="done", job=result))
            yield result, execution.artifacts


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
