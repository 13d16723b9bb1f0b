"""What SIMT threads do together: atomics, and the votes and reductions of a warp."""

from typing import Any

import numpy as np

from npuq_emulator.interpreter import access, dtypes, ir
from npuq_emulator.interpreter.core import COMBINE, Core
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.expressions import array
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.interpreter.operations import Table

OPERATIONS = Table()

WARP = 32
_KINDS = ("add", "max", "min")


@OPERATIONS.register(*(f"tl.atomic_{kind}_elem_op" for kind in _KINDS), lanewise=True, repeatable=False)
def _atomic(core: Core, call: ir.Call) -> None:
    kind, target = call.name.split("_")[1], call.args[0].args[0]
    window, mask, _ = access.locate(core, target.buffer, target.indices)
    values = dtypes.cast(array(core, call.args[1]), window.view.dtype)
    access.accumulate(core, window, values, mask, COMBINE[kind], kind)


@OPERATIONS.register(*(f"tl.atomic_{kind}_ret_elem_op" for kind in _KINDS), lanewise=True, repeatable=False)
def _atomic_with_previous(core: Core, call: ir.Call) -> Any:
    """Lanes that share an element take their turns in order."""
    kind, target = call.name.split("_")[1], call.args[0].args[0]
    window, mask, _ = access.locate(core, target.buffer, target.indices)
    values = dtypes.cast(array(core, call.args[1]), window.view.dtype)
    offsets = np.broadcast_to(window.offsets(), core.shape)
    waiting = np.array(np.broadcast_to(True if mask is None else mask, core.shape))
    previous = np.zeros(core.shape, window.view.dtype)
    while (candidates := np.flatnonzero(waiting)).size:
        turn = np.zeros(core.shape, bool)
        turn.flat[candidates[np.unique(offsets.flat[candidates], return_index=True)[1]]] = True
        previous[turn] = window.view.window(0, (window.view.size,)).get()[offsets[turn] % window.view.size]
        access.accumulate(core, window, values, turn, COMBINE[kind], kind)
        waiting &= ~turn
    return access.plain(previous)


@OPERATIONS.register(*(f"tl.tileop.atomic{kind}" for kind in _KINDS), pipe="MTE3")
def _atomic_tile(core: Core, call: ir.Call) -> None:
    source, target = call.args[:2]
    window = core.tile(target).window()
    is_tile = isinstance(source, ir.Region)
    values = core.read(core.tile(source).window()).reshape(window.shape) if is_tile else array(core, source)
    core.write(window, values, call.name.removeprefix("tl.tileop.atomic"))


def _warps(core: Core, call: ir.Call, values: Any) -> Array:
    """One row for each warp."""
    if [axis.kind for axis in core.axes] != ["thread"] or core.shape[0] % WARP:
        raise Unsupported(f"{call.name} inside T.Parallel, or in a warp that is not full")
    return np.broadcast_to(values, core.shape).reshape(-1, WARP)


@OPERATIONS.register("tl.warp_reduce_sum", "tl.warp_reduce_max", "tl.warp_reduce_min", lanewise=True, repeatable=False)
def _warp_reduce(core: Core, call: ir.Call) -> Array:
    if core.mask is not None:
        raise Unsupported(f"{call.name} in some threads only")
    values = _warps(core, call, dtypes.widen(array(core, call.args[0])))
    combine = COMBINE[call.name.rpartition("_")[2].replace("sum", "add")]
    return dtypes.cast(combine.reduce(values, -1).repeat(WARP), dtypes.numpy(call.dtype))


@OPERATIONS.register("tl.activemask", "tl.ballot", "tl.ballot_sync", lanewise=True, repeatable=False)
def _ballot(core: Core, call: ir.Call) -> Array:
    votes = np.asarray(array(core, call.args[-1])).astype(bool) if call.args else np.True_
    votes = _warps(core, call, votes if core.mask is None else votes & core.mask)
    ballots = (votes << np.arange(WARP)).sum(-1).repeat(WARP)
    if call.name == "tl.ballot_sync":
        ballots &= np.asarray(array(core, call.args[0])).astype(np.int64)
    return dtypes.cast(ballots, dtypes.numpy(call.dtype))
