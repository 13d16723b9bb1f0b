"""Which memory each buffer is in, which buffers share bytes, and how much of each memory the kernel needs."""

from collections import defaultdict
from collections.abc import Iterable

from npuq_emulator.a2.chip import BLOCK_BYTES, Memory, whole_blocks
from npuq_emulator.a2.faults import Invalid
from npuq_emulator.a2.passes.tree import bytes_of, calls, constant, memory_of, name_of, regions
from npuq_emulator.interpreter import dtypes, ir
from npuq_emulator.interpreter.faults import Unsupported

_DECLARED = {
    "global": Memory.GLOBAL,
    "local.var": Memory.VARIABLE,
    "shared": Memory.UB,
    "shared.l1": Memory.L1,
    "wmma.matrix_a": Memory.L0A,
    "wmma.matrix_b": Memory.L0B,
    "wmma.accumulator": Memory.L0C,
}
_LEFT_OPEN = {"shared.dyn": Memory.UB, "local.fragment": Memory.L0C}
"""`T.alloc_shared` and `T.alloc_fragment`, and where they go unless a matrix product needs them elsewhere."""


def assign_memories(body: ir.Stmt) -> None:
    chosen: dict[ir.Buffer, Memory] = {}
    for product in calls(body, "gemm_v0", "mma"):
        for operand, fragment in zip(regions(product), (Memory.L0A, Memory.L0B, Memory.L0C), strict=True):
            if operand.buffer.scope in _LEFT_OPEN:
                chosen[operand.buffer] = fragment if operand.buffer.scope == "local.fragment" else Memory.L1
    for source, target in (regions(copy) for copy in calls(body, "copy")):
        destination = chosen.get(target.buffer) or _DECLARED.get(target.buffer.scope)
        if source.buffer.scope == "shared.dyn" and destination in (Memory.L0A, Memory.L0B):
            chosen[source.buffer] = Memory.L1
    for buffer in dict.fromkeys(ir.buffers(body)):
        memory = chosen.get(buffer) or _DECLARED.get(buffer.scope) or _LEFT_OPEN.get(buffer.scope)
        if memory is None:
            raise Unsupported(f"a buffer of scope {buffer.scope}", buffer.location)
        buffer.scope = memory.value


def size_of(buffer: ir.Buffer) -> int:
    """In bytes."""
    if (size := bytes_of(buffer.shape, buffer.dtype)) is None:
        raise Invalid(
            f"`{buffer.name}` is on the chip, so its shape must be known when it is compiled.", buffer.location
        )
    return whole_blocks(size)


def addresses(body: ir.Stmt) -> dict[ir.Buffer, int]:
    """What `T.annotate_address` says."""
    found = {}
    for placed in calls(body, "place"):
        tile, address = placed.call.args
        if not isinstance(address, ir.Const) or address.value % BLOCK_BYTES:
            raise Invalid(f"The address of `{tile.buffer.name}` must be a multiple of {BLOCK_BYTES}.", placed.location)
        found[tile.buffer] = address.value
    return found


