"""Loads and stores of single elements or registers, in every active lane at once."""

from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npuq_base.findings import Code, SourceLocation
from npuq_emulator.interpreter import dtypes, ir, lanes, registers
from npuq_emulator.interpreter.dtypes import Array, DType
from npuq_emulator.interpreter.faults import OutOfBounds, Unsupported
from npuq_emulator.interpreter.lanes import Affine
from npuq_emulator.interpreter.memory import View, Window

if TYPE_CHECKING:
    from npuq_emulator.interpreter.core import Core


class Scatter(NamedTuple):
    window: Window
    values: Array
    mask: Any
    depth: int
    location: SourceLocation | None


def typed(value: Any, dtype: DType) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype == dtype:
        return value
    return dtypes.cast(value.array() if isinstance(value, Affine) else value, dtype)


def plain(value: Any) -> Any:
    """A value that is the same in every lane, as a scalar."""
    if value.ndim:
        return value
    return value.item() if value.dtype.kind in "iub" else value[()]


def load(core: "Core", expr: ir.Load) -> Any:
    if registers.holds(core, expr.buffer):
        return registers.read(core, expr.buffer, expr.indices)
    if (element := _element(core, expr.buffer, expr.indices, ir.READ)) is not None:
        return plain(element)
    window, mask, depth = locate(core, expr.buffer, expr.indices)
    try:
        return plain(gather(core, window, mask, depth))
    except OutOfBounds:
        locate(core, expr.buffer, expr.indices, within_shape=True)
        raise


def store(core: "Core", buffer: ir.Buffer, indices: tuple[ir.Expr, ...], value: Any) -> None:
    if registers.holds(core, buffer):
        registers.write(core, buffer, indices, value)
        return
    if (element := _element(core, buffer, indices, ir.WRITE)) is not None:
        element[()] = typed(value, element.dtype)
        return
    window, mask, depth = locate(core, buffer, indices)
    try:
        scatter(core, window, typed(value, window.view.dtype), mask, depth)
    except OutOfBounds:
        locate(core, buffer, indices, within_shape=True)
        raise


def elements(core: "Core", region: ir.Region) -> list[tuple[ir.Expr, ...]]:
    """The indices of each of a region's elements, for an operation that a thread does on its own."""
    extents = [1] * (len(region.starts) - len(region.extents)) + [core.integer(each) for each in region.extents]
    axes = [
        [ir.Binary(start.dtype, "Add", start, ir.Const(start.dtype, step)) for step in range(extent)]
        for start, extent in zip(region.starts, extents, strict=True)
    ]
    return list(product(*axes))


def _element(core: "Core", buffer: ir.Buffer, indices: tuple[ir.Expr, ...], direction: int) -> Array | None:
    """A short cut for scalar code: the memory of one element that is on the chip, and within bounds."""
    if core.axes or core.mask is not None or buffer.layout is not None or buffer.scope == "global":
        return None
    view = core.view(buffer)
    offset = view.offset
    for index, size, stride in zip(map(core.eval, indices), view.shape, view.strides, strict=True):
        if type(index) is not int or not 0 <= index < size:
            return None
        offset += index * stride
    if offset >= view.size:
        return None
    if core.pipes.is_checked or core.recorder or core.watch:
        core.touch(Window(view, offset, (), ()), direction, by_element=True)
    return np.ndarray((), view.dtype, view.storage.data, offset * view.dtype.itemsize)


def locate(
    core: "Core", buffer: ir.Buffer, indices: tuple[ir.Expr, ...], within_shape: bool = False
) -> tuple[Window, Any, int]:
    """The elements, the mask of those that are accessed, and how many axes follow the lanes' (1 for a vector).

    `within_shape` raises for an index past its own axis. That names it as it was written, which an offset cannot.
    """
    view, mask = core.view(buffer), core.mask
    values = [core.eval(index) for index in indices]
    vectors = [dtypes.split(index.dtype)[1] > 1 for index in indices]
    if depth := int(any(vectors)):
        values = [
            v if vector else np.asarray(lanes.wide(v))[..., None] for v, vector in zip(values, vectors, strict=True)
        ]
        mask = lanes.followed_by(mask, 1)
    if buffer.scope == "global" and core.launch.dialect.guards_global:
        mask = _guard(core, view, values, mask)
    elif within_shape or buffer.scope == "local.fragment":
        _require_within_shape(view, values, mask)
    return Window.at(view, view.address(values)), mask, depth


def gather(core: "Core", window: Window, mask: Any = None, depth: int = 0, overhang: int = 0) -> Array:
    """A copy of the active lanes' elements. `overhang` allows reading past the end."""
    window, mask = _reach(core, window, mask, depth, overhang, writes=False)
    if mask is None:
        return core.read(window, by_element=True).copy(order="K")
    values = np.zeros(window.shape, window.view.dtype)
    active = np.broadcast_to(mask, window.shape)
    values[active] = core.read(window.picked(active), by_element=True)
    return values


