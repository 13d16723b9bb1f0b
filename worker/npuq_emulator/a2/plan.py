"""Prepares a traced kernel for the interpreter: the passes in order, and the cores that each block starts."""

from dataclasses import dataclass, replace

from npuq_base import chips
from npuq_base.findings import Code, Finding
from npuq_emulator.a2.calls import PREFIX
from npuq_emulator.a2.chip import Memory, Unit
from npuq_emulator.a2.faults import Invalid
from npuq_emulator.a2.host import Settings
from npuq_emulator.a2.operations.cube import classify
from npuq_emulator.a2.operations.table import OPERATIONS
from npuq_emulator.a2.operations.transfers import route_name
from npuq_emulator.a2.passes import (
    cross_core_copies,
    known_faults,
    legality,
    loops,
    ordering,
    placement,
    split,
    stages,
    tree,
    vectorising,
)
from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.core import Block, Core
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.interpreter.product_loop import fuse

_NEED_WHOLE_TILES = (
    *("sort", "sort32", "merge_sort", "topk", "transpose", "gather", "gatherb", "gather_mask"),
    *("createvecindex", "arith_progression"),
)


@dataclass(eq=False, slots=True)
class Cores(ir.Stmt):
    """The body of `T.Kernel`, once it is split."""

    cube: ir.Stmt
    vector: ir.Stmt
    vid: ir.Var | None
    """With `threads=` there is none: the compiler halves each tile, so one core with whole tiles does the same."""


def prepare(program: ir.Program, settings: Settings) -> tuple[dict[Memory, int], list[Finding]]:
    """Rewrite the program in place. Gives its bytes of each memory, and what a launch would get wrong."""
    kernels = [each for each in ir.walk(program.body) if isinstance(each, ir.Thread) and each.tag == "blockIdx.x"]
    if len(kernels) != 1:
        raise Unsupported(f"an A2/A3 function with {len(kernels)} T.Kernel blocks", program.body.location)
    kernel = kernels[0]
    group = kernel.body
    assert isinstance(group, ir.Thread | ir.Scope)
    body, vid = group.body, group.var if isinstance(group, ir.Thread) else None
    threads = group.value.value if isinstance(group, ir.Scope) and isinstance(group.value, ir.Const) else 1
    if threads > 1:
        _require_halvable(body)

    placement.assign_memories(body)
    loops.require_two_axes(body)
    body = loops.as_transfers(body)
    legality.require_legal(body, settings.is_pto)
    doubts = [*vectorising.faults(body), *known_faults.find(body, settings.is_pto)]
    tensors = {param.name for param in program.params}
    for finding, reached in known_faults.approximations(body, settings.is_pto).items():
        doubts.append(replace(finding, spares=frozenset(tensors - reached)))
    body, surprises = stages.rewrite(program, cross_core_copies.stage_copies(body), settings.workspaces)
    doubts += surprises
    if not settings.is_pto:
        placement.mark_late_places(body)
    declared = placement.memory_use(body, settings.plans_memory, threads)
    scratch = legality.add_scratch(body, settings.is_pto)
    use = placement.memory_use(body, settings.plans_memory, threads) if scratch else declared
    # With no planner to refuse it, the hidden buffer comes last, and an operation may use only its start.
    if scratch and not settings.plans_memory and use[Memory.UB] > (limit := chips.A2.capacities["ub"]):
        message = f"The last {use[Memory.UB] - limit} bytes of {scratch.name} lie outside UB. The card may stop there."
        doubts.append(Finding(Code.OVER_CAPACITY, message, "warning", scratch.location))
        use[Memory.UB] = max(declared[Memory.UB], limit)
    placement.share_bytes(body)
    is_checked = not settings.synchronises_pipes or ordering.sets_cross_flags(body)
    body = body if is_checked else ordering.without_barriers(body)
    cube, vector = (split.program(body, unit, settings.assigns_cores) for unit in (Unit.CUBE, Unit.VECTOR))
    vector = ordering.as_generated(vector, settings.is_pto)
    vector = vector if is_checked else ordering.without_barriers(vector)
    if settings.synchronises_cores:
        cube, vector = cross_core_copies.synchronise(cube, vector)
    kernel.body = Cores(
        kernel.location, cube if cube is ir.NOTHING else fuse(_routed(cube), classify), _routed(vector), vid
    )
    return use, doubts


def plan(block: Block, body: ir.Stmt) -> list[tuple[Core, ir.Stmt]]:
    assert isinstance(body, Cores)
    cores = [(block.add_cube(), body.cube)] if body.cube is not ir.NOTHING else []
    if body.vector is not ir.NOTHING:
        cores += [(block.add_vector(), body.vector) for _ in range(2 if body.vid else 1)]
    for core, _ in cores:
        if body.vid:
            core.env[body.vid] = core.sid
    return cores


def _require_halvable(body: ir.Stmt) -> None:
    for stmt in tree.calls(body):
        name = tree.name_of(stmt) or ""
        over_first_axis = name in ("reduce_sum", "reduce_max", "reduce_min") and (
            stmt.call.args[4].value or len(stmt.call.args[1].extents) == 1
        )
        if over_first_axis or name in _NEED_WHOLE_TILES:
            raise Unsupported(f"{name} across the rows that threads=2 shares between two cores", stmt.location)


def _routed(stmt: ir.Stmt) -> ir.Stmt:
    name = tree.name_of(stmt)
    if not isinstance(stmt, ir.Evaluate) or name not in ("copy", "atomic_add"):
        return ir.pruned(stmt, _routed)
    route = route_name(name, *(tree.memory_of(each.buffer) for each in tree.regions(stmt)))
    if PREFIX + route not in OPERATIONS:
        raise Invalid(f"A2 and A3 have no {route}.", stmt.location)
    return replace(stmt, call=replace(stmt.call, name=PREFIX + route))
