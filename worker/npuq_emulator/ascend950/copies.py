"""`T.copy` and `T.dual_copy`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from npuq_base.findings import Code
from npuq_emulator.interpreter import access, dtypes, ir, lanes, registers
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.expressions import convert
from npuq_emulator.interpreter.faults import Fault, Unsupported
from npuq_emulator.interpreter.memory import BLOCK, Tile, View, Window
from npuq_emulator.interpreter.operations import Table

OPERATIONS = Table()

COPIES = ("tl.tileop.ascend_copy", "tl.tileop.copy", "tl.tileop.async_copy")
HINTS = {"coalesced_width", "l0_pitch", "l2_cache_ctrl", "parallel_loop_layout", "unit_flag_ctrl"}
_KNOWN = HINTS | {"data_select", "dual_dst_ctl", "pad_value", "sub_blockid", "transpose"}
_UB = ("shared", "shared.dyn")
_PIPES = {"global": "MTE2", "shared.l1": "MTE1", "shared.l0c": "FIX"}
"""By the memory that a copy reads."""


@dataclass(slots=True)
class _Side:
    tile: Tile
    axes: list[int]
    """Those whose extent can be above 1. They pair up with the other side's."""

    @property
    def scope(self) -> str:
        return self.tile.view.buffer.scope

    def shape(self, extents: tuple[int, ...]) -> list[int]:
        return [extents[axis] for axis in self.axes]

    def resized(self, shape: list[int]) -> Tile:
        extents = list(self.tile.extents)
        for axis, extent in zip(self.axes, shape, strict=True):
            extents[axis] = extent
        return self.tile.resized(extents)


def _side(core: Core, region: ir.Region) -> _Side:
    tile = core.tile(region)
    skipped = len(tile.extents) - len(region.extents)
    return _Side(tile, [skipped + axis for axis, extent in enumerate(region.extents) if not _is_at_most_one(extent)])


def _is_at_most_one(extent: ir.Expr) -> bool:
    """Where an index may lie outside its tensor, the compiler gives its axis an extent of 0 or 1."""
    if isinstance(extent, ir.Binary) and extent.operator in ("Min", "Max"):
        return (any if extent.operator == "Min" else all)(map(_is_at_most_one, (extent.left, extent.right)))
    return isinstance(extent, ir.Const) and extent.value <= 1


def _physical(side: _Side) -> _Side:
    """DMA to and from global memory starts where a buffer's layout says, and goes on by its strides."""
    view, starts = side.tile.view, side.tile.starts
    if view.buffer.layout is None or min(side.tile.valid()) <= 0:
        return side
    plain = replace(view, buffer=replace(view.buffer, layout=None))
    plain.offset += view.address(starts) - plain.address(starts)
    return _Side(replace(side.tile, view=plain), side.axes)


def _option(core: Core, call: ir.Call, name: str) -> int:
    return core.integer(call.annotations[name]) if name in call.annotations else 0


def follow_unit_flag(core: Core, call: ir.Call, source: str, target: str) -> None:
    """With `unit_flag_ctrl`, the hardware orders M and FIX on L0C, if both instructions have it."""
    if core.pipes.is_checked and _option(core, call, "unit_flag_ctrl") >= 2:
        core.pipes.hold(target, core.pipes.unit_flags.get(source, {}))
        core.pipes.unit_flags[target] = core.pipes.completed(target)


def _pipe(source: str, target: str) -> str:
    if source in _UB:
        return "MTE3" if target == "global" or target.startswith("shared.l1") else "V"
    return next((pipe for scope, pipe in _PIPES.items() if source.startswith(scope)), "V")


