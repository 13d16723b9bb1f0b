"""What stands in for the adapter's compiler: it prepares a traced kernel, and holds it against the chip's memories."""

from dataclasses import replace
from typing import Any

from npuq_base import capacity, chips, diagnostics
from npuq_base.findings import unsupported
from npuq_emulator.a2 import arguments, plan
from npuq_emulator.a2.chip import Memory
from npuq_emulator.a2.host import Settings
from npuq_emulator.a2.operations import flags
from npuq_emulator.a2.operations.table import OPERATIONS
from npuq_emulator.a2.passes import ordering
from npuq_emulator.a2.passes.placement import size_of
from npuq_emulator.a2.tracing import DIALECT_ATTRIBUTE
from npuq_emulator.interpreter import ir, product_loop, reader, scalars
from npuq_emulator.interpreter.core import Dialect
from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.interpreter.operations import Table
from npuq_emulator.kernel import Build, EmulatedKernel

DIALECT = Dialect(
    Table(scalars.OPERATIONS | product_loop.OPERATIONS | OPERATIONS),
    plan.plan,
    flags.remedy,
    shared_scopes=(Memory.HANDOVER.value,),
    orders_scalar_pipe=True,
)


class _NoSource(str):
    """Scripts may print a kernel's source, but one that searches it needs the real thing."""

    def __contains__(self, text: object) -> bool:
        diagnostics.fail(unsupported("the adapter's generated source"))


_SOURCE = _NoSource("// The emulator traced this kernel. Only the adapter can generate its Ascend C.\n")


class Kernel(EmulatedKernel):
    def __init__(self, func: Any, out_idx: list[int], short: frozenset[int] = frozenset()) -> None:
        """The parameters at the positions in `short` take tensors that are smaller than they declare."""
        settings = Settings.of(func)
        try:
            program = reader.read(func)
            sets_cross_flags = ordering.sets_cross_flags(program.body)
            use, self._known_faults = plan.prepare(program, settings)
            usage = _within_capacity(program, use, settings.plans_memory)
        except Fault as fault:
            self._fail(fault)
        for position in short:
            arguments.accept_any_length(program, position)
        dialect = replace(
            DIALECT,
            guards_global=settings.guards_global,
            is_pto=settings.is_pto,
            checks_pipes=not settings.synchronises_pipes,
            checks_cross_flags=sets_cross_flags,
        )
        super().__init__(func, out_idx, dialect, Build(program, _SOURCE, usage), settings.workspaces)
        self._variants = {short: self}

    def _launch(self, *given: Any, **options: Any) -> Any:
        allocated = {*self.result_idx, *self.workspace_idx}
        positions = [position for position in range(len(self.params)) if position not in allocated]
        if len(given) > len(positions):
            arguments.warn(f"Kernel {self.program.name} takes {len(positions)} arguments, but gets {len(given)}.")
        values, short = arguments.as_declared(self.program, dict(zip(positions, given, strict=False)), DIALECT)
        if short not in self._variants:
            self._variants[short] = Kernel(self.prim_func, self.result_idx, short)
            self._variants[short].written, self._variants[short].timelines = self.written, self.timelines
        return EmulatedKernel._launch(self._variants[short], *values, **options)

    def _run(self, *arguments: Any) -> None:
        for finding in self._known_faults:
            diagnostics.report(finding)
        super()._run(*arguments)


def owns(func: Any) -> bool:
    return DIALECT_ATTRIBUTE in (func.attrs or {})


def _within_capacity(program: ir.Program, use: dict[Memory, int], planned: bool) -> capacity.Usage:
    limits = chips.A2_PLANNED_CAPACITIES if planned else chips.A2.capacities
    usage = {memory.value: (used, limits[memory.value]) for memory, used in use.items()}
    for name, (used, limit) in usage.items():
        if used > limit:
            sizes = {buffer: size_of(buffer) for buffer in ir.buffers(program.body) if buffer.scope == name}
            location = max(sizes, key=sizes.__getitem__).location if sizes else program.body.location
            buffers = [(buffer.name, size) for buffer, size in sizes.items()]
            diagnostics.fail(capacity.over_capacity(name, used, limit, buffers, location), usage)
    return usage
