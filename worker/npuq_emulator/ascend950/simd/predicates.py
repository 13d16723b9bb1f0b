"""Instructions that make predicates."""

import re
from functools import cache
from typing import Any

import numpy as np

from npuq_emulator.ascend950.simd.operands import (
    REGISTER,
    active,
    as_predicate,
    instruction,
    mnemonic,
    operand,
    placed,
    spread,
)
from npuq_emulator.interpreter import dtypes, ir
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.expressions import OPERATORS
from npuq_emulator.interpreter.faults import Unsupported

_LOGIC: dict[str, np.ufunc] = {"pand": np.logical_and, "por": np.logical_or, "pxor": np.logical_xor, "pnot": np.invert}
_HALF = REGISTER // 2


@cache
def _pattern(bits: int, name: str) -> Array:
    count = REGISTER * 8 // bits
    index = np.arange(count)
    if match := re.fullmatch(r"PAT_VL(\d+)", name):
        return as_predicate(index < int(match[1]))
    if name in ("PAT_M3", "PAT_M4"):
        return as_predicate(index % int(name[-1]) == 0)
    lengths = {"PAT_ALL": count, "PAT_ALLF": 0, "PAT_H": count // 2, "PAT_Q": count // 4}
    if name not in lengths:
        raise Unsupported(f"the predicate pattern {name}")
    return as_predicate(index < lengths[name])


@instruction("pset", "pge")
def _set(core: Core, call: ir.Call) -> Array:
    return _pattern(core.integer(call.args[0]), core.eval(call.args[1]))


@instruction("update_mask")
def _first(core: Core, call: ir.Call) -> Array:
    count = operand(core, call.args[0], np.dtype("uint32"))
    return as_predicate(np.arange(REGISTER * 8 // core.integer(call.args[1])) < count)


@instruction("vcmp", "vcmps")
def _compare(core: Core, call: ir.Call) -> Array:
    left = core.eval(call.args[0])
    right = operand(core, call.args[1], left.dtype)
    holds = OPERATORS[core.eval(call.args[3]).upper()](dtypes.widen(left), dtypes.widen(right))
    return as_predicate(holds & active(core, call.args[2], left.itemsize))


@instruction(*_LOGIC)
def _logic(core: Core, call: ir.Call) -> Any:
    *sources, written = map(core.eval, call.args)
    return _LOGIC[mnemonic(call)](*sources) & written


@instruction("ppack", "punpack")
def _repack(core: Core, call: ir.Call) -> Array:
    flags, first = core.eval(call.args[0]), _HALF * (core.eval(call.args[1]) == "HIGHER")
    return placed(flags[..., ::2], first) if mnemonic(call) == "ppack" else spread(flags[..., first : first + _HALF], 2)
