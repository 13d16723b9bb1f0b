"""`npuq run`: a worker's sandbox and verdicts, with no pool around them."""

import os
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timezone

from npuq.dialect import detect_dialect
from npuq.errors import InvalidJob
from npuq.models.job import Event, Result
from npuq.models.outcome import Outcome, RanOn, Verdict
from npuq.models.request import Submission, SweepSubmission
from npuq_pool.limits import check_limits, timeout_of
from npuq_pool.settings import load_settings
from npuq_worker.execution import Execution, Observer, Task, execute
from npuq_worker.host import Host, Placement, no_devices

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
    submission: Submission, on_event: Callable[[Event], None], cancelled: threading.Event
) -> Iterator[tuple[Result, dict[str, bytes]]]:
    """Yield the document and the artifacts of the job, or of each point of a sweep."""
    settings = load_settings(sandbox=os.environ.get("NPUQ_SANDBOX") or "process")
    check_limits(submission, settings)
    host = Host(settings, "run")
    if not host.devices:
        raise no_devices(settings)
    options, files = submission.options, submission.all_files()
    dialect = options.dialect or detect_dialect(files, submission.path)
    placement = _first_free(host, host.place(options.device, dialect))
    common = Task(
        kind=placement.kind,
        soc=placement.device.soc,
        dialect=dialect,
        user=_USER,
        path=submission.path,
        files=files,
        options=options,
        seed=options.seed or 0,
        timeout=timeout_of(options, settings),
    )
    sweep, points = None, [submission.params]
    if isinstance(submission, SweepSubmission):
        sweep, points = _new_id(), list(submission.points())

    with host.sandbox(placement.toolchain, placement.device.name) as sandbox:
        for params in points:
            task, began = replace(common, params=params), _now()
            if cancelled.is_set():
                execution = Execution(Outcome(verdict=Verdict.CANCELLED, summary="Cancelled before it started."))
            else:
                execution = execute(sandbox, task, _Relay(on_event, cancelled))
                execution.outcome.ran_on = execution.outcome.ran_on or RanOn(kind=task.kind, soc=task.soc)
            result = _document(task, execution.outcome, sweep, began)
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


def _document(task: Task, outcome: Outcome, sweep: str | None, began: datetime) -> Result:
    return Result(
        **dict(outcome),
        id=_new_id(),
        user=task.user,
        path=task.path,
        params=dict(task.params),
        options=task.options.model_dump(mode="json", exclude_defaults=True),
        dialect=task.dialect,
        seed=task.seed,
        sweep=sweep,
        state="done",
        attempts=1,
        submitted_at=began,
        started_at=began,
        finished_at=_now(),
    )


def _new_id() -> str:
    return uuid.uuid4().hex[:12]


def _now() -> datetime:
    return datetime.now(timezone.utc)
