"""Fills, reductions and reducers."""

from typing import Any

import numpy as np

from npuq_emulator.interpreter import access, dtypes, ir, lanes, loops, registers
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.expressions import array, convert
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.interpreter.memory import Window
from npuq_emulator.interpreter.operations import Table

OPERATIONS = Table()

COMBINE: dict[str, np.ufunc] = {
    "sum": np.add,
    "abssum": np.add,
    "max": np.maximum,
    "absmax": np.maximum,
    "min": np.minimum,
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
}


def _window(core: Core, region: ir.Region) -> Window:
    if registers.holds(core, region.buffer):
        raise Unsupported("a reduction of a thread's local array")
    return core.tile(region).window()


def identity(kind: str | None, dtype: dtypes.DType) -> Any:
    low, high = (-np.inf, np.inf) if dtypes.is_float(dtype) else dtypes.limits(dtype)
    return {"max": low, "min": high, "bitand": -1}.get(kind or "", 0)


@OPERATIONS.register("tl.tileop.fill", blockwise=True)
def _fill(core: Core, call: ir.Call) -> None:
    region, value = call.args[0], array(core, call.args[1])
    if registers.holds(core, region.buffer):
        for indices in access.elements(core, region):
            registers.write(core, region.buffer, indices, convert(value, region.buffer.dtype))
    else:
        core.pipes.issue("MTE2" if region.buffer.scope.startswith("shared.l1") else "S")
        core.write(window := _window(core, region), lanes.followed_by(value, len(window.shape)))


@OPERATIONS.register("tl.tileop.reduce", blockwise=True, pipe="V")
def _reduce(core: Core, call: ir.Call) -> None:
    source, target = _window(core, call.args[0]), _window(core, call.args[1])
    kind, axis, clear = map(core.eval, call.args[2:5])
    values = dtypes.widen(dtypes.cast(core.read(source), target.view.dtype))
    values = np.abs(values) if kind.startswith("abs") else values
    blocks = values.shape[: values.ndim - len(source.shape)]
    result = COMBINE[kind].reduce(values, axis + len(blocks), dtype=values.dtype).reshape(blocks + target.shape)
    core.write(target, result if clear else COMBINE[kind](dtypes.widen(core.read(target)), result))


@OPERATIONS.register("tl.tileop.reducer_init", blockwise=True, pipe="V")
def _reducer_init(core: Core, call: ir.Call) -> None:
    window = _window(core, call.args[0])
    start = array(core, call.args[1]) if call.args[1:] else identity(window.view.buffer.reducer, window.view.dtype)
    core.write(window, lanes.followed_by(start, len(window.shape)))


@OPERATIONS.register("tl.reducer_update", lanewise=True, repeatable=False, blockwise=True)
def _reducer_update(core: Core, call: ir.Call) -> None:
    target: ir.Load = call.args[0]
    window, mask, _ = access.locate(core, target.buffer, target.indices)
    # Outside T.Parallel every thread comes here, but the update counts once.
    axes = core.axes
    core.axes = loops.as_one_thread(axes)
    access.accumulate(core, window, array(core, call.args[1]), mask, COMBINE[str(target.buffer.reducer)], None)
    core.axes = axes


@OPERATIONS.register("tl.tileop.finalize_reducer_v2", blockwise=True, pipe="V")
def _finalize_reducer(core: Core, call: ir.Call) -> None:
    core.write(_window(core, call.args[1]), core.read(_window(core, call.args[0])))


@OPERATIONS.register("npuq.next_version")
def _next_version(core: Core, call: ir.Call) -> None:
    storage = core.view(call.args[0].buffer).storage
    storage.other_versions.append(storage.data.copy())
    if len(storage.other_versions) == core.integer(call.args[1]):
        storage.data[:] = storage.other_versions.pop(0)
