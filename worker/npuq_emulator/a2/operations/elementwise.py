"""Vector arithmetic. An operand is a start and a count: a slice's rows are taken as if they followed each other."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from npuq_emulator.a2.numerics import assign, convert, scalar
from npuq_emulator.a2.operations import table
from npuq_emulator.a2.operations.table import Scalar, operation
from npuq_emulator.a2.tiles import Tile
from npuq_emulator.interpreter import dtypes
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.dtypes import FLOAT16, Array, widen
from npuq_emulator.interpreter.elementary import FUNCTIONS, exp, log
from npuq_emulator.interpreter.faults import Unsupported

tile = partial(table.tile, blockwise=True)

_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "pow": np.power,
}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "exp": exp,
    "ln": log,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: np.maximum(x, 0),
    "bitwise_not": np.invert,
}
_LIBRARY_UNARY: dict[str, Callable[[Any], Any]] = {
    **{name: FUNCTIONS[name] for name in ("sin", "cos", "sigmoid")},
    "silu": lambda x: x / (1 + exp(-x)),
}


def operand(value: Tile | Scalar, like: Tile, count: int) -> Any:
    """`count` elements of a tile, or a scalar rounded to the type of `like`; either way ready for arithmetic."""
    return widen(value.vector(count)) if isinstance(value, Tile) else scalar(value, like.dtype)


def _map(function: Callable[..., Array], dst: Tile, *sources: Tile | Scalar, count: int | None = None) -> None:
    count = dst.size if count is None else count
    assign(dst.vector(count), function(*(operand(source, dst, count) for source in sources)))


def _define_binary(name: str, function: Callable[[Any, Any], Any]) -> None:
    @tile(name)
    def run(dst: Tile, src0: Tile, src1: Tile | Scalar) -> None:
        _map(function, dst, src0, src1)


def _define_unary(name: str, function: Callable[[Any], Any]) -> None:
    @tile(name)
    def run(dst: Tile, src0: Tile) -> None:
        _map(function, dst, src0)


def _define_library_unary(name: str, function: Callable[[Any], Any]) -> None:
    @tile(name)
    def run(dst: Tile, src: Tile) -> None:
        _map(function, dst, src)


for _name, _binary in _BINARY.items():
    _define_binary(_name, _binary)
for _name, _unary in _UNARY.items():
    _define_unary(_name, _unary)
for _name, _unary in _LIBRARY_UNARY.items():
    _define_library_unary(_name, _unary)


@tile("div")
def _div(dst: Tile, src0: Tile, src1: Tile | Scalar) -> None:
    if isinstance(src1, Tile):
        _map(np.divide, dst, src0, src1)
    else:
        # The chip cannot divide by a scalar, so the adapter multiplies by its rounded reciprocal.
        _map(np.multiply, dst, src0, 1 / scalar(src1, dtypes.FLOAT32))


@tile("fill")
def _fill(buffer: Tile, value: Scalar) -> None:
    buffer.vector(buffer.size)[...] = scalar(value, buffer.dtype)


@tile("clear")
def _clear(buffer: Tile) -> None:
    _fill(buffer, 0)


@tile("axpy")
def _axpy(dst: Tile, src0: Tile, scalar_value: Scalar) -> None:
    _map(lambda total, x, factor: total + x * factor, dst, dst, src0, scalar_value)


@tile("mul_add_dst")
def _mul_add_dst(dst: Tile, src0: Tile, src1: Tile) -> None:
    _map(lambda total, x, y: total + x * y, dst, dst, src0, src1)


@tile("leaky_relu")
def _leaky_relu(dst: Tile, src0: Tile, scalar_value: Scalar) -> None:
    _map(lambda x, slope: np.where(x < 0, x * slope, x), dst, src0, scalar_value)


@tile("bitwise_lshift")
def _bitwise_lshift(dst: Tile, src0: Tile, scalarValue: Scalar) -> None:
    _map(np.left_shift, dst, src0, scalarValue)


@tile("bitwise_rshift")
def _bitwise_rshift(dst: Tile, src0: Tile, scalarValue: Scalar) -> None:
    _map(np.right_shift, dst, src0, scalarValue)


@tile("clamp")
def _clamp(out: Tile, buffer: Tile, min_scalar: Scalar, max_scalar: Scalar, count: int) -> None:
    _map(np.clip, out, buffer, min_scalar, max_scalar, count=count)


@tile("clamp_max")
def _clamp_max(out: Tile, buffer: Tile, scalar_value: Scalar, count: int) -> None:
    _map(np.minimum, out, buffer, scalar_value, count=count)


@tile("clamp_min")
def _clamp_min(out: Tile, buffer: Tile, scalar_value: Scalar, count: int) -> None:
    _map(np.maximum, out, buffer, scalar_value, count=count)


@tile("round")
def _round(out: Tile, buffer: Tile, count: int) -> None:
    _map(np.rint, out, buffer, count=count)


@tile("sub_experiment")
def _sub_counted(dst: Tile, src0: Tile, src1: Tile, count: int) -> None:
    _map(np.subtract, dst, src0, src1, count=count)


@tile("abs_experiment")
def _abs_counted(dst: Tile, src: Tile, count: int) -> None:
    _map(np.abs, dst, src, count=count)


@tile("mins_experiment")
def _min_counted(dst: Tile, src: Tile, scalarValue: Scalar, count: int) -> None:
    _map(np.minimum, dst, src, scalarValue, count=count)


@tile("arith_progression")
def _arith_progression(buffer: Tile, first_value: Scalar, diff_value: Scalar, count: int) -> None:
    assign(buffer.vector(count), first_value + diff_value * np.arange(count))


@tile("createvecindex")
def _createvecindex(dst: Tile, firstValue: Scalar) -> None:
    _arith_progression(dst, firstValue, 1, dst.size)


@tile("cast")
def _cast(dst: Tile, src: Tile, mode: str, count: int) -> None:
    cast(dst.core, dst.vector(count), src.vector(count), mode.removeprefix("CAST_"))


@operation("set_deq_scale", takes_core=True)
def _set_scale(core: Core, value: Scalar) -> None:
    core.modes.scale = scalar(value, FLOAT16)


def cast(core: Core, target: Array, values: Array, rounding: str) -> None:
    if values.dtype == np.int32 and target.dtype == np.float16:
        # This one conversion goes through the core's scale register.
        if core.modes.scale is None:
            raise Unsupported("a cast from int32 to float16 before any T.set_deq_scale")
        values = values.astype(np.float32) * core.modes.scale
    assign(target, convert(values, target.dtype, rounding))
