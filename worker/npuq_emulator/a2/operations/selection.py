"""Masks, gathers and transposition on UB. A mask has one bit for each element, lowest bit first."""

import numpy as np

from npuq_emulator.a2.chip import BLOCK_BYTES
from npuq_emulator.a2.faults import Invalid, Misaligned
from npuq_emulator.a2.numerics import assign
from npuq_emulator.a2.operations.elementwise import operand
from npuq_emulator.a2.operations.table import Scalar, tile
from npuq_emulator.a2.tiles import Tile
from npuq_emulator.interpreter.faults import Unsupported

_COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
    "LT": np.less,
    "LE": np.less_equal,
}
_PATTERNS = {
    "P0101": slice(0, None, 2),
    "P1010": slice(1, None, 2),
    "P0001": slice(0, None, 4),
    "P0010": slice(1, None, 4),
    "P0100": slice(2, None, 4),
    "P1000": slice(3, None, 4),
    "P1111": slice(None),
}


@tile("compare", blockwise=True)
def _compare(dst: Tile, src0: Tile, src1: Tile | Scalar, mode: str) -> None:
    if mode not in _COMPARISONS:
        raise Invalid(f"T.tile.compare has no mode {mode!r}; it has {', '.join(_COMPARISONS)}")
    holds = _COMPARISONS[mode](operand(src0, src0, src0.size), operand(src1, src0, src0.size))
    mask = np.packbits(holds, -1, bitorder="little")
    dst.as_type(np.uint8).vector(mask.shape[-1])[...] = mask


@tile("select", blockwise=True)
def _select(dst: Tile, selMask: Tile, src0: Tile, src1: Tile | Scalar, selMode: str) -> None:
    modes = ("VSEL_CMPMASK_SPR", "VSEL_TENSOR_TENSOR_MODE") if isinstance(src1, Tile) else ("VSEL_TENSOR_SCALAR_MODE",)
    if selMode not in modes:
        raise Invalid(f"T.tile.select with these operands needs the mode {' or '.join(modes)}; got {selMode!r}")
    count = src0.size
    # In the register mode, every repeat uses the first repeat's bits.
    bits = min(count, src0.lanes) if selMode == "VSEL_CMPMASK_SPR" and not dst.is_pto else count
    mask = np.unpackbits(selMask.as_type(np.uint8).vector(-(-bits // 8)), -1, count=bits, bitorder="little")
    chosen = np.where(mask[..., np.arange(count) % bits], operand(src0, dst, count), operand(src1, dst, count))
    assign(dst.vector(count), chosen)


@tile("gather")
def _gather(dst: Tile, src: Tile, src_offset: Tile, src_base_addr: int) -> None:
    """The offsets count bytes."""
    count = min(dst.size, src_offset.size)
    offsets = src_offset.as_type(np.uint32).vector(count).astype(np.int64) + src_base_addr
    if (offsets % src.itemsize).any():
        raise Misaligned(f"T.tile.gather's offsets count bytes, and must be multiples of {src.itemsize}")
    dst.vector(count)[...] = src.aligned().pick(offsets // src.itemsize)


@tile("gatherb")
def _gather_blocks(
    dst: Tile, src0: Tile, offset: Tile, repeat_time: int, dst_blk_stride: int, dst_rep_stride: int
) -> None:
    if (dst_blk_stride, dst_rep_stride) != (1, 8):
        raise Unsupported("T.tile.gatherb with gaps in its destination")
    starts = offset.as_type(np.uint32).vector(repeat_time * 8).astype(np.int64)
    blocks = src0.as_type(np.uint8).pick(starts[:, None] + np.arange(BLOCK_BYTES))
    dst.as_type(np.uint8).vector(blocks.size)[...] = blocks.reshape(-1)


@tile("gather_mask")
def _gather_mask(dst: Tile, src: Tile, src1Pattern: Tile | str) -> None:
    if isinstance(src1Pattern, Tile):
        indices = src1Pattern.vector(src1Pattern.size)
        dst.vector(indices.size)[...] = src.pick(indices.astype(np.int64))
        if not dst.is_pto:
            indices *= src.itemsize  # The adapter turns them into byte offsets in place.
    elif src1Pattern in _PATTERNS:
        kept = src.vector(src.size)[_PATTERNS[src1Pattern]]
        dst.vector(kept.size)[...] = kept
    else:
        raise Invalid(f"T.tile.gather_mask has no pattern {src1Pattern!r}; it has {', '.join(_PATTERNS)}")


@tile("transpose")
def _transpose(dst: Tile, src: Tile) -> None:
    rows, columns = src.extents if len(src.extents) == 2 else (16, 16)
    if not dst.is_pto and (rows % 16 or columns % 16):
        raise Unsupported("T.tile.transpose of a tile whose sides are not multiples of 16")
    if not dst.is_pto and (rows, columns, src.itemsize) != (16, 16, 2):
        dst.core.pipes.issue("S")  # The template moves the elements of any other tile one by one.
    dst.rows(columns, rows, rows)[...] = src.rows(rows, columns, columns).T
