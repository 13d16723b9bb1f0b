"""Variables and local arrays. Unlike memory, each holds a value of its own in every lane."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from npuq_emulator.interpreter import dtypes, ir, lanes, memory
from npuq_emulator.interpreter.faults import OutOfBounds, Unsupported
from npuq_emulator.interpreter.lanes import Affine
from npuq_emulator.interpreter.memory import Pointer

if TYPE_CHECKING:
    from npuq_emulator.interpreter.core import Core

Key = tuple[ir.Buffer, int]


def holds(core: "Core", buffer: ir.Buffer) -> bool:
    if buffer.scope == "local":
        return dtypes.split(buffer.dtype)[1] > 1 or any(axis.kind == "thread" for axis in core.axes)
    return buffer.scope == "local.var"


def holds_any(core: "Core", call: ir.Call) -> bool:
    """A tile operation on a thread's local array is that thread's own."""
    return any(isinstance(each, ir.Region) and holds(core, each.buffer) for each in call.args)


def read(core: "Core", buffer: ir.Buffer, indices: tuple[ir.Expr, ...]) -> Any:
    if isinstance(offset := _offset(core, buffer, indices), int):
        return get(core, (buffer.owner, offset))
    value = None
    for key in _each_offset(core, buffer, offset):
        value = get(core, key) if value is None else _blend(key, core.mask, get(core, key), value)
    return value


def write(core: "Core", buffer: ir.Buffer, indices: tuple[ir.Expr, ...], value: Any) -> None:
    offset = _offset(core, buffer, indices)
    for key in [(buffer.owner, offset)] if isinstance(offset, int) else _each_offset(core, buffer, offset):
        put(core, key, value)


def _each_offset(core: "Core", buffer: ir.Buffer, offsets: Any) -> Iterator[Key]:
    """Each element that some lane indexes, while only those lanes are active."""
    outer = core.mask
    try:
        for offset in np.unique(offsets).tolist():
            core.mask = lanes.both(outer, offsets == offset)
            if core.mask.any():
                yield buffer.owner, offset
    finally:
        core.mask = outer


def get(core: "Core", key: Key) -> Any:
    for log in core.undo_logs:
        log.note_register_read(core, key)
    return _held(core, key)


def put(core: "Core", key: Key, value: Any) -> None:
    if core.mask is not None:
        value = _merge(core, key, value)
    for log in core.undo_logs:
        log.note_register_write(core, key)
    core.registers[key] = value


def last_lane(value: Any, dtype: str, axis: int) -> Any:
    """What the loop on that axis leaves behind."""
    if isinstance(value, Pointer):
        return replace(value, address=last_lane(value.address, "int64", axis))
    if isinstance(value, Affine) and axis in value.terms:
        terms = dict(value.terms)
        stride, extent = terms.pop(axis)
        base = value.base + stride * (extent - 1)
        return Affine(base, terms) if terms else base
    if isinstance(value, np.ndarray) and value.ndim > axis + (dtypes.split(dtype)[1] > 1):
        last = value[-1]
        return last.item() if last.ndim == 0 and last.dtype.kind in "iub" else last
    return value


def _offset(core: "Core", buffer: ir.Buffer, indices: tuple[ir.Expr, ...]) -> Any:
    if buffer.base is not None and buffer.dtype != buffer.base.dtype:
        raise Unsupported("a view of a local array as another type")
    offset = 0
    for index, extent in zip(indices, buffer.shape, strict=True):
        value, size = core.eval(index), core.integer(extent)
        if not isinstance(value, int):
            if dtypes.split(index.dtype)[1] > 1 or any(log.on_trial for log in core.undo_logs):
                raise Unsupported("a vector of indices into a local array")
            value = np.where(True if core.mask is None else core.mask, lanes.wide(value), 0)
        for bound in lanes.bounds(value):
            if not 0 <= bound < size:
                raise OutOfBounds(f"Index {bound} lies outside `{buffer.name}`, an axis of which has size {size}.")
        offset = offset * size + value
    return offset


def _held(core: "Core", key: Key) -> Any:
    if key in core.registers:
        return core.registers[key]
    buffer = key[0]
    dtype, width = dtypes.numpy(buffer.dtype), dtypes.split(buffer.dtype)[1]
    if buffer.scope == "local.var" and width == 1:
        return dtypes.scalar(0, buffer.dtype)
    values = memory.allocate(dtype, width, core.launch.tag(buffer)).data.view(dtype)[:width]
    return values if width > 1 else values[0]


def _merge(core: "Core", key: Key, value: Any) -> Any:
    """Inactive lanes keep what they held."""
    if isinstance(value, Pointer):
        if not isinstance(old := core.registers.get(key), Pointer):
            return value
        if old.view.storage is not value.view.storage:
            raise Unsupported("a pointer into another buffer in each lane")
        return replace(value, address=np.where(core.mask, lanes.wide(value.address), lanes.wide(old.address)))
    return _blend(key, core.mask, value, _held(core, key))


def _blend(key: Key, mask: Any, chosen: Any, others: Any) -> Any:
    dtype, width = dtypes.numpy(key[0].dtype), dtypes.split(key[0].dtype)[1]
    values = (dtypes.cast(lanes.wide(each) if isinstance(each, Affine) else each, dtype) for each in (chosen, others))
    return np.where(lanes.followed_by(mask, width > 1), *values)
