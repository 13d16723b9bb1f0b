"""What Triton gets in place of a compiled kernel."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from npuq_base import diagnostics
from npuq_base.findings import Code, Finding
from npuq_emulator.device import capture, runtime, tensor
from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.triton import LAUNCHERS_OWN, compiler, launch, pointers, ttir
from npuq_emulator.triton.group import Launch


class EmulatedKernel:
    function = packed_metadata = module = None
    n_regs = n_spills = 0

    def __init__(self, source: Any, options: dict[str, Any], build: compiler.Build) -> None:
        self.src, self.name, self.build = source, source.name, build
        self.asm = {"ttir": build.ttir}
        self.metadata = SimpleNamespace(**options, name=self.name, shared=1)
        self.program = ttir.Kernel(ttir.generic(build.ttir))
        self.memory = compiler.usage(build.buffers, runtime.soc_name)
        self.run: Callable[..., Any] = self._submit
        self.written: dict[str, int] = {}
        self.counts: dict[str, Any] = {}
        """Of the latest launch's work."""
        self._suspicions: list[Finding] = []

    def _init_handles(self) -> None:
        """There is no binary to load."""

    def launch_metadata(self, *arguments: Any) -> None:
        """Only a profiler's hooks would read it."""

    def __getitem__(self, grid: tuple[int, int, int]) -> Callable[..., Any]:
        self._init_handles()
        return lambda *arguments, stream=None: self.run(*grid, *[None] * LAUNCHERS_OWN, *arguments)

    def investigate(self, seconds: float) -> list[Finding]:
        return self._suspicions

    def _submit(self, *given: Any) -> None:
        grid, arguments = tuple(map(int, given[:3])), dict[str, Any]()
        passed = zip(self.src.signature, given[3 + LAUNCHERS_OWN :], strict=True)
        for name, value in (each for each in passed if each[0] not in self.src.constants):
            if pointers.is_wrapper(value := pointers.unwrapped(value)):
                arguments[name] = self._bytes_from(value.data_ptr(), name)
                continue
            is_reached = isinstance(value, torch.Tensor) and self.program.accesses[len(arguments)]
            if is_reached and not isinstance(value, tensor.NpuTensor) and not value.is_pinned():
                raise ValueError(f"`{name}` of `{self.name}` is on the CPU, where no kernel can reach it.")
            arguments[name] = value.host.detach() if isinstance(value, tensor.NpuTensor) else value
        if not math.prod(grid):
            message = (
                f"`{self.name}` is launched with no programs. That has been seen to abort on a card "
                "(triton-ascend #984). Skip the launch."
            )
            diagnostics.report(Finding(Code.KNOWN_FAULT, message, "warning"))
        if not tensor.skip_arithmetic:
            capture.submit(lambda: self._run(grid, arguments))

    def _bytes_from(self, address: int, name: str) -> torch.Tensor:
        if (data := tensor.allocation_at(address)) is None:
            raise ValueError(f"`{name}` of `{self.name}` points into no tensor on the NPU.")
        return torch.from_numpy(data)[address - data.ctypes.data :]

    def _run(self, grid: Any, arguments: dict[str, Any]) -> None:
        # The script's own modes, such as a default device, are not to reach the interpreter's use of torch.
        with torch._C.DisableTorchFunction(), torch.autocast("cpu", enabled=False):
            try:
                done = launch.run(self.name, self.program, grid, arguments)
            except Fault as fault:
                fault.__traceback__ = None
                diagnostics.fail(fault.finding())
            self._suspicions, self.counts = list(done.suspicions.values()), _counts(done)
            self.written.clear()
            for (name, value), accesses in zip(arguments.items(), self.program.accesses, strict=True):
                is_output = isinstance(value, torch.Tensor) and accesses - {"load"}
                if is_output and (writers := launch.written_in(done, value)) is not None:
                    self.written[name] = int(writers.count_nonzero())
        for finding in done.findings.values():
            diagnostics.report(finding)


def _counts(done: Launch) -> dict[str, Any]:
    traffic = [(each.read_bytes, each.written_bytes, len(each.data)) for each in done.allocations]
    return {
        "blocks": math.prod(done.grid),
        "is_one_vector_core": not done.flops,
        "flops": done.flops,
        "useful_flops": None,
        "operand_bits": min(done.operand_bits, default=None),
        "read_bytes": sum(read for read, _, _ in traffic),
        "written_bytes": sum(written for _, written, _ in traffic),
        "unique_bytes": sum(min(read, size) + min(written, size) for read, written, size in traffic),
    }
