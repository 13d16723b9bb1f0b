"""Reductions and broadcasts on UB."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from npuq_base.findings import Code
from npuq_emulator.a2.chip import BLOCK_BYTES, REPEAT_BYTES, whole_blocks
from npuq_emulator.a2.faults import Invalid
from npuq_emulator.a2.numerics import assign
from npuq_emulator.a2.operations.table import operation, tile
from npuq_emulator.a2.tiles import Tile
from npuq_emulator.interpreter.dtypes import Array, widen
from npuq_emulator.interpreter.faults import Unsupported

_REDUCERS: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum}
_BLOCKS_PER_REPEAT = REPEAT_BYTES // BLOCK_BYTES
_MOST_REPEATS = 255


def _define_reduce(kind: str, reducer: np.ufunc) -> None:
    @operation(f"reduce_{kind}", pipe="V", blockwise=True)
    def run(out: Tile, source: Tile, rows: int, columns: int, over_rows: bool, clear: bool) -> None:
        pitch = source.pitch if source.is_pto else whole_blocks(columns * source.itemsize) // source.itemsize
        is_half_sum = kind == "sum" and source.dtype == np.float16 and clear and not source.is_pto
        if is_half_sum and not over_rows and columns > source.lanes:
            raise Unsupported("T.reduce_sum of float16 rows longer than 128")
        result = reducer.reduce(widen(source.aligned().rows(rows, columns, pitch)), axis=-2 if over_rows else -1)
        target = out.elements(result.shape[-1])
        assign(target, result if clear else reducer(widen(target), result))
        if not clear:
            out.core.pipes.order(("V", "S"))  # The template combines the two element by element.


@operation("lend", pipe="V", blockwise=True)
def _lend(tmp: Tile) -> None:
    tmp.vector(tmp.size)


def _repeats(source: Tile, repeats: int, block_stride: int, repeat_stride: int) -> Array:
    """The positions that a strided instruction visits, as (repeat, block, element). Strides count blocks."""
    if repeats > _MOST_REPEATS:
        message = f"An instruction repeats at most {_MOST_REPEATS} times, not {repeats}. Split the call."
        source.core.warn(Code.KNOWN_FAULT, message)
    per_block = BLOCK_BYTES // source.itemsize
    blocks = np.arange(repeats)[:, None] * repeat_stride + np.arange(_BLOCKS_PER_REPEAT) * block_stride
    return blocks[..., None] * per_block + np.arange(per_block)


def _masked(source: Tile, mask: int, repeats: int, block_stride: int, repeat_stride: int) -> Array:
    """The first `mask` elements of each repeat."""
    if mask > source.lanes:
        raise Invalid(f"A repeat has {source.lanes} elements of {source.dtype}, so its mask cannot be {mask}.")
    positions = _repeats(source, repeats, block_stride, repeat_stride).reshape(repeats, -1)
    return np.asarray(widen(source.aligned().pick(positions[:, :mask])))


def _define_block_reduce(kind: str, reducer: np.ufunc) -> None:
    @tile(f"block_reduce_{kind}")
    def run(
        dst: Tile, src: Tile, repeat: int, mask: int, dstPepStride: int, srcBlkStride: int, srcRepStride: int
    ) -> None:
        values = _masked(src, mask, repeat, srcBlkStride, srcRepStride)
        result = reducer.reduceat(values, np.arange(0, mask, BLOCK_BYTES // src.itemsize), axis=1)
        assign(dst.rows(repeat, result.shape[1], dstPepStride * _BLOCKS_PER_REPEAT), result)


def _define_whole_reduce(kind: str, locate: Callable[..., Any]) -> None:
    @tile(f"wholereduce{kind}")
    def run(
        dst: Tile,
        src: Tile,
        mask: int,
        repeattimes: int,
        dstrepstride: int,
        srcblkstride: int,
        srcrepstride: int,
        ReduceOrder: str = "ORDER_VALUE_INDEX",
    ) -> None:
        values = _masked(src, mask, repeattimes, srcblkstride, srcrepstride)
        fields = {
            "VALUE": _REDUCERS[kind].reduce(values, axis=1).astype(dst.dtype),
            "INDEX": locate(values, axis=1).astype(f"u{dst.itemsize}").view(dst.dtype),
        }
        result = np.stack([fields[word] for word in ReduceOrder.split("_") if word in fields], axis=1)
        dst.rows(repeattimes, result.shape[1], dstrepstride * result.shape[1])[...] = result


for _kind, _reducer in _REDUCERS.items():
    _define_reduce(_kind, _reducer)
    _define_block_reduce(_kind, _reducer)
_define_whole_reduce("max", np.argmax)
_define_whole_reduce("min", np.argmin)


@tile("wholereducesum")
def _whole_sum(
    dst: Tile, src: Tile, mask: int, repeattimes: int, dstrepstride: int, srcblkstride: int, srcrepstride: int
) -> None:
    values = _masked(src, mask, repeattimes, srcblkstride, srcrepstride)
    assign(dst.rows(repeattimes, 1, dstrepstride), values.sum(axis=1, keepdims=True))


@tile("reduce_sum_experiment")
def _sum_counted(dst: Tile, src: Tile, count: int) -> None:
    assign(dst.elements(1), widen(src.vector(count)).sum(keepdims=True))


@tile("broadcast", blockwise=True)
def _broadcast(dst: Tile, src: Tile, axis: int | None = None) -> None:
    shape, source_shape = dst.extents[-2:], src.extents[-2:]
    if len(source_shape) < len(shape):
        as_row = axis == 0 or (axis is None and source_shape[0] == shape[1])
        source_shape = (1, *source_shape) if as_row else (*source_shape, 1)
    stretched = [given for given, wanted in zip(source_shape, shape, strict=False) if given != wanted]
    if len(source_shape) != len(shape) or stretched not in ([], [1]):
        raise Invalid(f"T.tile.broadcast cannot stretch {src.name} {src.extents} to {dst.name} {dst.extents}")
    values = src.vector(math.prod(source_shape)).reshape(-1, *source_shape)
    dst.vector(math.prod(shape)).reshape(-1, *shape)[...] = values


@tile("brcb_experiment")
def _fill_blocks(dst: Tile, src: Tile, repeat_times: int, dst_blk_stride: int, dst_repeat_stride: int) -> None:
    """Each element of `src` fills one block of `dst`."""
    values = src.vector(repeat_times * _BLOCKS_PER_REPEAT).reshape(repeat_times, _BLOCKS_PER_REPEAT, 1)
    positions = _repeats(dst, repeat_times, dst_blk_stride, dst_repeat_stride)
    dst.vector(int(positions.max()) + 1)[positions] = values


def _define_row_expand(name: str, function: np.ufunc, *, needs_pto: bool) -> None:
    @tile(name)
    def run(dst: Tile, src0: Tile, src1: Tile, tmp: Tile | None = None) -> None:
        """Each row of `src0` meets one element of `src1`."""
        rows, columns = dst.size // dst.extents[-1], dst.extents[-1]
        if not dst.is_pto and (needs_pto or columns != dst.lanes):
            raise Unsupported(f'T.tile.{name} on rows of {columns} elements, without target="pto"')
        already_in_blocks = tmp is None and not dst.is_pto
        per_row = src1.rows(rows, 1, BLOCK_BYTES // src1.itemsize if already_in_blocks else 1)
        result = function(widen(src0.rows(rows, columns, src0.pitch)), widen(per_row))
        assign(dst.rows(rows, columns, dst.pitch), result)


_define_row_expand("row_expand_mul", np.multiply, needs_pto=True)
for _name, _function in (("mul", np.multiply), ("sub", np.subtract), ("div", np.divide)):
    _define_row_expand(f"row_expand_{_name}_experiment", _function, needs_pto=False)
