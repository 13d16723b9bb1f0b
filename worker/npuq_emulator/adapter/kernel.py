"""What stands in for the adapter's compiler: it prepares a traced kernel, and holds it against the chip's memories."""

from typing import Any

from npuq_emulator import capacity, diagnostics
from npuq_emulator.adapter import arguments, plan
from npuq_emulator.adapter.chip import CAPACITIES, PLANNED_CAPACITIES, Memory
from npuq_emulator.adapter.host import Settings
from npuq_emulator.adapter.operations.table import OPERATIONS
from npuq_emulator.adapter.passes.placement import size_of
from npuq_emulator.adapter.tracing import DIALECT_ATTRIBUTE
from npuq_emulator.interpreter import ir, reader, scalars
from npuq_emulator.interpreter.core import Dialect
from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.interpreter.operations import Table
from npuq_emulator.kernel import EmulatedKernel

DIALECT = Dialect(Table(scalars.OPERATIONS | OPERATIONS), plan.plan, shared_scopes=(Memory.HANDOVER.value,))


class _Kernel(EmulatedKernel):
    def _launch(self, *given: Any, **options: Any) -> Any:
        allocated = {*self.result_idx, *self.workspace_idx}
        params = [param for index, param in enumerate(self.program.params) if index not in allocated]
        return super()._launch(*arguments.as_declared(self.program.name, params, given, DIALECT), **options)


def owns(func: Any) -> bool:
    return DIALECT_ATTRIBUTE in (func.attrs or {})


def build(func: Any, out_idx: list[int], pass_configs: dict[str, Any]) -> EmulatedKernel:
    settings = Settings.of(func)
    try:
        program = reader.read(func)
        usage = _within_capacity(program, plan.prepare(program, settings), settings.plans_memory)
    except Fault as fault:
        fault.__traceback__ = None
        diagnostics.fail(fault.diagnostic())
    kernel = _Kernel(func, out_idx, DIALECT, memory=usage, workspace_idx=settings.workspaces)
    kernel.program = program
    return kernel


def _within_capacity(program: ir.Program, use: dict[Memory, int], planned: bool) -> capacity.Usage:
    limits = PLANNED_CAPACITIES if planned else CAPACITIES
    for memory, used in use.items():
        if used > limits[memory]:
            buffers = dict.fromkeys(each for each in ir.buffers(program.body) if each.scope == memory.value)
            largest = sorted(buffers, key=size_of, reverse=True)
            listing = ", ".join(f"`{buffer.name}` {size_of(buffer)}" for buffer in largest)
            message = f"The kernel needs {used} bytes of {memory.name}, and a core has {limits[memory]}."
            place = largest[0].place if largest else program.body.place
            raise Fault("over_capacity", f"{message} Its buffers there: {listing}.", "compile_error", place)
    return {memory.value: (used, limits[memory]) for memory, used in use.items()}
