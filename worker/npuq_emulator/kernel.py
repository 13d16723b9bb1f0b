"""What TileLang gets in place of a compiled kernel."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from tilelang.engine.lower import extrac_params
from tilelang.jit.adapter import BaseKernelAdapter

from npuq_base import capacity, diagnostics
from npuq_base.findings import Finding, SourceLocation
from npuq_emulator import arguments
from npuq_emulator.debugging import postmortem
from npuq_emulator.debugging.dumps import Dump
from npuq_emulator.debugging.replay import Replay
from npuq_emulator.device import capture, runtime, tensor
from npuq_emulator.interpreter import dtypes, ir, launch
from npuq_emulator.interpreter.core import Dialect, Launch
from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.interpreter.progress import Progress
from npuq_emulator.second_look import SecondLook
from npuq_emulator.timeline import Timeline
from npuq_emulator.timeline.costs import Costs, Task

records_timelines = False
dumps: list[Dump] = []


@dataclass(frozen=True)
class Build:
    program: ir.Program
    source: str
    memory: capacity.Usage
    reached: str = "traced"
    elements: dict[str, int] = field(default_factory=dict)
    """Of each buffer, over all its versions."""
    tasks: Sequence[Task] = ()
    cached: bool = False


class EmulatedKernel(BaseKernelAdapter):  # type: ignore[misc]
    def __init__(
        self, func: Any, out_idx: list[int] | int | None, dialect: Dialect, build: Build, workspaces: Sequence[int] = ()
    ) -> None:
        """Workspaces are allocated like outputs, but are not returned and may stay unwritten."""
        self.prim_func = func
        self.dialect = dialect
        self.build = build
        self.program = build.program
        self.synchronisation = "checked" if dialect.checks_pipes else "automatic"
        self.written: dict[str, int] = {}
        self.timelines: list[Timeline] = []
        """With `--profile`, that of the first launch."""
        self._printed: Counter[SourceLocation | None] = Counter()
        self._second_look = SecondLook()
        self.workspace_idx = [index % len(func.params) for index in workspaces]
        super().__init__(None, extrac_params(func), out_idx)

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        return self.build.source

    def get_host_source(self) -> str:
        return ""

    def investigate(self, seconds: float) -> list[Finding]:
        return postmortem.investigate(self.program, seconds)

    def _convert_torch_func(self) -> Callable[..., Any]:
        return self._launch

    def _launch(self, *given: Any, stream: Any = None, skip_tensor_validation: bool = False) -> Any:
        try:
            allocated = {*self.result_idx, *self.workspace_idx}
            scalars, tensors = arguments.bind(self.program, self.dialect, given, allocated)
        except Fault as fault:
            self._fail(fault)
        if not tensor.skip_arithmetic:
            hosts = {buffer: each.host.detach() for buffer, each in tensors.items()}
            capture.submit(lambda: self._run(scalars, hosts))
        results = [tensors[buffer] for buffer in self._buffers(self.result_idx)]
        return results[0] if len(results) == 1 else results or None

    def _run(self, scalars: dict[ir.Var, Any], tensors: dict[ir.Buffer, torch.Tensor]) -> None:
        outputs, workspaces = self._buffers(self.result_idx), self._buffers(self.workspace_idx)
        began, sizes = time.monotonic(), {size for each in tensors.values() for size in each.shape}

        def show(share: float) -> None:
            diagnostics.show(diagnostics.Progress(self.program.name, share, time.monotonic() - began, sizes))

        cores = runtime.emulated_soc().cube_cores
        call = Launch(
            self.dialect, self.program.calls, cores, tensor.allocation_at, Progress(show), printed=self._printed
        )
        call.instructions = [] if records_timelines and not self.timelines else None
        try:
            # The script's own modes, such as a default device, are not to reach the interpreter's use of torch.
            with torch._C.DisableTorchFunction(), torch.autocast("cpu", enabled=False):
                arrays = {buffer: dtypes.from_torch(each) for buffer, each in tensors.items()}
                if replay := Replay.of(self.program, call, scalars, arrays, workspaces):
                    for dump in dumps:
                        dump.take(replay)
                findings = launch.run(self.program, call, scalars, arrays, outputs, workspaces)
        except Fault as fault:
            self._fail(fault)
        finally:
            if call.progress.has_told:
                diagnostics.show(None)
        if replay:
            postmortem.recent.append((replay, time.monotonic() - began))
        self.written.update(call.written)
        costs = Costs(runtime.soc_name, self.build.tasks)
        if replay and self.dialect.is_checked:
            findings = _with_hazards(findings, self._second_look.take(replay, call, costs))
        if call.instructions:
            self.timelines.append(Timeline(call, runtime.soc_name, costs))
        for finding in findings:
            diagnostics.report(finding)

    def _buffers(self, indices: list[int]) -> list[ir.Buffer]:
        return [param for index in indices if isinstance(param := self.program.params[index], ir.Buffer)]

    @staticmethod
    def _fail(fault: Fault) -> NoReturn:
        fault.__traceback__ = None
        diagnostics.fail(fault.finding())


def _with_hazards(findings: list[Finding], hazards: list[Finding]) -> list[Finding]:
    """An error takes the place of the warning about the same two lines."""

    def lines(finding: Finding) -> Any:
        return finding.hazard and (finding.hazard.earlier.location, finding.location)

    errors = {lines(each) for each in hazards if each.severity == "error"}
    return [each for each in [*findings, *hazards] if each.severity == "error" or lines(each) not in errors]
