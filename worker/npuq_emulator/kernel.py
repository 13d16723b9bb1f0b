"""What TileLang gets in place of a compiled kernel."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NoReturn

import torch
from tilelang.engine.lower import extrac_params
from tilelang.jit.adapter import BaseKernelAdapter

from npuq_base import capacity, diagnostics
from npuq_base.findings import Finding, SourceLocation
from npuq_base.schedule import Schedule
from npuq_emulator import arguments
from npuq_emulator.debugging import postmortem
from npuq_emulator.debugging.dumps import Dump
from npuq_emulator.debugging.replay import Replay
from npuq_emulator.device import capture, runtime, tensor
from npuq_emulator.interpreter import dtypes, ir, launch, reader
from npuq_emulator.interpreter.core import Dialect, Launch
from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.interpreter.progress import Progress
from npuq_emulator.timeline import Timeline

records_timelines = False
dumps: list[Dump] = []


class EmulatedKernel(BaseKernelAdapter):  # type: ignore[misc]
    def __init__(
        self,
        func: Any,
        out_idx: list[int] | int | None,
        dialect: Dialect,
        *,
        reached: str = "traced",
        source: str = "",
        memory: capacity.Usage | None = None,
        schedule: Schedule | None = None,
        cached: bool = False,
        workspace_idx: Sequence[int] = (),
    ) -> None:
        """Workspaces are allocated like outputs, but are not returned and may stay unwritten."""
        self.prim_func = func
        self.dialect = dialect
        self.synchronisation = "checked" if dialect.checks_pipes else "automatic"
        self.written: dict[str, int] = {}
        self.reached = reached
        self.source = source
        self.memory = memory or {}
        self.schedule = schedule or {}
        self.timelines: list[Timeline] = []
        """With `--profile`, that of the first launch."""
        self.cached = cached
        self._printed: Counter[SourceLocation | None] = Counter()
        self.workspace_idx = [index % len(func.params) for index in workspace_idx]
        super().__init__(None, extrac_params(func), out_idx)

    @cached_property
    def program(self) -> ir.Program:
        return reader.read(self.prim_func)

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        return self.source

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
        if call.instructions:
            self.timelines.append(Timeline(call, runtime.soc_name, self.schedule))
        for finding in findings:
            diagnostics.report(finding)

    def _buffers(self, indices: list[int]) -> list[ir.Buffer]:
        return [param for index in indices if isinstance(param := self.program.params[index], ir.Buffer)]

    @staticmethod
    def _fail(fault: Fault) -> NoReturn:
        fault.__traceback__ = None
        diagnostics.fail(fault.finding())
