"""Where a job runs. No other package asks which target it is: each asks the target what it can do."""

from npuq_base.protocol import Request
from npuq_runner.reporter import Reporter
from npuq_runner.targets.base import Target
from npuq_runner.targets.cpu import Cpu
from npuq_runner.targets.emulator import Emulator
from npuq_runner.targets.hardware.npu import Npu
from npuq_runner.targets.rehearsal import Rehearsal

TARGETS: dict[str, type[Target]] = {"npu": Npu, "rehearsal": Rehearsal, "emulator": Emulator, "cpu": Cpu}


def choose(request: Request, reporter: Reporter) -> Target:
    return TARGETS["rehearsal" if request.mode == "rehearse" else request.kind](request, reporter)