def scatter(core: "Core", window: Window, values: Any, mask: Any = None, depth: int = 0) -> None:
    if core.put_off is not None and window.view.storage.shadow:
        core.put_off.append(Scatter(window, np.array(values), mask, depth, core.location))
        return
    window, remaining = _reach(core, window, mask, depth, 0, writes=True)
    if remaining is not mask:
        values = np.where(mask, values, window.get())
    shape = np.broadcast_shapes(window.shape, np.shape(values))
    if any(size > axis.extent for size, axis in zip(shape[: len(shape) - depth][::-1], core.axes, strict=False)):
        raise Unsupported("a thread's own value inside T.Parallel")
    if remaining is not None or shape != window.shape:
        active = np.broadcast_to(True if remaining is None else remaining, shape)
        window, values = window.picked(active), np.broadcast_to(values, shape)[active]
    for log in core.undo_logs:
        log.save(window)
    core.write(window, values, by_element=True)


def accumulate(core: "Core", window: Window, values: Any, mask: Any, combine: np.ufunc, atomic: str | None) -> None:
    """Combine every active lane's value into its element, though several lanes may share one."""
    window, _ = _reach(core, window, mask, 0, 0, writes=True)
    shape = np.broadcast_shapes(core.shape, window.shape, np.shape(values))
    values = np.broadcast_to(dtypes.widen(values), shape)
    if mask is None:
        padded = (1,) * (len(shape) - len(window.shape)) + window.shape
        shared = tuple(axis for axis, size in enumerate(padded) if size == 1)
        values = combine.reduce(values, axis=shared, keepdims=True, dtype=values.dtype).reshape(window.shape)
        offsets = window.offsets()
    else:
        active = np.broadcast_to(mask, shape)
        offsets, values = window.picked(active).offset, values[active]
    if not offsets.size:
        return
    order = np.argsort(offsets, axis=None, kind="stable")
    targets, firsts = np.unique(offsets.reshape(-1)[order], return_index=True)
    totals = combine.reduceat(values.reshape(-1)[order], firsts, dtype=values.dtype)
    window = Window.at(window.view, targets)
    if not atomic:
        totals = combine(dtypes.widen(core.read(window, by_element=True)), totals)
    core.write(window, totals, atomic, by_element=True)


def _reach(core: "Core", window: Window, mask: Any, depth: int, overhang: int, writes: bool) -> tuple[Window, Any]:
    """Check and log an access. Gives its window in each block's own memory, and the mask that must still be heeded."""
    # A block that is idle may as well read its own memory, and write back what is there. That needs no gather.
    is_by_block = mask is not None and window.view.storage.copies > 1 and mask.shape == (core.block.count, *[1] * depth)
    if is_by_block and not window.is_gathered and _stray(window, overhang) is None:
        mask = None
    if mask is not None:
        window = Window.at(window.view, np.where(mask, window.offsets(), 0))
    if (stray := _stray(window, overhang)) is not None:
        raise OutOfBounds(f"Index {window.view.index(stray)} lies outside {window.view.describe()}.")
    for log in core.undo_logs:
        log.note(window, mask, depth, writes)
    core.claim(window, mask, depth)
    return window.in_each_copy(depth), mask


def _stray(window: Window, overhang: int) -> int | None:
    """An offset that lies outside the storage."""
    if 0 in window.shape:
        return None
    low, high = window.bounds()
    return low if low < 0 else high if high >= window.view.size + overhang else None


def _outside(view: View, indices: list[Any], mask: Any) -> tuple[Any, list[int]] | None:
    """The active lanes with an index outside its axis, and the first such index."""
    outside: Any = False
    for index, size in zip(indices, view.shape, strict=True):
        low, high = lanes.bounds(index)
        if low < 0 or high >= size:
            outside = outside | (lanes.wide(index) < 0) | (lanes.wide(index) >= size)
    if outside is False or not np.any(outside := lanes.both(mask, np.asarray(outside))):
        return None
    *spread, where = np.broadcast_arrays(*map(lanes.wide, indices), outside)
    return outside, [int(index[where][0]) for index in spread]


def _guard(core: "Core", view: View, indices: list[Any], mask: Any) -> Any:
    if found := _outside(view, indices, mask):
        message = f"Index {found[1]} lies outside {view.describe()}: TileLang drops such a store, and loads 0."
        core.warn(Code.OUT_OF_BOUNDS, message)
        return lanes.both(mask, np.asarray(~found[0]))
    return mask


def _require_within_shape(view: View, indices: list[Any], mask: Any) -> None:
    if found := _outside(view, indices, mask):
        raise OutOfBounds(f"Index {found[1]} lies outside {view.describe()}.")
