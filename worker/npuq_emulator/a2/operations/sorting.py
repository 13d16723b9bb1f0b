"""Sorting on UB. It is descending and stable, and its results are pairs of a value and an index."""

import numpy as np

from npuq_emulator.a2.chip import whole_blocks
from npuq_emulator.a2.numerics import assign
from npuq_emulator.a2.operations.table import tile
from npuq_emulator.a2.tiles import Tile
from npuq_emulator.interpreter.dtypes import Array, widen
from npuq_emulator.interpreter.faults import Unsupported

_RUN = 32
"""The sorting instruction orders runs of this many elements."""


def _descending(values: Array) -> Array:
    """Poison sorts first, so that it cannot hide behind the results that are kept."""
    return np.argsort(np.where(np.isnan(values), -np.inf, -values), axis=-1, kind="stable")


def _sorted_pairs(src: Tile, count: int, padded: int) -> Array:
    values = np.full(-(-padded // _RUN) * _RUN, -np.inf, np.float32)
    values[:count] = widen(src.vector(count))
    order = _descending(values)
    return np.stack([values[order], order.astype(np.float32)], axis=1).reshape(-1)


@tile("sort")
def _sort(dst: Tile, src: Tile, actual_num: int) -> None:
    pairs = _sorted_pairs(src, actual_num, actual_num)
    assign(dst.vector(pairs.size), pairs)


@tile("topk")
def _topk(dst: Tile, src: Tile, K: int, actual_num: int) -> None:
    count = min(whole_blocks(2 * K * dst.itemsize) // dst.itemsize, max(dst.size, 2 * K))
    assign(dst.vector(count), _sorted_pairs(src, actual_num, max(actual_num, count // 2))[:count])


@tile("sort32")
def _sort_runs(dst: Tile, src0: Tile, src1: Tile) -> None:
    """Each result is 8 bytes: the value's bits, then the index that `src1` gave it."""
    count = src0.size // _RUN * _RUN
    values = src0.vector(count).reshape(-1, _RUN)
    order = _descending(widen(values))
    records = dst.as_type(np.uint32).vector(2 * count).reshape(-1, _RUN, 2)
    records[..., 0] = np.take_along_axis(values, order, axis=1).view(f"u{src0.itemsize}")
    records[..., 1] = np.take_along_axis(src1.as_type(np.uint32).vector(count).reshape(-1, _RUN), order, axis=1)


@tile("merge_sort")
def _merge(dst: Tile, src0: Tile, src1: Tile, src2: Tile | None = None, src3: Tile | None = None) -> None:
    if dst.dtype != np.float32:
        raise Unsupported(f"T.tile.merge_sort of {dst.dtype}")
    lists = [source.vector(source.size).reshape(-1, 2) for source in (src0, src1, src2, src3) if source is not None]
    # A merge takes the largest head. In a list that is out of order, a pair waits behind any smaller one before it.
    priorities = np.concatenate([np.minimum.accumulate(pairs[:, 0]) for pairs in lists])
    merged = np.concatenate(lists)[_descending(priorities)]
    dst.vector(merged.size)[...] = merged.reshape(-1)
