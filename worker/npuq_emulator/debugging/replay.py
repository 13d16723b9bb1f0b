"""A launch that can be run again, on copies of what it writes."""

import io
from collections.abc import Collection
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from typing import Any

import torch

from npuq_emulator.interpreter import ir, launch
from npuq_emulator.interpreter.core import Dialect, Launch
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Fault

_MOST_COPIED_BYTES = 256 << 20


class OutOfTime(Exception):
    """A watch raises this to end a replay."""


@dataclass
class Replay:
    program: ir.Program
    dialect: Dialect
    cube_cores: int
    scalars: dict[ir.Var, Any]
    arrays: dict[ir.Buffer, Array]
    workspaces: Collection[ir.Buffer]

    @classmethod
    def of(
        cls,
        program: ir.Program,
        call: Launch,
        scalars: dict[ir.Var, Any],
        arrays: dict[ir.Buffer, Array],
        workspaces: Collection[ir.Buffer],
    ) -> "Replay | None":
        """Call before the launch. No copy can be kept of what a kernel reaches through pointers."""
        written = sum(array.nbytes for buffer, array in arrays.items() if buffer.is_written)
        if program.uses_pointers or written > _MOST_COPIED_BYTES:
            return None
        return cls(program, call.dialect, call.cube_cores, dict(scalars), _with_copies(arrays), workspaces)

    def run(self, **settings: Any) -> Launch:
        """With these fields of `Launch`, as far as it gets."""
        call = Launch(self.dialect, self.program.calls, self.cube_cores, **settings)
        quiet = redirect_stdout(io.StringIO())
        with torch._C.DisableTorchFunction(), torch.autocast("cpu", enabled=False), quiet, suppress(Fault, OutOfTime):
            launch.run(self.program, call, dict(self.scalars), _with_copies(self.arrays), (), self.workspaces)
        return call


def _with_copies(arrays: dict[ir.Buffer, Array]) -> dict[ir.Buffer, Array]:
    return {buffer: array.copy(order="K") if buffer.is_written else array for buffer, array in arrays.items()}