def share_bytes(body: ir.Stmt) -> None:
    """Make buffers whose addresses overlap, or that `T.reinterpretcast` joins, views of one storage."""
    placed = addresses(body)
    groups: list[list[ir.Buffer]] = []
    for buffer in sorted(placed, key=lambda buffer: (buffer.scope, placed[buffer])):
        if groups and groups[-1][0].scope == buffer.scope and placed[buffer] < _end(groups[-1], placed):
            groups[-1].append(buffer)
        else:
            groups.append([buffer])
    for group in (group for group in groups if len(group) > 1):
        first, start = group[0], placed[group[0]]
        shape = (constant((_end(group, placed) - start) // dtypes.numpy(first.dtype).itemsize),)
        storage = ir.Buffer(first.name, first.dtype, first.scope, shape, (), constant(0), first.location)
        for buffer in group:
            _view(buffer, storage, placed[buffer] - start)
    for view, source in (regions(alias) for alias in calls(body, "alias")):
        assert isinstance(source.buffer.offset, ir.Const)
        _view(view.buffer, source.buffer.owner, source.buffer.offset.value * dtypes.numpy(source.buffer.dtype).itemsize)


def _end(buffers: Iterable[ir.Buffer], placed: dict[ir.Buffer, int]) -> int:
    return max((placed[buffer] + size_of(buffer) for buffer in buffers), default=0)


def _view(buffer: ir.Buffer, storage: ir.Buffer, byte: int) -> None:
    storage.is_written |= buffer.is_written
    buffer.base, buffer.offset = storage, constant(byte // dtypes.numpy(buffer.dtype).itemsize)


def mark_late_places(stmt: ir.Stmt, known: frozenset[object] = frozenset()) -> None:
    """Tell each load into L1 whether the compiler must leave its offset to run time. It knows the `known` variables."""

    def is_known(expr: ir.Expr) -> bool:
        return not ir.buffers(expr) and all(each in known for each in ir.walk(expr) if isinstance(each, ir.Var))

    if isinstance(stmt, ir.Evaluate) and name_of(stmt) == "copy":
        source, target = regions(stmt)
        if (memory_of(source.buffer), memory_of(target.buffer)) == (Memory.GLOBAL, Memory.L1):
            stmt.call.args += (constant(not all(map(is_known, target.starts))),)
    if isinstance(stmt, ir.For) and (stmt.is_unrolled or ir.constants((stmt.extent,)) == [1]):
        known |= {stmt.var}
    if isinstance(stmt, ir.If) and isinstance(stmt.condition, ir.Binary) and stmt.condition.operator == "EQ":
        known |= set(ir.walk(stmt.condition))
    for child in (each for each in ir.children(stmt) if isinstance(each, ir.Stmt)):
        known |= {child.var} if isinstance(child, ir.Bind) and is_known(child.value) else set()
        mark_late_places(child, known)


def memory_use(body: ir.Stmt, planned: bool, sharing_cores: int) -> dict[Memory, int]:
    """The least that the adapter can make do with: its own temporaries and pipeline stages come on top."""
    placed = addresses(body)
    views = {regions(alias)[0].buffer for alias in calls(body, "alias")}
    lives: defaultdict[Memory, dict[ir.Buffer, range]] = defaultdict(dict)
    for buffer, life in _lives(body).items():
        if memory_of(buffer).unit and buffer not in views:
            lives[memory_of(buffer)][buffer] = life
    use = {}
    for memory, buffers in lives.items():
        share = sharing_cores if memory is Memory.UB else 1
        sizes = {buffer: whole_blocks(size_of(buffer.owner) // share) for buffer in buffers if buffer not in placed}
        fixed = _end(buffers.keys() & placed, placed)
        if planned:
            live = (
                sum(size for buffer, size in sizes.items() if life.start in buffers[buffer])
                for life in buffers.values()
            )
            use[memory] = max(fixed, *live)
        else:
            use[memory] = fixed + sum(sizes.values()) if memory is Memory.UB else max(fixed, sum(sizes.values()))
    return use


def _lives(body: ir.Stmt) -> dict[ir.Buffer, range]:
    """For each buffer, the statements from its first use to its last, or to the end of a loop that it enters."""
    first: dict[ir.Buffer, int] = {}
    last: dict[ir.Buffer, int] = {}
    position = 0

    def visit(stmt: ir.Stmt) -> None:
        nonlocal position
        start = position = position + 1
        if name_of(stmt) in ("place", "alias"):
            return
        for child in ir.children(stmt):
            if isinstance(child, ir.Stmt):
                visit(child)
        if not isinstance(stmt, ir.Seq | ir.If | ir.Scope | ir.Thread):
            for buffer in ir.buffers(stmt):
                if first.setdefault(buffer, start) <= start:
                    last[buffer] = position

    visit(body)
    return {buffer: range(first[buffer], last[buffer] + 1) for buffer in first}