@OPERATIONS.register(*COPIES, blockwise=True)
def _copy(core: Core, call: ir.Call) -> None:
    for name in call.annotations.keys() - _KNOWN:
        raise Unsupported(f"T.copy with {name}")
    if registers.holds_any(core, call):
        _copy_elements(core, *call.args[:2])
        return
    source, target = _side(core, call.args[0]), _side(core, call.args[1])
    if not core.inner_axes and "global" in (source.scope, target.scope):
        source, target = _physical(source), _physical(target)
    split = _option(core, call, "dual_dst_ctl")
    core.pipes.issue(pipe := _pipe(source.scope, target.scope))
    if pipe == "FIX":
        follow_unit_flag(core, call, "M", "FIX")
    if min(*source.tile.extents, *target.tile.extents) <= 0:
        return
    if source.scope.startswith("shared.l0c") and target.scope in _UB:
        for vector in core.block.vectors if split else [core.block.vectors[_option(core, call, "sub_blockid")]]:
            vector.env |= {var: value for var, value in core.env.items() if var not in vector.env}
            tile = Tile(vector.view(call.args[1].buffer), target.tile.starts, target.tile.extents)
            half = _half(source, source.tile.extents[split - 3] // 2, split, vector.sid) if split else source
            _transfer(core, call, half, _Side(tile, target.axes))
        return
    _transfer(core, call, source, target)


def _copy_elements(core: Core, source: ir.Region, target: ir.Region) -> None:
    for read, written in zip(access.elements(core, source), access.elements(core, target), strict=False):
        value = access.load(core, ir.Load(source.buffer.dtype, source.buffer, read))
        access.store(core, target.buffer, written, convert(value, target.buffer.dtype))


def _half(whole: _Side, extent: int, split: int, sid: int) -> _Side:
    """A vector core's share: rows if `split` is 1, columns if it is 2."""
    return _Side(whole.tile.part(split - 3, sid * extent, extent), whole.axes)


def _transfer(core: Core, call: ir.Call, source: _Side, target: _Side) -> None:
    transposed = bool(_option(core, call, "transpose"))
    if not _pair_axes(source, target, transposed):
        if math.prod(source.tile.extents) != math.prod(target.tile.extents):
            raise Unsupported("T.copy between regions of different shapes and sizes")
        _write(core, target.tile, _read(core, source.tile, target.tile.extents))
        return
    # Transfers to and from global memory stop at the edges of both buffers, and so do copies inside a VF block.
    clips = any(side.scope == "global" or side.scope.startswith("local") for side in (source, target))
    have, room = (side.tile.valid() if clips else side.tile.extents for side in (source, target))
    shape = list(map(min, source.shape(have), target.shape(room)))
    if min(room) <= 0:
        return
    if source.scope == "global":
        _pad(core, call, source, target, shape)
    elif clips and have != source.tile.extents:
        core.write(target.tile.resized(room).window(), 0)
    if min(have) > 0:
        destination = target.resized(shape)
        _write(core, destination, _read(core, source.resized(shape), destination.extents, shape if transposed else ()))


def _read(core: Core, tile: Tile, extents: tuple[int, ...], transposing: Sequence[int] = ()) -> Any:
    """The tile's elements in those extents, after the axis of a group's blocks."""
    values = core.read(tile.window())
    blocks = values.shape[: values.ndim - len(tile.extents)]
    if transposing:
        values = values.reshape(*blocks, *transposing).swapaxes(-1, -2)
    return values.reshape(blocks + extents)


def _pair_axes(source: _Side, target: _Side, transposed: bool) -> bool:
    """Line the two sides' axes up, unless the copy is a reshape."""
    if len(source.axes) != len(target.axes) or (transposed and len(source.axes) < 2):
        if not any(side.scope.startswith(("shared.l1", "shared.l0")) for side in (source, target)):
            return False
        for side in (source, target):
            rank = len(side.tile.extents)
            side.axes = side.axes if len(side.axes) >= 2 or rank < 2 else [rank - 2, rank - 1]
        if len(source.axes) != len(target.axes):
            return False
    if transposed:
        target.axes[-2:] = target.axes[:-3:-1]
    shapes = source.shape(source.tile.extents), target.shape(target.tile.extents)
    return shapes[0] == shapes[1] or math.prod(shapes[0]) != math.prod(shapes[1])


def _pad(core: Core, call: ir.Call, source: _Side, target: _Side, shape: list[int]) -> None:
    """What a load from global memory writes beyond its data."""
    tile, filled = target.tile, target.resized(shape)
    cut = source.tile.valid() != source.tile.extents
    per_block = dtypes.count_in(BLOCK, tile.view.dtype)
    rounded = filled.resized((*filled.extents[:-1], -(-filled.extents[-1] // per_block) * per_block))
    if target.scope.startswith("shared.l1"):
        if rounded.extents != filled.extents:
            core.write(rounded.resized(rounded.valid()).window(), 0)
    elif target.scope.startswith("local") and cut:
        core.write(tile.resized(tile.valid()).window(), 0)
    elif _option(core, call, "data_select") and min(filled.extents) > 0:
        if core.modes.pad is None:
            raise Fault(Code.UNINITIALISED_MEMORY, "This copy pads with a value that was never set.")
        window = filled.window()
        if window.strides[-1] != 1:
            padded = tile.view.window(window.offset, (*window.shape, per_block), (*window.strides, 1))
        elif window.is_contiguous and source.resized(shape).window().is_contiguous:
            padded = tile.view.window(window.offset, (-(-math.prod(shape) // per_block) * per_block,))
        else:
            padded = tile.view.window(window.offset, rounded.extents, window.strides)
        core.write(padded, core.modes.pad)


def _write(core: Core, tile: Tile, values: Any) -> None:
    atomic = None
    if tile.view.buffer.scope == "global" and core.modes.atomic and not core.inner_axes:
        atomic, dtype, _ = core.modes.atomic
        if dtypes.numpy(dtype) != tile.view.dtype:
            message = f"The atomic mode is set for {dtype}, but `{tile.view.buffer.name}` holds {tile.view.dtype}."
            raise Fault(Code.ATOMIC_TYPE, message)
    core.write(tile.window(), values, atomic)


def _packed(core: Core, call: ir.Call) -> Window:
    """A matrix in UB. Its rows' first blocks of 32 bytes follow each other; a pitch further on come their second."""
    pointer, (rows, columns, pitch) = core.eval(call.args[1]), map(core.integer, call.args[2:5])
    width = dtypes.count_in(BLOCK, pointer.view.dtype)
    start = lanes.uniform(core.by_block(pointer.address))
    return cast(View, pointer.view).window(start, (rows, columns // width, width), (width, pitch * width, 1))


@OPERATIONS.register("tl.ascend_nd2nz_scatter", blockwise=True, pipe="V")
def _pack(core: Core, call: ir.Call) -> None:
    source, packed = core.eval(call.args[0]), _packed(core, call)
    core.write(packed, core.read(source.view.window(lanes.uniform(core.by_block(source.address)), packed.shape)))


@OPERATIONS.register("tl.ascend_nd2nz_post_copy", blockwise=True, pipe="MTE3")
def _copy_packed(core: Core, call: ir.Call) -> None:
    corner, packed = call.args[0].args[0], _packed(core, call)
    target = core.view(corner.buffer)
    if core.integer(call.args[5]) != target.shape[-2] or packed.view.dtype != target.dtype:
        raise Unsupported("T.ascend_nd2nz_post_copy with another pitch or type than its L1 buffer's")
    extents = (1,) * (len(target.shape) - 2) + tuple(map(core.integer, call.args[2:4]))
    values = core.read(packed)
    core.write(
        Tile(target, tuple(map(core.integer, corner.indices)), extents).window(),
        values.reshape(values.shape[:-3] + extents),
    )
