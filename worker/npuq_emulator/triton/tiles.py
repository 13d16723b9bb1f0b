"""The operations that work on a tile as a whole: its shape, its slices, reductions, scans and products."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from npuq_base.findings import Code
from npuq_emulator.interpreter import dtypes
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.triton.arithmetic import has_nan
from npuq_emulator.triton.ttir import Operation
from npuq_emulator.triton.values import Value, held_as, mapped, operation, whole, whole_operands

if TYPE_CHECKING:
    from npuq_emulator.triton.group import Group

_DYNAMIC = -(2**63)
_UFUNCS: dict[str, np.ufunc] = {
    **dict.fromkeys(("arith.addf", "arith.addi"), np.add),
    **dict.fromkeys(("arith.mulf", "arith.muli"), np.multiply),
    **dict.fromkeys(("arith.maximumf", "arith.maxnumf", "arith.maxsi"), np.maximum),
    **dict.fromkeys(("arith.minimumf", "arith.minnumf", "arith.minsi"), np.minimum),
}


@operation("tt.make_range")
def _range(group: Any, op: Operation) -> Array:
    return np.arange(*op.integers("start"), *op.integers("end"), dtype=np.int32)[None]


@operation("tt.splat")
def _splat(group: Any, op: Operation, value: Value) -> Value:
    return mapped(lambda each: each.reshape(-1, *[1] * len(op.types[0].shape)), value)


@operation("tt.broadcast")
def _broadcast(group: Any, op: Operation, value: Value) -> Value:
    return value


@operation("tt.expand_dims")
def _expand(group: Any, op: Operation, value: Value) -> Value:
    return mapped(lambda each: np.expand_dims(each, 1 + op.integers("axis")[0]), value)


@operation("tt.reshape")
def _reshape(group: Any, op: Operation, value: Value) -> Value:
    return mapped(lambda each: whole(each, op.operand_types[0].shape).reshape(-1, *op.types[0].shape), value)


@operation("tt.trans")
def _permute(group: Any, op: Operation, value: Value) -> Value:
    return mapped(lambda each: each.transpose(0, *(1 + axis for axis in op.integers("order"))), value)


@operation("tt.cat")
def _concatenate(group: Any, op: Operation, *values: Value) -> Value:
    return mapped(lambda *arrays: np.concatenate(whole_operands(op, *arrays), 1), *values)


@operation("tt.join")
def _join(group: Any, op: Operation, *values: Value) -> Value:
    return mapped(lambda *arrays: np.stack(whole_operands(op, *arrays), -1), *values)


@operation("tt.split")
def _split(group: Any, op: Operation, value: Value) -> list[Value]:
    return [mapped(lambda each: each[..., 0], value), mapped(lambda each: each[..., -1], value)]


@operation("tt.flip")
def _flip(group: Any, op: Operation, values: Array) -> Array:
    return np.flip(values, _axis(op, "dim"))


@operation("tt.sort")
def _sort(group: Any, op: Operation, values: Array) -> Array:
    ascending = np.sort(whole_operands(op, values)[0], _axis(op, "dim"))
    return np.flip(ascending, _axis(op, "dim")) if op.attribute("descending") == "true" else ascending


@operation("tt.gather")
def _gather(group: Any, op: Operation, source: Array, indices: Array) -> Array:
    source, indices = whole_operands(op, source, indices)
    _require_inside(indices, 1, source.shape[_axis(op)])
    return np.take_along_axis(source, indices, _axis(op))


@operation("tt.histogram")
def _histogram(group: Any, op: Operation, values: Array) -> Array:
    (values,), (bins,) = whole_operands(op, values), op.types[0].shape
    counts = [np.bincount(each[(each >= 0) & (each < bins)], minlength=bins) for each in values]
    return held_as(np.stack(counts), op.types[0])


def _axis(op: Operation, name: str = "axis") -> int:
    return 1 + op.integers(name)[0] % len(op.operand_types[0].shape)


def _require_inside(starts: Array, span: int, length: int) -> None:
    if (outside := (starts < 0) | (starts + span > length)).any():
        message = f"From index {starts[outside][0]}, {span:,} elements run outside a tile's axis of {length:,}."
        raise Fault(Code.OUT_OF_BOUNDS, message)


def _slice(op: Operation, shape: tuple[int, ...], programs: int, dynamic: Iterator[Array]) -> tuple[Array, ...]:
    offsets = [next(dynamic) if each == _DYNAMIC else np.array([each]) for each in op.integers("static_offsets")]
    index = [np.arange(programs).reshape(-1, *[1] * len(shape))]
    steps = zip(offsets, op.integers("static_sizes"), op.integers("static_strides"), shape, strict=True)
    for axis, (offset, size, stride, length) in enumerate(steps):
        _require_inside(offset, (size - 1) * stride + 1, length)
        along = offset[:, None] + np.arange(size) * stride
        index.append(along.reshape(-1, *(size if each == axis else 1 for each in range(len(shape)))))
    return tuple(index)


@operation("tensor.extract_slice")
def _extract_slice(group: Any, op: Operation, value: Value, *offsets: Array) -> Value:
    def extract(array: Array) -> Array:
        shape = op.operand_types[0].shape
        part = whole(array, shape)[_slice(op, shape, len(array), iter(offsets))]
        return np.asarray(part.reshape(-1, *op.types[0].shape))

    return mapped(extract, value)


@operation("tensor.insert_slice")
def _insert_slice(group: Any, op: Operation, part: Array, target: Array, *offsets: Array) -> Array:
    shape, programs = op.types[0].shape, max(map(len, (part, target, *offsets)))
    result = whole(target, shape, programs).copy()
    result[_slice(op, shape, programs, iter(offsets))] = part
    return result


@operation("tensor.extract")
def _element(group: Any, op: Operation, value: Value, *indices: Array) -> Value:
    shape = op.operand_types[0].shape
    for index, length in zip(indices, shape, strict=True):
        _require_inside(index, 1, length)
    return mapped(lambda each: whole(each, shape)[(np.arange(len(each)), *indices)], value)


@operation("tt.dot")
def _product(group: "Group", op: Operation, left: Array, right: Array, total: Array) -> Array:
    first, second, result = op.operand_types
    launch, (left, right) = group.launch, whole_operands(op, left, right)
    launch.flops += 2 * len(group.programs) * math.prod(result.shape) * first.shape[-1]
    launch.operand_bits.add(8 * dtypes.numpy(second.element).itemsize)
    is_float = left.dtype.kind == "f"
    factors = (torch.from_numpy(np.require(each, None if is_float else np.float64, "W")) for each in (left, right))
    product = torch.matmul(*factors).numpy()
    return held_as(total + (product if is_float else product.astype(np.int64)), result)


def _ufunc(op: Operation, values: list[Array]) -> np.ufunc | None:
    """The one that does what the operation's region does, if there is one."""
    first, *others = op.body.operations
    is_plain = len(values) == len(others) == 1 and set(first.operands) == set(op.body.arguments)
    drops_nan = first.name.endswith("numf") and has_nan(values[0])
    return _UFUNCS.get(first.name) if is_plain and values[0].dtype != bool and not drops_nan else None


