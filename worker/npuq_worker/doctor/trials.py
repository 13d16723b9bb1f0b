"""Tries a device as a job would: a probe, then a right and a wrong kernel."""

from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from npuq.models.outcome import Outcome, Verdict
from npuq.models.request import File
from npuq_worker.doctor.diagnosis import Diagnosis, failed, ok, warning
from npuq_worker.doctor.stack import SET_ENV, check_stack
from npuq_worker.host import Placement
from npuq_worker.sandbox import Sandbox
from npuq_worker.stages import Recorder, Task, execute

_TIMEOUT = 300.0
_REMEDIES = {
    "libascend_hal": "Install the Ascend driver; in a container, mount /usr/local/Ascend/driver.",
    "libhccl": SET_ENV,
    "No module named": "Install it in the toolchain's Python, or name another toolchain (see docs/ascend.md).",
    "Docker could not": "Build the runner image, and check `docker info` as this user (see docs/deploy.md).",
    "held by something else": "Stop the container that holds it, which npu-smi may not show, or set NPUQ_DEVICES.",
}
_DEVICE_REMEDY = (
    "See `npu-smi info`, and plog.txt in `npuq doctor --report FILE`. Only an operator should reset a device."
)
_INSTALL_REMEDY = "Install npuq[local] afresh, in a virtual environment of its own."


class Trials:
    def __init__(self, sandbox: Sandbox, placement: Placement, evidence: dict[str, bytes]) -> None:
        """Each trial leaves its log, its outcome and its artifacts in `evidence`."""
        self._sandbox, self._placement, self._evidence = sandbox, placement, evidence

    def run(self, *, with_kernels: bool) -> Iterator[Diagnosis]:
        sandbox, placement = self._sandbox, self._placement
        wants_fork = not sandbox.cold
        probe = self._execute("probe", mode="probe")
        ran_on = probe.ran_on
        if with_kernels and placement.kind == "npu" and ran_on and ran_on.versions:
            yield from check_stack(ran_on.versions, placement.toolchain)
        if probe.verdict != Verdict.PASSED:
            yield _failure("probe", probe, _DEVICE_REMEDY if placement.kind == "npu" else _INSTALL_REMEDY)
            return
        if placement.kind == "npu" and ran_on and ran_on.soc:
            placement.device.soc = ran_on.soc
        if wants_fork and sandbox.cold:
            yield warning("probe", "It passes only from a cold start, not when forked.", "Set NPUQ_COLD_START=1.")
        else:
            yield ok("probe", "The device computes rightly.")
        if with_kernels:
            for cold in [True] if sandbox.cold else [False, True]:
                if cold != sandbox.cold:
                    sandbox.stop()
                    sandbox.cold = cold
                yield from self._try_kernels()

    def _try_kernels(self) -> Iterator[Diagnosis]:
        cold = self._sandbox.cold
        dialect = "adapter" if self._placement.toolchain == "adapter" else "mainline"
        source = File(path="self_test.py", content=(files(__package__) / "kernels" / f"{dialect}.py").read_bytes())
        for label, expected in (("good", Verdict.PASSED), ("bad", Verdict.MISMATCH)):
            name = f"{label} kernel, {'cold' if cold else 'forked'}"
            params = {"WRONG": expected == Verdict.MISMATCH}
            outcome = self._execute(name, dialect=dialect, path=source.path, files=[source], params=params)
            if outcome.verdict == expected:
                yield ok(name, f"{expected}, as it should be")
            else:
                yield _failure(name, outcome, _kernel_remedy(outcome, self._placement, cold))

    def _execute(self, name: str, **task: Any) -> Outcome:
        device, log = self._placement.device, Recorder()
        execution = execute(
            self._sandbox, Task(kind=self._placement.kind, soc=device.soc, timeout=_TIMEOUT, **task), log
        )
        left = {"log.txt": "".join(log.pieces).encode(), "outcome.json": execution.outcome.model_dump_json().encode()}
        folder = f"{device.name}/{name.replace(',', '').replace(' ', '-')}"
        self._evidence |= {f"{folder}/{file}": content for file, content in (execution.artifacts | left).items()}
        return execution.outcome


def _kernel_remedy(outcome: Outcome, placement: Placement, cold: bool) -> str:
    if outcome.verdict == Verdict.PASSED:
        return "Keep this host out of the pool: it passed a wrong kernel. Please report this to npuq."
    if placement.kind != "npu":
        return _INSTALL_REMEDY
    if outcome.verdict == Verdict.COMPILE_ERROR:
        return "Install the CANN that this TileLang was built for, with bisheng and ld.lld on PATH."
    return _DEVICE_REMEDY if cold else "If the cold run passes, set NPUQ_COLD_START=1."


def _failure(name: str, outcome: Outcome, remedy: str) -> Diagnosis:
    errors = [finding.message for finding in outcome.findings if finding.severity == "error"]
    detail = f"{outcome.verdict}: {errors[0] if errors else outcome.summary}"
    return failed(name, detail, next((known for sign, known in _REMEDIES.items() if sign in detail), remedy))
