"""`T.copy` between each pair of memories. A transfer moves one matrix, clipped at the edges of a global tensor."""

from collections.abc import Callable

import numpy as np

from npuq_base.findings import Code, Finding
from npuq_emulator.a2.chip import BLOCK_BYTES, Memory, whole_blocks
from npuq_emulator.a2.faults import Invalid
from npuq_emulator.a2.host import RELEASE
from npuq_emulator.a2.numerics import scalar
from npuq_emulator.a2.operations.elementwise import cast
from npuq_emulator.a2.operations.table import Function, Scalar, operation
from npuq_emulator.a2.tiles import Tile
from npuq_emulator.interpreter.dtypes import Array

_PIPES = {
    (Memory.GLOBAL, Memory.L1): "MTE2",
    (Memory.L1, Memory.L0A): "MTE1",
    (Memory.L1, Memory.L0B): "MTE1",
    (Memory.L0C, Memory.GLOBAL): "FIX",
    (Memory.UB, Memory.UB): "V",
    (Memory.UB, Memory.GLOBAL): "MTE3",
}
"""A load into UB may use two."""


def route_name(name: str, source: Memory, target: Memory) -> str:
    return f"{name} from {source.name} to {target.name}".replace(Memory.HANDOVER.name, Memory.GLOBAL.name)


def _route(name: str, source: Memory, *targets: Memory) -> Callable[[Function], Function]:
    def register(run: Function) -> Function:
        for target in targets:
            blockwise = name == "copy"
            operation(route_name(name, source, target), pipe=_PIPES.get((source, target)), blockwise=blockwise)(run)
        return run

    return register


def _ub_pitch(tile: Tile, columns: int) -> int:
    """Rows start on block boundaries. Ascend C spaces them by the slice's width, not by the buffer's."""
    if tile.is_pto:
        return tile.pitch
    gap = (tile.extents[-1] - columns) * tile.itemsize // BLOCK_BYTES * BLOCK_BYTES
    return (whole_blocks(columns * tile.itemsize) + gap) // tile.itemsize


def _require_one_type(src: Tile, dst: Tile) -> None:
    if src.dtype != dst.dtype:
        raise Invalid(f"This copy cannot convert, but {src.name} is {src.dtype} and {dst.name} is {dst.dtype}")


@_route("copy", Memory.GLOBAL, Memory.UB)
def _load_ub(src: Tile, dst: Tile, relu: bool, transpose: bool, pad_value: Scalar) -> None:
    _require_one_type(src, dst)
    rows, columns = src.clipped()
    height, width = (1, *dst.extents)[-2:]
    pads = (rows, columns) != (height, width) and (dst.extents == dst.shape if dst.is_pto else dst.itemsize in (2, 4))
    pipes = dst.core.pipes
    if pads:
        # Ascend C's template fills the tile before its load. PTO's fills the rest afterwards.
        if not dst.is_pto:
            pipes.order(("MTE2", "V"), ("MTE3", "V"))
        pipes.issue("MTE2" if dst.is_pto else "V")
        dst.vector(height * width)[...] = scalar(pad_value, dst.dtype)
    if pads and not dst.is_pto:
        pipes.order(("V", "MTE2"))
    if not (pads and dst.is_pto):
        pipes.issue("MTE2")
    if rows and columns:
        dst.aligned().rows(rows, columns, _ub_pitch(dst, columns))[...] = src.read(rows, columns)
    if pads and dst.is_pto:
        pipes.order(("MTE2", "V"), ("V", "MTE2"), ("V", "MTE3"))


def _ub_matrix(src: Tile, dst: Tile) -> Array | None:
    _require_one_type(src, dst)
    rows, columns = dst.clipped()
    return src.aligned().rows(rows, columns, _ub_pitch(src, columns)) if rows and columns else None


@_route("copy", Memory.UB, Memory.GLOBAL)
def _store_ub(src: Tile, dst: Tile, *options: Scalar) -> None:
    if (values := _ub_matrix(src, dst)) is not None:
        dst.write(values)


@_route("atomic_add", Memory.UB, Memory.GLOBAL)
def _add_ub(src: Tile, dst: Tile) -> None:
    if (values := _ub_matrix(src, dst)) is not None:
        dst.write(values, atomic=True)


@_route("copy", Memory.UB, Memory.UB)
def _copy_ub(src: Tile, dst: Tile, *options: Scalar) -> None:
    if src.extents[-1] == src.pitch and dst.extents[-1] == dst.pitch:
        rows, columns = 1, dst.size
    else:
        rows, columns = (1, *src.extents)[-2:]
    if src.dtype == dst.dtype and not dst.is_pto:
        columns -= columns % (BLOCK_BYTES // dst.itemsize)  # A plain copy moves whole blocks only.
    source, target = src.aligned().rows(rows, columns, src.pitch), dst.aligned().rows(rows, columns, dst.pitch)
    if src.dtype == dst.dtype:
        target[...] = source
    else:
        cast(dst.core, target, source, "RINT")


def _cube_extents(tensor: Tile, tile: Tile) -> tuple[int, int]:
    """On the cube's side, a size of zero stands for the whole tile: a corner outside the tensor is not clipped."""
    rows, columns = tensor.clipped()
    return rows or tile.shape[-2], columns or tile.shape[-1]


@_route("copy", Memory.GLOBAL, Memory.L1)
def _load_l1(
    src: Tile, dst: Tile, relu: bool, transpose: bool, pad_value: Scalar, is_placed_late: bool = False
) -> None:
    _require_one_type(src, dst)
    rows, columns = _cube_extents(src, dst)
    at_start = not any(dst.corner[-2:] if dst.is_pto else dst.corner)
    if (rows, columns) != dst.shape[-2:] and is_placed_late and not any(dst.corner[-2:]):
        message = (
            f"This short load leaves the rest of its tile of {dst.name} as it was. {RELEASE} clears that only where "
            "the tile's offset is a constant 0 (#1769); older releases always do. Give each tile a buffer of its own."
        )
        dst.core.report(Finding(Code.KNOWN_FAULT, message, "note", dst.core.location), None)
    elif at_start and not is_placed_late and (rows, columns) != dst.shape[-2:]:
        dst.matrix(*dst.shape[-2:])[...] = 0
    dst.matrix(rows, columns)[...] = src.read(rows, columns)


@_route("copy", Memory.L1, Memory.L0A, Memory.L0B)
def _load_l0(src: Tile, dst: Tile, relu: bool, transpose: bool, pad_value: Scalar) -> None:
    _require_one_type(src, dst)
    rows, columns = dst.shape[-2:]
    dst.matrix(rows, columns)[...] = (
        src.matrix(columns, rows).swapaxes(-1, -2) if transpose else src.matrix(rows, columns)
    )


def _l0c_matrix(src: Tile, dst: Tile, relu: bool) -> Array:
    values = src.matrix(*_cube_extents(dst, src))
    return np.maximum(values, 0) if relu else values


@_route("copy", Memory.L0C, Memory.GLOBAL)
def _store_l0c(src: Tile, dst: Tile, relu: bool, *options: Scalar) -> None:
    dst.write(_l0c_matrix(src, dst, relu))


@_route("atomic_add", Memory.L0C, Memory.GLOBAL)
def _add_l0c(src: Tile, dst: Tile) -> None:
    _require_one_type(src, dst)
    dst.write(_l0c_matrix(src, dst, relu=False), atomic=True)
