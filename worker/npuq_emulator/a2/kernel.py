"""What stands in for the adapter's compiler: it prepares a traced kernel, and holds it against the chip's memories."""

from dataclasses import replace
from typing import Any

from npuq_base import capacity, chips, diagnostics
from npuq_base.findings import Code, Finding, unsupported
from npuq_base.lowered import Lowered
from npuq_emulator.a2 import arguments, plan
from npuq_emulator.a2.chip import Memory
from npuq_emulator.a2.faults import Invalid, Refused
from npuq_emulator.a2.host import RELEASE, Settings
from npuq_emulator.a2.operations import flags
from npuq_emulator.a2.operations.table import OPERATIONS
from npuq_emulator.a2.passes import ordering
from npuq_emulator.a2.passes.placement import size_of
from npuq_emulator.a2.tracing import DIALECT_ATTRIBUTE
from npuq_emulator.interpreter import ir, product_loop, reader, scalars
from npuq_emulator.interpreter.core import Dialect
from npuq_emulator.interpreter.faults import Fault, Unsupported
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
    def __init__(
        self, func: Any, out_idx: list[int], lowered: Lowered | None, short: frozenset[int] = frozenset()
    ) -> None:
        """The parameters at the positions in `short` take tensors that are smaller than they declare."""
        settings, self._lowered = Settings.of(func), lowered
        try:
            program = reader.read(func)
            sets_cross_flags = ordering.sets_cross_flags(program.body)
            use, self._known_faults = plan.prepare(program, settings)
        except Fault as fault:
            self._fail(_weighed(fault, lowered))
        build = _build(program, use, settings, lowered)
        if lowered:
            self._known_faults = [each for each in self._known_faults if each.code != Code.OVER_CAPACITY]
            self._known_faults += [_hazard(*each) for each in (lowered.hazards or {}).items()]
        for position in short:
            arguments.accept_any_length(program, position)
        dialect = replace(
            DIALECT,
            guards_global=settings.guards_global,
            is_pto=settings.is_pto,
            checks_pipes=not settings.synchronises_pipes,
            checks_cross_flags=sets_cross_flags,
        )
        super().__init__(func, out_idx, dialect, build, settings.workspaces)
        if lowered and lowered.hazards is not None:
            self.synchronisation = "checked"
        self._variants = {short: self}

    def _launch(self, *given: Any, **options: Any) -> Any:
        allocated = {*self.result_idx, *self.workspace_idx}
        positions = [position for position in range(len(self.params)) if position not in allocated]
        if len(given) > len(positions):
            arguments.warn(f"Kernel {self.program.name} takes {len(positions)} arguments, but gets {len(given)}.")
        values, short = arguments.as_declared(self.program, dict(zip(positions, given, strict=False)), DIALECT)
        if short not in self._variants:
            self._variants[short] = Kernel(self.prim_func, self.result_idx, self._lowered, short)
            self._variants[short].written, self._variants[short].timelines = self.written, self.timelines
        return EmulatedKernel._launch(self._variants[short], *values, **options)

    def _run(self, *arguments: Any) -> None:
        for finding in self._known_faults:
            diagnostics.report(finding)
        super()._run(*arguments)


def owns(func: Any) -> bool:
    return DIALECT_ATTRIBUTE in (func.attrs or {})


def _weighed(fault: Fault, lowered: Lowered | None) -> Fault:
    """Where the real compiler and our rules disagree on building, it wins."""
    if lowered and lowered.failure and not isinstance(fault, Invalid):
        return _refusal(lowered)
    if lowered and not lowered.failure and isinstance(fault, Refused):
        return Unsupported(f"this statement, which {lowered.compiler} builds and {RELEASE} does not", fault.location)
    return fault


def _refusal(lowered: Lowered) -> Fault:
    return Fault(Code(lowered.code or ""), lowered.failure or "", "compile_error")


def _build(program: ir.Program, use: dict[Memory, int], settings: Settings, lowered: Lowered | None) -> Build:
    if not lowered or lowered.code == Code.OVER_CAPACITY:  # Our own account names the buffers.
        usage = _within_capacity(program, use, settings.plans_memory)
    if not lowered:
        return Build(program, _SOURCE, usage)
    if lowered.failure:
        diagnostics.fail(_refusal(lowered).finding(), lowered.memory)
    return Build(program, lowered.source, lowered.memory, "lowered")


def _hazard(message: str, is_certain: bool) -> Finding:
    if is_certain:
        return Finding(Code.PIPE_HAZARD, message, verdict="mismatch")
    return Finding(Code.PIPE_HAZARD, message, "warning")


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
