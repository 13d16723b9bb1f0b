"""Loads and stores between registers and UB."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npuq_base.findings import Code
from npuq_emulator.ascend950.simd.operands import (
    OPERATIONS,
    REGISTER,
    active,
    grouped,
    instruction,
    reinterpreted,
    spread,
    ungrouped,
)
from npuq_emulator.ascend950.simd.shuffles import interleaved
from npuq_emulator.interpreter import access, dtypes, ir, lanes
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.dtypes import BYTE, Array, DType
from npuq_emulator.interpreter.faults import Fault, Unsupported
from npuq_emulator.interpreter.memory import BLOCK, SLACK, Pointer, Window

OPERATIONS.ignore("tl.simd.mem_bar")

_BLOCKS = REGISTER // BLOCK

_LOADS: dict[str, tuple[Callable[[int], int], Callable[[Array], Array]]] = {
    "NORM": (lambda count: count, lambda values: values),
    "BRC": (lambda count: 1, lambda values: values.repeat(REGISTER // values.itemsize, -1)),
    "US": (lambda count: count // 2, lambda values: values.repeat(2, -1)),
    "DS": (lambda count: count * 2, lambda values: values[..., ::2]),
    "UNPK": (lambda count: count // 2, lambda values: spread(values, 2)),
    "UNPK4": (lambda count: count // 4, lambda values: spread(values, 4)),
    "BLK": (lambda count: count // _BLOCKS, lambda values: np.tile(values, _BLOCKS)),
    "E2B": (lambda count: _BLOCKS, lambda values: values.repeat(BLOCK // values.itemsize, -1)),
}
"""For each distribution: how many elements it reads to fill a register of so many, and how it lays them out."""

_PACKED = {"PK_B16": (2, 1), "PK_B32": (4, 2), "PK4_B32": (4, 1)}
"""Of each element of so many bytes, the low bytes that are stored."""


def _pointer(core: Core, expr: ir.Expr, dtype: DType) -> Pointer:
    """Its view's elements are no wider than `dtype`, so that it can address each of those."""
    pointer = core.eval(expr)
    if not isinstance(pointer, Pointer):
        raise Unsupported("a vector access through a computed address")
    if pointer.view.dtype is dtypes.FLOAT4:
        pointer = Pointer(pointer.view.retyped(BYTE), lanes.wide(pointer.address) // 2)
    dtype = BYTE if dtype is dtypes.FLOAT4 else dtype
    ratio = pointer.view.dtype.itemsize // dtype.itemsize
    return Pointer(pointer.view.retyped(dtype), lanes.multiply(pointer.address, ratio)) if ratio > 1 else pointer


def _elements(pointer: Pointer, count: Any, dtype: DType) -> Any:
    """So many elements of that type, as a number of the view's own."""
    return lanes.multiply(count, dtype.itemsize // pointer.view.dtype.itemsize)


def _require_aligned(core: Core, pointer: Pointer, alignment: int) -> None:
    view = pointer.view
    unit = alignment // view.dtype.itemsize
    if unit > 1 and not lanes.is_multiple(pointer.address, unit):
        addresses, stray = np.broadcast_arrays(
            lanes.wide(pointer.address), lanes.both(core.mask, np.asarray(lanes.wide(pointer.address) % unit != 0))
        )
        if stray.any():
            where = f"index {view.index(int(addresses[stray][0]))} of {view.describe()}"
            message = f"A vector access starts at {where}, which is not a multiple of {alignment} bytes."
            raise Fault(Code.MISALIGNED_ACCESS, message, "runtime_error")


def _fetch(core: Core, pointer: Pointer, count: int, dtype: DType) -> Array:
    _require_aligned(core, pointer, min(BLOCK, count * dtype.itemsize))
    window = Window.at(pointer.view, pointer.address, (_elements(pointer, count, dtype),), (1,))
    return reinterpreted(_gather(core, window, lanes.followed_by(core.mask, 1), 1), dtype)


def _gather(core: Core, window: Window, mask: Any, depth: int) -> Array:
    return access.gather(core, window, mask, depth, SLACK // window.view.dtype.itemsize)


def _deposit(core: Core, pointer: Pointer, values: Array, written: Array | None = None) -> None:
    """Consecutive elements."""
    _require_aligned(core, pointer, min(BLOCK, values.shape[-1] * values.itemsize))
    if written is not None and written.ndim == 1 and written[: (count := int(written.sum()))].all():
        if not count:
            return
        values, written = values[..., :count], None
    if written is not None:
        written = written.repeat(_elements(pointer, 1, values.dtype), -1)
    values = reinterpreted(values, pointer.view.dtype)
    window = Window.at(pointer.view, pointer.address, values.shape[-1:], (1,))
    access.scatter(core, window, values, lanes.both(lanes.followed_by(core.mask, 1), written), 1)


@instruction("vld")
def _load(core: Core, call: ir.Call) -> Any:
    dtype = dtypes.numpy(call.dtype)
    pointer = _pointer(core, call.args[0], dtype)
    count, lay_out = _LOADS[core.eval(call.args[1]).partition("_")[0]]
    values = lay_out(_fetch(core, pointer, count(REGISTER // dtype.itemsize), dtype))
    if len(call.args) == 2:
        return values
    return values, pointer.moved(_elements(pointer, core.eval(call.args[2]), dtype))


@instruction("vld2")
def _load_two(core: Core, call: ir.Call) -> tuple[Array, Array]:
    if len(call.args) > 2:
        raise Unsupported("T.simd.vld2 with an address register")
    dtype = dtypes.numpy(call.dtype)
    values = _fetch(core, _pointer(core, call.args[0], dtype), 2 * REGISTER // dtype.itemsize, dtype)
    return values[..., ::2], values[..., 1::2]


@instruction("vsts")
def _store(core: Core, call: ir.Call) -> None:
    values, distribution = core.eval(call.args[1]), core.eval(call.args[3])
    whole, kept = _PACKED.get(distribution, (values.itemsize, values.itemsize))
    written: Array | None = active(core, call.args[2], whole)
    if distribution in _PACKED:
        values = reinterpreted(values, np.dtype(f"u{kept}"))[..., :: whole // kept]
    elif distribution.startswith("ONEPT"):
        values, written = values[..., :1], None
    elif not distribution.startswith("NORM"):
        raise Unsupported(f"T.simd.vsts with {distribution}")
    _deposit(core, _pointer(core, call.args[0], values.dtype), values, written)


@instruction("vst2")
def _store_two(core: Core, call: ir.Call) -> None:
    values = interleaved(core.eval(call.args[1]), core.eval(call.args[2]))
    _deposit(core, _pointer(core, call.args[0], values.dtype), values)


@instruction("vsstb")
def _store_blocks(core: Core, call: ir.Call) -> Pointer | None:
    """Each block of 32 bytes goes a stride after the last. The second stride moves the pointer."""
    source = core.eval(call.args[0])
    pointer = _pointer(core, call.args[1], source.dtype)
    _require_aligned(core, pointer, BLOCK)
    values = grouped(reinterpreted(source, pointer.view.dtype), BLOCK // pointer.view.dtype.itemsize)
    stride, advance = (values.shape[-1] * each for each in divmod(lanes.wide(core.eval(call.args[2])) % 2**32, 2**16))
    updates = len(call.args) == 5
    start = pointer if updates else pointer.moved(advance)
    flags = active(core, call.args[3], source.itemsize)
    written = None if flags.all() else grouped(flags.repeat(_elements(pointer, 1, source.dtype), -1), values.shape[-1])
    window = Window.at(pointer.view, start.address, values.shape[-2:], (lanes.uniform(stride), 1))
    access.scatter(core, window, values, lanes.both(lanes.followed_by(core.mask, 2), written), 2)
    return pointer.moved(advance) if updates else None


def _indexed(pointer: Pointer, offsets: Array, size: int) -> Window:
    """From each offset, so many of the view's elements."""
    return Window.at(pointer.view, np.asarray(lanes.wide(pointer.address))[..., None] + offsets, (size,), (1,))


@instruction("vgather2")
def _gather_elements(core: Core, call: ir.Call) -> Array:
    """Bytes are widened to 16 bits."""
    dtype = dtypes.numpy(call.dtype)
    element = min(dtype, core.eval(call.args[0]).view.dtype, key=lambda each: each.itemsize)
    pointer, indices = _pointer(core, call.args[0], element), dtypes.bits(core.eval(call.args[1]))
    if indices.shape[-1] != REGISTER // dtype.itemsize:
        raise Unsupported("T.simd.vgather2 with indices of another width than its elements")
    mask = lanes.both(lanes.followed_by(core.mask, 2), active(core, call.args[2], dtype.itemsize)[..., None])
    values = _gather(core, _indexed(pointer, indices.astype(np.int64), 1), mask, 2)
    return dtypes.bits(ungrouped(values)).astype(indices.dtype).view(dtype)


@instruction("vgatherb")
def _gather_blocks(core: Core, call: ir.Call) -> Array:
    """The first eight indices are the blocks' offsets in bytes."""
    pointer = _pointer(core, call.args[0], BYTE)
    offsets = core.eval(call.args[1])[..., :_BLOCKS].astype(np.int64)
    written = active(core, call.args[2], 4)[..., :_BLOCKS, None] if len(call.args) > 2 else None
    blocks = _gather(core, _indexed(pointer, offsets, BLOCK), lanes.both(lanes.followed_by(core.mask, 2), written), 2)
    return reinterpreted(ungrouped(blocks), dtypes.numpy(call.dtype))


@instruction("vscatter")
def _scatter(core: Core, call: ir.Call) -> None:
    """There are too few indices for a register of bytes, so only its even elements are stored."""
    source, indices = core.eval(call.args[0]), dtypes.bits(core.eval(call.args[2]))
    pointer = _pointer(core, call.args[1], source.dtype)
    size = _elements(pointer, 1, source.dtype)
    values = reinterpreted(source[..., :: indices.itemsize // source.itemsize, None], pointer.view.dtype)
    mask = lanes.both(lanes.followed_by(core.mask, 2), active(core, call.args[3], indices.itemsize)[..., None])
    access.scatter(core, _indexed(pointer, indices.astype(np.int64) * size, size), values, mask, 2)


@instruction("pld")
def _load_predicate(core: Core, call: ir.Call) -> Array:
    count, lay_out = _LOADS[core.eval(call.args[1])]
    packed = _fetch(core, _pointer(core, call.args[0], BYTE), count(REGISTER) // 8, BYTE)
    return lay_out(np.unpackbits(packed, -1, bitorder="little").astype(bool))


@instruction("pst")
def _store_predicate(core: Core, call: ir.Call) -> None:
    flags = core.eval(call.args[1])[..., :: 2 if core.eval(call.args[2]) == "PK" else 1]
    _deposit(core, _pointer(core, call.args[0], BYTE), np.packbits(flags, -1, bitorder="little"))
