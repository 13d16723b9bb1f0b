"""The value of an expression, in every lane at once."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from npuq_base.findings import Code
from npuq_emulator.interpreter import access, dtypes, ir, lanes
from npuq_emulator.interpreter.faults import Fault, Unsupported
from npuq_emulator.interpreter.lanes import Affine

if TYPE_CHECKING:
    from npuq_emulator.interpreter.core import Core


def _truncated_remainder(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        return abs(left) % abs(right) * (-1 if left < 0 else 1)
    return np.fmod(left, right)


def _divide(left: Any, right: Any) -> Any:
    if isinstance(left, int) or left.dtype.kind in "iu":
        return (left - _truncated_remainder(left, right)) // right
    return left / right


def _extreme(of_ints: Callable[[int, int], int], of_arrays: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda left, right: (of_ints if type(left) is type(right) is int else of_arrays)(left, right)


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Mod": _truncated_remainder,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Min": _extreme(min, np.minimum),
    "Max": _extreme(max, np.maximum),
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
}
_DIVISIONS = ("Div", "Mod", "FloorDiv", "FloorMod")


def evaluate(core: "Core", expr: Any) -> Any:
    kind = type(expr)
    if kind is ir.Const:
        return expr.value
    if kind is ir.Var:
        try:
            return core.env[expr]
        except KeyError:
            raise Unsupported(f"{expr.name}, a variable with no value on this core") from None
    if kind is ir.Binary:
        return _binary(core, expr)
    if kind is ir.Call:
        return core.operations[expr.name].run(core, expr)
    if kind is ir.Load:
        return access.load(core, expr)
    if kind is ir.Cast:
        return convert(evaluate(core, expr.value), expr.dtype)
    raise Unsupported("a region used as a value")


def array(core: "Core", expr: ir.Expr) -> Any:
    """The value as a numpy array or scalar of the expression's own type."""
    return access.typed(evaluate(core, expr), dtypes.numpy(expr.dtype))


def convert(value: Any, name: str) -> Any:
    dtype = dtypes.numpy(name)
    if isinstance(value, Affine):
        low, high = lanes.bounds(value)
        if dtype.kind in "iu" and dtypes.limits(dtype)[0] <= low and high <= dtypes.limits(dtype)[1]:
            return value
        value = value.array()
    return access.plain(dtypes.cast(value, dtype))


def under(core: "Core", condition: Any, expr: ir.Expr) -> Any:
    """Evaluate in the lanes where the condition holds, so that the others access no memory."""
    outer = core.mask
    core.mask = lanes.both(outer, condition)
    try:
        if not core.mask.any():
            width = dtypes.split(expr.dtype)[1]
            return np.zeros(width if width > 1 else (), dtypes.numpy(expr.dtype))
        return array(core, expr)
    finally:
        core.mask = outer


def _binary(core: "Core", expr: ir.Binary) -> Any:
    name, left = expr.operator, evaluate(core, expr.left)
    if name in ("And", "Or") and expr.dtype == "bool":
        return _logical(core, expr, left)
    right = evaluate(core, expr.right)
    if type(left) is type(right) is int:
        try:
            result = OPERATORS[name](left, right)
        except ZeroDivisionError:
            raise _division_by_zero() from None
        return result if type(result) is bool else dtypes.wrap(result, dtypes.numpy(expr.dtype))
    if isinstance(left, int | Affine) and isinstance(right, int | Affine) and expr.left.dtype in ("int32", "int64"):
        result = _affine(name, left, right)
        if result is not None:
            return result
    dtype = dtypes.numpy(expr.left.dtype)
    left, right = dtypes.widen(access.typed(left, dtype)), dtypes.widen(access.typed(right, dtype))
    is_scalar_division = name in _DIVISIONS and dtype.kind in "iu" and not core.inner_axes
    if is_scalar_division and np.any(lanes.both(core.mask, right == 0)):
        raise _division_by_zero()
    return access.plain(dtypes.cast(OPERATORS[name](left, right), dtypes.numpy(expr.dtype)))


def _division_by_zero() -> Fault:
    return Fault(Code.DIVISION_BY_ZERO, "An integer is divided by zero.", "runtime_error")


def _logical(core: "Core", expr: ir.Binary, left: Any) -> Any:
    """As in C, the right side counts only where the left leaves the answer open."""
    settles = expr.operator == "Or"
    if not isinstance(left, np.ndarray):
        return settles if bool(left) == settles else evaluate(core, expr.right)
    return OPERATORS[expr.operator](left, under(core, left != settles, expr.right))


def _affine(name: str, left: Any, right: Any) -> Any:
    """The result, if it can be had without an array."""
    if name == "Add":
        return lanes.add(left, right)
    if name == "Mul":
        return lanes.multiply(left, right) if isinstance(left, int) or isinstance(right, int) else None
    if name in ("FloorDiv", "FloorMod"):
        parts = left.divided(right) if isinstance(right, int) and right > 0 else None
        return parts and parts[name == "FloorMod"]
    if name not in ("Sub", "LT", "LE", "GT", "GE"):
        return None
    difference = lanes.add(left, lanes.multiply(right, -1))
    if name == "Sub":
        return difference
    at_least, at_most = (OPERATORS[name](bound, 0) for bound in lanes.bounds(difference))
    return at_least if at_least == at_most else None
