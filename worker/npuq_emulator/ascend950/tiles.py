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
_REDUCERS = ("sum", "max", "min", "bitand", "bitor", "bitxor")
"""By TileLang's numbers."""


def _window(core: Core, region: ir.Region) -> Window:
    if registers.holds(core, region.buffer):
        raise Unsupported("a reduction of a thread's local array")
    return core.tile(region).window()


def identity(kind: str, dtype: dtypes.DType) -> Any:
    low, high = (-np.inf, np.inf) if dtypes.is_float(dtype) else dtypes.limits(dtype)
    return {"max": low, "min": high}.get(kind, 0)


@OPERATIONS.register("npuq.pad", blockwise=True)
def _pad(core: Core, call: ir.Call) -> None:
    """A part of the load before it."""
    core.write(_window(core, call.args[0]), array(core, call.args[1]))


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


@OPERATIONS.register("npuq.reducer_update", lanewise=True, repeatable=False, blockwise=True)
def _reducer_update(core: Core, call: ir.Call) -> None:
    target, value, kind = call.args
    window, mask, _ = access.locate(core, target.buffer, target.indices)
    # Outside T.Parallel every thread comes here, but the update counts once.
    axes = core.axes
    core.axes = loops.as_one_thread(axes)
    access.accumulate(core, window, array(core, value), mask, COMBINE[kind.value], None)
    core.axes = axes


@OPERATIONS.register("tl.tileop.finalize_reducer", blockwise=True, pipe="V")
def _finalize_reducer(core: Core, call: ir.Call) -> None:
    """Its threads' parts are one already, so only the starting value is left to add."""
    if seed := call.annotations.get("seed"):
        window, combine = _window(core, call.args[0]), COMBINE[_REDUCERS[core.integer(call.args[1])]]
        values = np.broadcast_to(dtypes.widen(array(core, seed)), core.shape)[(0,) * len(core.inner_axes)]
        core.write(window, combine(dtypes.widen(core.read(window)), lanes.followed_by(values, len(window.shape))))