def _combined(group: "Group", op: Operation, earlier: list[Array], later: list[Array]) -> list[Array]:
    """Runs the region on every pair, as if each were a program."""
    shape = earlier[0].shape
    lanes = group.of(np.repeat(np.arange(shape[0]), math.prod(shape[1:])))
    results = lanes.run(op.regions[0], [each.reshape(-1) for each in (*earlier, *later)])
    return [np.broadcast_to(each, math.prod(shape)).reshape(shape) for each in results]


def _along_the_last_axis(group: "Group", op: Operation, operands: tuple[Array, ...]) -> list[Array]:
    return [
        np.moveaxis(whole(each, op.operand_types[0].shape, len(group.programs)), _axis(op), -1) for each in operands
    ]


@operation("tt.reduce")
def _reduce(group: "Group", op: Operation, *operands: Array) -> list[Array]:
    values = _along_the_last_axis(group, op, operands)
    if ufunc := _ufunc(op, values):
        return [held_as(ufunc.reduce(values[0], -1), op.types[0])]
    while (length := values[0].shape[-1]) > 1:
        pairs = _combined(group, op, [each[..., :-1:2] for each in values], [each[..., 1::2] for each in values])
        values = [
            np.concatenate([new, old[..., length // 2 * 2 :]], -1) for new, old in zip(pairs, values, strict=True)
        ]
    return [each[..., 0] for each in values]


@operation("tt.scan")
def _scan(group: "Group", op: Operation, *operands: Array) -> list[Array]:
    step = -1 if op.attribute("reverse") == "true" else 1
    values = [each[..., ::step] for each in _along_the_last_axis(group, op, operands)]
    if ufunc := _ufunc(op, values):
        values = [held_as(ufunc.accumulate(values[0], -1), op.types[0])]
    for reach in (2**power for power in range(0 if ufunc else (values[0].shape[-1] - 1).bit_length())):
        pairs = _combined(group, op, [each[..., :-reach] for each in values], [each[..., reach:] for each in values])
        values = [np.concatenate([old[..., :reach], new], -1) for old, new in zip(values, pairs, strict=True)]
    return [np.moveaxis(each[..., ::step], -1, _axis(op)) for each in values]
