"""The operations that work on each element by itself."""

import ast
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from npuq_base.findings import Code, Finding
from npuq_emulator.interpreter import dtypes
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Unsupported
from npuq_emulator.triton.ttir import Operation
from npuq_emulator.triton.values import OPERATIONS, Value, held_as, mapped, operation, unsigned

Function = Callable[..., Array]


def _on_unsigned(function: Function) -> Function:
    return lambda *operands: function(*map(unsigned, operands))


def _same(values: Array) -> Array:
    return values


def _truncated_quotient(left: Array, right: Array) -> Array:
    return np.asarray((left - np.fmod(left, right)) // right)


def _high_half(left: Array, right: Array) -> Array:
    wide = np.uint64 if left.itemsize < 8 else object
    return np.asarray(left.astype(wide) * right.astype(wide) >> 8 * left.itemsize).astype(left.dtype)


def _unless_poison(function: Function) -> Function:
    """These drop a NaN, but unwritten memory might have held any number."""

    def keep(left: Array, right: Array) -> Array:
        result = function(left, right)
        for each in (left, right):
            result = np.where(dtypes.tags(each), each, result) if has_nan(each) else result
        return result

    return keep


def has_nan(values: Array) -> bool:
    return values.dtype == dtypes.FLOAT32 and values.size > 0 and bool(np.isnan(values.max()))


def _math(names: str) -> dict[str, Function]:
    return {f"math.{name}": getattr(np, name) for name in names.split()}


FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(("arith.addf", "arith.addi"), lambda a, b: a ^ b if a.dtype == bool else a + b),
    **dict.fromkeys(("arith.subf", "arith.subi"), lambda a, b: a ^ b if a.dtype == bool else a - b),
    **dict.fromkeys(("arith.mulf", "arith.muli"), np.multiply),
    **dict.fromkeys(("arith.divf", "tt.precise_divf"), np.divide),
    **dict.fromkeys(("arith.remf", "arith.remsi"), np.fmod),
    **dict.fromkeys(("math.absf", "math.absi"), np.abs),
    **dict.fromkeys(("arith.extf", "arith.truncf", "tt.fp_to_fp", "arith.fptosi", "arith.index_cast"), _same),
    **dict.fromkeys(("arith.extsi", "arith.sitofp"), lambda a: -a.view(np.int8) if a.dtype == bool else a),
    **dict.fromkeys(("arith.extui", "arith.uitofp", "arith.index_castui"), unsigned),
    **_math("ceil cos exp exp2 floor log log2 sin sqrt tanh"),
    "arith.trunci": _same,
    "arith.fptoui": lambda a: np.where(a < 0, a.astype(np.int64), a.astype(np.uint64).view(np.int64)),
    "arith.negf": np.negative,
    "arith.divsi": _truncated_quotient,
    "arith.divui": _on_unsigned(np.floor_divide),
    "arith.remui": _on_unsigned(np.remainder),
    "arith.floordivsi": np.floor_divide,
    "arith.ceildivsi": lambda a, b: -(-a // b),
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.shrui": _on_unsigned(np.right_shift),
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxnumf": _unless_poison(np.fmax),
    "arith.minnumf": _unless_poison(np.fmin),
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.maxui": _on_unsigned(np.maximum),
    "arith.minui": _on_unsigned(np.minimum),
    "math.erf": lambda a: torch.erf(torch.from_numpy(a.copy())).numpy(),
    "math.fma": lambda a, b, c: a.astype(np.float64) * b + c,
    "math.rsqrt": lambda a: 1 / np.sqrt(a),
    "tt.mod": np.mod,
    "tt.precise_sqrt": np.sqrt,
    "tt.mulhiui": _on_unsigned(_high_half),
}
_LIBRARY: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("isinf", "isnan", "log1p", "tan", "tanh")},
    "atan": np.arctan,
    "ilogb": lambda a: np.floor(np.log2(np.abs(a))),
    "ldexp": lambda a, b: a * np.exp2(b.astype(np.float64)),
    "pow": lambda a, b: np.power(a.astype(np.float64), b),
    "recip": lambda a: 1 / a,
    "relu": lambda a: np.maximum(a, 0),
    "round": lambda a: np.trunc(a.astype(np.float64) + np.copysign(0.5, a)),
}
_DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
_ORDERS = (np.less, np.less_equal, np.greater, np.greater_equal)
_INTEGER_COMPARISONS: tuple[Function, ...] = (np.equal, np.not_equal, *_ORDERS, *map(_on_unsigned, _ORDERS))
_FLOAT_COMPARISONS: tuple[Function, ...] = (
    lambda a, b: (a < b) & False,
    *(np.equal, np.greater, np.greater_equal, np.less, np.less_equal),
    lambda a, b: (a < b) | (a > b),
    lambda a, b: ~(np.isnan(a) | np.isnan(b)),
)
_OPPOSITES = (6, 5, 4, 3, 2, 1, 7, 0)
"""Each of MLIR's other eight comparisons holds where one of those does not."""


