"""Which cores a block has, and what each runs.

With `T.Cube` and `T.Vector` the kernel says so itself, and the cores run side by side. Otherwise TileLang gives each
statement to a core and synchronises them so that the source order holds, which `ir.OnCube` reproduces.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from typing import Any

from npuq_emulator.ascend950.cube import classify
from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.core import Block, Core
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.interpreter.product_loop import fuse

CUBE_SCOPES = ("shared.l1", "shared.l0")
SHARED_SCALARS = "shared.ss"
_CUBE_PIPES = ("PIPE_M", "PIPE_MTE1", "PIPE_FIX")
_VECTOR_PIPES = ("PIPE_V", "PIPE_MTE3")
_ROUTES = {"dual_dst_ctl", "sub_blockid"}
_FLAG_CALLS = ("tl.ascend_cross_core_set_flag", "tl.ascend_cross_core_wait_flag")


@dataclass(frozen=True)
class _Programs:
    has_cube: bool
    cube: ir.Stmt | None
    """Unless the vector cores' program holds the cube's work."""
    vector: ir.Stmt
    vectors: int


def plan(block: Block, body: ir.Stmt) -> list[tuple[Core, ir.Stmt]]:
    programs = _divide(body, is_scheduled=not block.launch.dialect.checks_pipes)
    block.is_one_vector_core = not programs.has_cube and programs.vectors == 1
    cube = block.add_cube() if programs.has_cube else None
    vectors = [(block.add_vector(), programs.vector) for _ in range(programs.vectors)]
    return [(cube, programs.cube), *vectors] if cube and programs.cube else vectors


@lru_cache(maxsize=256)
def _divide(body: ir.Stmt, is_scheduled: bool) -> _Programs:
    nodes = list(ir.walk(body))
    scopes = {node.name for node in nodes if isinstance(node, ir.Scope)}
    counts = [_constant(node.extent) for node in nodes if isinstance(node, ir.Thread) and node.tag == "cthread"]
    split = any(isinstance(n, ir.Call) and _ROUTES & set(n.annotations) for n in nodes)
    vectors = max(counts, default=2 if split else 1)
    if scopes & {"CUBE", "VECTOR"}:
        cube = fuse(_without(body, "VECTOR"), classify) if "CUBE" in scopes else None
        return _Programs(bool(cube), cube, _without(body, "CUBE"), vectors if "VECTOR" in scopes else 0)
    cube_flags = {_flag(node) for node in nodes if _pipe(node) in _CUBE_PIPES}
    if not any(buffer.scope.startswith(CUBE_SCOPES) for buffer in ir.buffers(body)) and not cube_flags:
        return _Programs(False, None, body, vectors)
    if not is_scheduled:
        if any(buffer.scope in ("shared", "shared.dyn") for buffer in ir.buffers(body)):
            raise Unsupported("cube and vector work with neither the scheduler nor T.Cube and T.Vector", body.location)
        return _Programs(True, fuse(body, classify), body, 0)
    sid = next((node.var for node in nodes if isinstance(node, ir.Thread) and node.tag == "cthread"), None)
    program = _with_meetings(_CubeFinder(cube_flags, sid).mark(_routed(body, sid)), sid)
    return _Programs(True, None, fuse(program, classify), vectors)


def _is_guard(stmt: ir.Stmt, sid: ir.Var | None) -> bool:
    """Whether it is a condition on the vector core's index."""
    return isinstance(stmt, ir.If) and any(node is sid for node in ir.walk(stmt.condition))


def _with_meetings(stmt: ir.Stmt, sid: ir.Var | None) -> ir.Stmt:
    """TileLang orders the accesses to `T.alloc_ss` as they are written, so a block's cores meet before each."""
    if isinstance(stmt, ir.OnCube):
        return stmt
    is_whole = isinstance(stmt, ir.Store) or _is_guard(stmt, sid)
    parts = [stmt] if is_whole else [child for child in ir.children(stmt) if isinstance(child, ir.Expr)]
    stmt = stmt if is_whole else ir.rebuilt(stmt, lambda child: _with_meetings(child, sid))
    if any(buffer.scope == SHARED_SCALARS for part in parts for buffer in ir.buffers(part)):
        return ir.Seq(stmt.location, (ir.OnCube(stmt.location, ir.Seq(stmt.location, ())), stmt))
    return stmt


def _routed(stmt: ir.Stmt, sid: ir.Var | None, guarded: bool = False) -> ir.Stmt:
    """Under a condition on the vector core's index, a copy from L0C to UB goes to each core that meets it."""
    if guarded and isinstance(stmt, ir.Evaluate) and not _ROUTES & set(stmt.call.annotations):
        scopes = [buffer.scope.removesuffix(".dyn") for buffer in ir.buffers(stmt)]
        if scopes[:2] == ["shared.l0c", "shared"]:
            return replace(stmt, call=replace(stmt.call, annotations=stmt.call.annotations | {"sub_blockid": sid}))
    return ir.rebuilt(stmt, lambda child: _routed(child, sid, guarded or _is_guard(stmt, sid)))


def _constant(expr: Any) -> Any:
    return expr.value if isinstance(expr, ir.Const) else expr


def _pipe(node: ir.Expr | ir.Stmt) -> Any:
    return _constant(node.args[1]) if isinstance(node, ir.Call) and node.name in _FLAG_CALLS else None


def _flag(call: Any) -> Any:
    return _constant(call.args[2])


def _without(stmt: ir.Stmt, scope: str) -> ir.Stmt:
    if isinstance(stmt, ir.Scope) and stmt.name == scope:
        return ir.Seq(stmt.location, ())
    return ir.rebuilt(stmt, lambda child: _without(child, scope))


@dataclass(frozen=True)
class _CubeFinder:
    cube_flags: set[Any]
    """The scalar and MTE2 pipes exist on both kinds of core, so their flags go where the flag's other uses do."""
    sid: ir.Var | None
    """A vector core fetches for itself what the cube would send to it alone."""

    def mark(self, stmt: ir.Stmt) -> ir.Stmt:
        """Wrap the cube's work in as few `OnCube`s as possible."""
        if self.is_cube_work(stmt):
            return ir.OnCube(stmt.location, stmt)
        if not isinstance(stmt, ir.Seq):
            return ir.rebuilt(stmt, self.mark)
        body: list[ir.Stmt] = []
        for on_cube, run in groupby(stmt.body, self.is_cube_work):
            group = tuple(run)
            body += [ir.OnCube(group[0].location, ir.Seq(stmt.location, group))] if on_cube else map(self.mark, group)
        return replace(stmt, body=tuple(body))

    def is_cube_work(self, stmt: ir.Stmt) -> bool:
        if isinstance(stmt, ir.Bind):
            return False
        effects = [node for node in ir.walk(stmt) if isinstance(node, ir.Evaluate | ir.Store | ir.Thread)]
        return bool(effects) and all(map(self._is_cube_effect, effects))

    def _is_cube_effect(self, stmt: ir.Stmt) -> bool:
        if not isinstance(stmt, ir.Evaluate) or (self.sid and stmt.call.annotations.get("sub_blockid") is self.sid):
            return False
        if pipe := _pipe(stmt.call):
            return pipe not in _VECTOR_PIPES and _flag(stmt.call) in self.cube_flags
        scopes = [buffer.scope for buffer in ir.buffers(stmt)]
        from_ub = bool(scopes) and scopes[0] in ("shared", "shared.dyn")
        uploads = from_ub or stmt.call.name == "tl.ascend_nd2nz_post_copy"
        return not uploads and any(scope.startswith(CUBE_SCOPES) for scope in scopes)
