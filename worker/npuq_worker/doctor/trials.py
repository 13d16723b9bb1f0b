"""Tries a device as a job would: a probe, then a right and a wrong kernel."""

from collections.abc import Iterator
from importlib.resources import files

from npuq.models.outcome import Outcome, Verdict
from npuq.models.request import File
from npuq_worker.doctor.diagnosis import Diagnosis, failed, ok, warning
from npuq_worker.doctor.stack import SET_ENV, check_stack
from npuq_worker.execution import Task, execute
from npuq_worker.host import Placement
from npuq_worker.sandbox import Sandbox

_TIMEOUT = 300.0
_REMEDIES = {
    "libascend_hal": "Install the Ascend driver; in a container, mount /usr/local/Ascend/driver.",
    "libhccl": SET_ENV,
    "No module named": "Install it in the toolchain's Python, or name another toolchain (see docs/ascend.md).",
    "Docker could not": "Build the runner image, and check `docker info` as this user (see docs/deploy.md).",
    "507008": "Another container holds the device. Stop it, or leave this device out with NPUQ_DEVICES.",
}
_DEVICE_REMEDY = "See `npu-smi info`, and the logs in ~/ascend/log. Only an operator should reset a device."
_INSTALL_REMEDY = "Install npuq[local] afresh, in a virtual environment of its own."


def try_device(sandbox: Sandbox, placement: Placement, with_kernels: bool) -> Iterator[Diagnosis]:
    wants_fork = not sandbox.cold
    probe = execute(sandbox, Task(mode="probe", kind=placement.kind, soc=placement.device.soc, timeout=_TIMEOUT))
    ran_on = probe.outcome.ran_on
    if with_kernels and placement.kind == "npu" and ran_on and ran_on.versions:
        yield from check_stack(ran_on.versions)
    if probe.outcome.verdict != Verdict.PASSED:
        yield _failure("probe", probe.outcome, _DEVICE_REMEDY if placement.kind == "npu" else _INSTALL_REMEDY)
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
            yield from _try_kernels(sandbox, placement)


def _try_kernels(sandbox: Sandbox, placement: Placement) -> Iterator[Diagnosis]:
    dialect = "adapter" if placement.toolchain == "adapter" else "mainline"
    source = File(path="self_test.py", content=(files(__package__) / "kernels" / f"{dialect}.py").read_bytes())
    for label, expected in (("good", Verdict.PASSED), ("bad", Verdict.MISMATCH)):
        task = Task(
            kind=placement.kind,
            soc=placement.device.soc,
            dialect=dialect,
            path=source.path,
            files=[source],
            params={"SWAPPED": expected == Verdict.MISMATCH},
            timeout=_TIMEOUT,
        )
        name = f"{label} kernel, {'cold' if sandbox.cold else 'forked'}"
        outcome = execute(sandbox, task).outcome
        if outcome.verdict == expected:
            yield ok(name, f"{expected}, as it should be")
        else:
            yield _failure(name, outcome, _kernel_remedy(outcome, placement, sandbox.cold))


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
