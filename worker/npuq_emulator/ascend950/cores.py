"""Which cores a block has, and what each runs: the kernel's `T.Cube` and `T.Vector`, or those of the scheduler."""

from dataclasses import replace
from functools import lru_cache

from npuq_emulator.ascend950.cube import classify
from npuq_emulator.ascend950.sync import BETWEEN_PIPES
from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.core import Block, Core
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.interpreter.product_loop import fuse

CUBE_SCOPES = ("shared.l1", "shared.l0")
SHARED_SCALARS = "shared.ss"
_CUBE, _VECTOR = "CUBE", "VECTOR"


def plan(block: Block, body: ir.Stmt) -> list[tuple[Core, ir.Stmt]]:
    cube, vector, count = _divide(body, block.is_sampled or not block.launch.dialect.is_scheduled)
    block.is_one_vector_core = not cube and count == 1
    programs = [(block.add_cube(), cube)] if cube else []
    return programs + [(block.add_vector(), vector) for _ in range(count)]


@lru_cache(maxsize=256)
def _divide(body: ir.Stmt, has_flags: bool) -> tuple[ir.Stmt | None, ir.Stmt, int]:
    """The cube's program if it has one, that of the vector cores, and their number."""
    nodes = list(ir.walk(body))
    sections = {node.name for node in nodes if isinstance(node, ir.Scope)} & {_CUBE, _VECTOR}
    extents = tuple(node.extent for node in nodes if isinstance(node, ir.Thread) and node.tag == "cthread")
    count = max(ir.constants(extents) or [1])
    if not sections:
        scopes = {buffer.scope for buffer in ir.buffers(body)}
        sections = {_CUBE if any(scope.startswith(CUBE_SCOPES) for scope in scopes) else _VECTOR}
        if _CUBE in sections and scopes & {"shared", "shared.dyn"}:
            raise Unsupported("cube and vector work with neither the scheduler nor T.Cube and T.Vector", body.location)
    cube = fuse(_without(body, _VECTOR, has_flags), classify) if _CUBE in sections else None
    return cube, _without(body, _CUBE, has_flags), count * (_VECTOR in sections)


def _without(stmt: ir.Stmt, section: str, has_flags: bool) -> ir.Stmt:
    """A block that is not checked needs none of the flags that the compiler has put between pipes."""
    if isinstance(stmt, ir.Scope) and stmt.name == section:
        return ir.NOTHING
    if isinstance(stmt, ir.Evaluate) and stmt.call.name in BETWEEN_PIPES and not has_flags:
        return ir.NOTHING
    if isinstance(stmt, ir.Scope) and stmt.name == "tilelang_root":
        stmt = replace(stmt, buffers=())  # They must not be made afresh: the cube may have written to them already.
    return ir.pruned(stmt, lambda child: _without(child, section, has_flags))