def _elementwise(group: Any, op: Operation, *operands: Array) -> Array:
    result = FUNCTIONS[op.name](*operands)
    if op.name in _DIVISIONS and not operands[1].all():  # That is harmless in elements that a mask leaves out.
        message = "An integer is divided by zero here. The emulator gives 0, and a card may give anything."
        group.launch.suspicions.setdefault(op, Finding(Code.DIVISION_BY_ZERO, message, "note", op.location))
    if op.types[0].element == "bool" and result.dtype != bool:
        result = result.astype(np.int64) & 1
    return held_as(result, op.types[0])


OPERATIONS.update(dict.fromkeys(FUNCTIONS, _elementwise))


@operation("tt.extern_elementwise")
def _library(group: Any, op: Operation, *operands: Array) -> Array:
    symbol = op.text("symbol")
    stem = symbol.removeprefix("__hmf_")
    if not (function := _LIBRARY.get(stem) or _LIBRARY.get(re.sub("(f|i|Dh|Db)$", "", stem))):
        raise Unsupported(symbol)
    return held_as(function(*operands), op.types[0])


@operation("arith.cmpi")
def _compare_integers(group: Any, op: Operation, left: Array, right: Array) -> Array:
    return np.asarray(_INTEGER_COMPARISONS[op.integers("predicate")[0]](left, right))


@operation("arith.cmpf")
def _compare_floats(group: Any, op: Operation, left: Array, right: Array) -> Array:
    (index,) = op.integers("predicate")
    if index < len(_FLOAT_COMPARISONS):
        return _FLOAT_COMPARISONS[index](left, right)
    return ~_FLOAT_COMPARISONS[_OPPOSITES[index - len(_FLOAT_COMPARISONS)]](left, right)


@operation("tt.clampf")
def _clamp(group: Any, op: Operation, values: Array, low: Array, high: Array) -> Array:
    kind = "imumf" if op.integers("propagateNan") != [0] else "numf"
    return FUNCTIONS[f"arith.min{kind}"](FUNCTIONS[f"arith.max{kind}"](values, low), high)


@operation("arith.select")
def _select(group: Any, op: Operation, condition: Array, chosen: Value, other: Value) -> Value:
    def choose(one: Array, another: Array) -> Array:
        return np.where(condition.reshape(condition.shape + (1,) * (one.ndim - condition.ndim)), one, another)

    return mapped(choose, chosen, other)


def reinterpreted(op: Operation, values: Array) -> Array:
    source, target = (dtypes.numpy(each.element) for each in (op.operand_types[0], op.types[0]))
    return np.asarray(dtypes.widen(dtypes.cast(values, source).view(target)))


@operation("arith.constant")
def _constant(group: Any, op: Operation) -> Array:
    return _value_of(op)


@lru_cache(maxsize=4096)
def _value_of(op: Operation) -> Array:
    (type_,), text = op.types, op.attribute("value").removeprefix("dense<").removesuffix(">")
    dtype = dtypes.numpy(type_.element)
    if text.startswith('"'):
        values = np.frombuffer(bytes.fromhex(text[3:-1]), dtype)
    elif text.startswith("0x"):
        values = np.array(int(text, 16), f"u{dtype.itemsize}").view(dtype)
    else:
        values = np.array(ast.literal_eval(text.title() if dtype.kind == "b" else text))
    return held_as(values.reshape(1, *(type_.shape if values.size > 1 else [1] * len(type_.shape))), type_)
