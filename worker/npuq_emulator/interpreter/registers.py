"""Variables and local arrays. Unlike memory, each holds a value of its own in every lane."""

from dataclasses import replace
from itertools import product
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


def read(core: "Core", buffer: ir.Buffer, indices: tuple[ir.Expr, ...]) -> Any:
    return get(core, _key(core, buffer, indices))


def write(core: "Core", buffer: ir.Buffer, indices: tuple[ir.Expr, ...], value: Any) -> None:
    put(core, _key(core, buffer, indices), value)


def keys(core: "Core", region: ir.Region) -> list[Key]:
    axes = zip(map(core.integer, region.starts), map(core.integer, region.extents), strict=True)
    elements = product(*([ir.Const("int32", i) for i in range(start, start + extent)] for start, extent in axes))
    return [_key(core, region.buffer, indices) for indices in elements]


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


def _key(core: "Core", buffer: ir.Buffer, indices: tuple[ir.Expr, ...]) -> Key:
    if buffer.base is not None and buffer.dtype != buffer.base.dtype:
        raise Unsupported("a view of a local array as another type")
    offset = 0
    for index, extent in zip(indices, buffer.shape, strict=True):
        value, size = core.integer(index), core.integer(extent)
        if not 0 <= value < size:
            raise OutOfBounds(f"Index {value} lies outside `{buffer.name}`, an axis of which has size {size}.")
        offset = offset * size + value
    return buffer.owner, offset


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
    dtype, width, old = dtypes.numpy(key[0].dtype), dtypes.split(key[0].dtype)[1], _held(core, key)
    new, old = (dtypes.cast(lanes.wide(each) if isinstance(each, Affine) else each, dtype) for each in (value, old))
    return np.where(core.mask[..., None] if width > 1 else core.mask, new, old)
