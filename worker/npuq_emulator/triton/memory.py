"""Global memory: pointers, loads, stores and atomics, each held to its tensor and to the other programs' accesses."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from npuq_base import poison
from npuq_base.findings import Code, Finding
from npuq_emulator.device import tensor
from npuq_emulator.interpreter import dtypes
from npuq_emulator.interpreter.dtypes import Array, DType
from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.triton.arithmetic import has_nan, reinterpreted
from npuq_emulator.triton.group import Group
from npuq_emulator.triton.ttir import Operation, Type
from npuq_emulator.triton.values import Pointer, Value, as_numbers, mapped, operation, unsigned

_SEVERAL = -1
"""In the place of a program's number. Those count from 1 here, so that fresh pages of zeros mean none."""
_ATOMIC_FUNCTIONS = [np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.add, np.add, *[np.maximum, np.minimum] * 2]
"""By Triton's number, from 1. The last two are on unsigned integers, and after them comes an exchange."""
_PADDINGS = {1: 0.0, 2: math.nan}


class Allocation:
    """A tensor's storage, for one launch."""

    def __init__(self, name: str, data: Array, is_written: bool) -> None:
        self.name, self.data, self.is_written = name, data, is_written
        self.address: int = data.ctypes.data
        self.read_bytes = self.written_bytes = 0
        self.writers: dict[int, Array] = {}
        """By the size of an element: which program wrote each."""
        self.readers: dict[int, Array] = {}

    def view(self, dtype: DType) -> Array:
        return self.data[: len(self.data) // dtype.itemsize * dtype.itemsize].view(dtype)

    def shadow(self, shadows: dict[int, Array], dtype: DType) -> Array:
        if dtype.itemsize not in shadows:
            shadows[dtype.itemsize] = np.zeros(len(self.data) // dtype.itemsize, np.int32)
        return shadows[dtype.itemsize]


class _Access(NamedTuple):
    """The elements of an operation that lie in one allocation, one after another."""

    allocation: Allocation
    offsets: Array
    mask: Array | None
    shape: tuple[int, ...]

    def of(self, values: Array) -> Array:
        values = np.broadcast_to(values, self.shape)
        return values.reshape(-1) if self.mask is None else values[self.mask]

    def programs(self, group: Group) -> Array:
        return self.of((group.programs + 1).astype(np.int32).reshape(-1, *[1] * (len(self.shape) - 1)))


def _size(type_: Type) -> int:
    return dtypes.numpy(type_.element).itemsize


@operation("tt.addptr")
def _add(group: Any, op: Operation, pointer: Pointer, elements: Array) -> Pointer:
    return pointer + elements


@operation("tt.ptr_to_int")
def _address(group: Any, op: Operation, pointer: Pointer) -> Array:
    return pointer.addresses


@operation("tt.int_to_ptr")
def _pointer(group: Any, op: Operation, addresses: Array) -> Pointer:
    return Pointer(None, addresses, _size(op.types[0]))


@operation("tt.bitcast", "arith.bitcast")
def _bitcast(group: Any, op: Operation, value: Value) -> Value:
    if not isinstance(value, Pointer):
        return reinterpreted(op, value)
    return value if _size(op.types[0]) == value.itemsize else Pointer(None, value.addresses, _size(op.types[0]))


@operation("tt.make_tensor_ptr")
def _block_pointer(group: Any, op: Operation, base: Pointer, *numbers: Array) -> Value:
    rank = len(numbers) // 3
    return base, numbers[:rank], numbers[rank:-rank], numbers[-rank:]


@operation("tt.advance")
def _advance(group: Any, op: Operation, block: Value, *steps: Array) -> Value:
    return *block[:3], tuple(map(np.add, block[3], steps))


@operation("tt.make_tensor_descriptor")
def _descriptor(group: Any, op: Operation, base: Pointer, *numbers: Array) -> Value:
    return base, numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]


@operation("tt.descriptor_load")
def _descriptor_load(group: Group, op: Operation, descriptor: Value, *starts: Array) -> Value:
    return _load(group, op, (*descriptor, starts))


@operation("tt.descriptor_store")
def _descriptor_store(group: Group, op: Operation, descriptor: Value, values: Array, *starts: Array) -> None:
    _store(group, op, (*descriptor, starts), values)


def _elements(op: Operation, pointer: Value, mask: Array | None) -> tuple[Pointer, Array | None]:
    """A block pointer as one pointer for each element."""
    if isinstance(pointer, Pointer):
        return pointer, mask
    tile, checked = op.operand_types[0].shape, op.integers("boundaryCheck")
    pointer, lengths, strides, starts = mapped(lambda each: each.reshape(-1, *[1] * len(tile)), pointer)
    for axis, indices in enumerate(np.indices(tile, sparse=True)):
        along = starts[axis] + indices
        pointer += along * strides[axis]
        if ("descriptor" in op.name or axis in checked) and not (
            inside := (along >= 0) & (along < lengths[axis])
        ).all():
            mask = inside if mask is None else mask & inside
    return pointer, mask


def _accesses(group: Group, op: Operation, pointer: Pointer, mask: Array | None) -> Iterator[_Access]:
    shape = (len(group.programs), *op.operand_types[0].shape)
    mask = None if mask is None or mask.all() else np.broadcast_to(mask, shape)
    for allocation, offsets, own in _by_allocation(group, pointer, mask, shape):
        access = _Access(allocation, offsets, own, shape)
        access = access._replace(offsets=access.of(offsets))
        if not access.offsets.size:
            continue
        if unsigned(access.offsets).max() >= (length := len(allocation.data) // pointer.itemsize):
            first = (outside := unsigned(access.offsets) >= length).argmax()
            programs = access.programs(group)
            message = (
                f"In {group.launch.name_of(programs[first] - 1)}, tl.{op.name[3:]} reaches element "
                f"{access.offsets[first]:,} of {allocation.name}, which has {length:,}. "
                f"No mask leaves out {(outside & (programs == programs[first])).sum():,} such elements."
            )
            raise Fault(Code.OUT_OF_BOUNDS, message)
        yield access


def _by_allocation(
    group: Group, pointer: Pointer, mask: Array | None, shape: tuple[int, ...]
) -> Iterator[tuple[Allocation, Array, Array | None]]:
    if pointer.allocation:
        yield pointer.allocation, pointer.offsets, mask
        return
    addresses, left = np.broadcast_to(pointer.offsets, shape), np.ones(shape, bool) if mask is None else mask
    while left.any():
        allocation = _allocation_at(group, int(addresses[left][0]))
        offsets, remainders = np.divmod(addresses - allocation.address, pointer.itemsize)
        own = left & (offsets >= 0) & (offsets * pointer.itemsize < len(allocation.data))
        if remainders[own].any():
            raise Fault(Code.MISALIGNED_ACCESS, f"A pointer into {allocation.name} lies between two elements.")
        yield allocation, offsets, own
        left = left & ~own


def _allocation_at(group: Group, address: int) -> Allocation:
    known: list[Allocation] = group.launch.allocations
    if found := next((each for each in known if 0 <= address - each.address < len(each.data)), None):
        return found
    if (data := tensor.allocation_at(address)) is None:
        raise Fault(Code.OUT_OF_BOUNDS, "A pointer that no mask leaves out leads to no tensor.")
    known.append(found := Allocation("a tensor that is passed by its address", data, is_written=False))
    return found


@operation("tt.load")
def _load(group: Group, op: Operation, pointer: Value, *rest: Array) -> Value:
    (type_,), launch = op.types, group.launch
    pointer, mask = _elements(op, pointer, rest[0] if rest else None)
    dtype, shape = np.dtype("int64") if type_.is_pointer else dtypes.numpy(type_.element), type_.shape
    result = None
    if not (pointer.allocation and (mask is None or mask.all())):
        result = np.empty((len(group.programs), *shape), dtypes.widen(np.zeros(1, dtype)).dtype)
        result[...] = rest[1] if rest[1:] else _padding(group, op, dtype, mask)
    for access in _accesses(group, op, pointer, mask):
        allocation = access.allocation
        values = dtypes.widen(allocation.view(dtype).take(access.offsets, mode="wrap"))
        allocation.read_bytes += len(values) * dtype.itemsize
        if not launch.undefined and has_nan(values) and dtypes.tags(values).any():
            launch.undefined = f"a part of {allocation.name} that was never written{_at(op)}"
        if allocation.is_written and not launch.is_ordered:
            _note_read(group, op, access, dtype)
        if result is None:
            result = values.reshape(access.shape)
        else:
            result[access.mask] = values
    assert result is not None
    return Pointer(None, result, _size(type_)) if type_.is_pointer else result


def _padding(group: Group, op: Operation, dtype: DType, mask: Array | None) -> Any:
    if option := op.integers("padding") or [1] * ("descriptor" in op.name):
        return _PADDINGS[option[0]]
    if mask is not None and not mask.all():
        group.launch.undefined = group.launch.undefined or f"a masked load with no `other`{_at(op)}"
    return dtypes.widen(np.array(poison.pattern(dtype.name, dtype.itemsize), f"i{dtype.itemsize}").view(dtype))


def _at(op: Operation) -> str:
    return f" (line {op.location.line})" if op.location else ""


@operation("tt.store")
def _store(group: Group, op: Operation, pointer: Value, values: Value, mask: Array | None = None) -> None:
    pointer, mask = _elements(op, pointer, mask)
    dtype = np.dtype("int64") if isinstance(values, Pointer) else dtypes.numpy(op.operand_types[1].element)
    for access in _accesses(group, op, pointer, mask):
        allocation, offsets, own = access.allocation, access.offsets, access.of(as_numbers(values))
        if has_nan(own):
            _suspect(group, op, allocation, own)
        memory, bits = dtypes.bits(allocation.view(dtype)), dtypes.bits(dtypes.cast(own, dtype))
        programs, writers = access.programs(group), allocation.shadow(allocation.writers, dtype)
        if not group.launch.is_ordered and (allocation.written_bytes or allocation.readers):
            _check_write(group, op, access, programs, dtype, memory[offsets] != bits)
        memory[offsets], writers[offsets] = bits, programs
        allocation.written_bytes += bits.nbytes
        if len(group.programs) > 1 and (is_lost := memory[offsets] != bits).any():
            _race(group, op, Code.WRITE_RACE, access, programs, np.where(is_lost, writers[offsets], 0))


@operation("tt.atomic_rmw", "tt.atomic_cas")
def _atomic(group: Group, op: Operation, pointer: Pointer, first: Array, second: Array | None = None) -> Array:
    (type_,), kind = op.types, (op.integers("atomic_rmw_op") or [0])[0]
    dtype = dtypes.numpy(type_.element)
    dtype = np.dtype(f"u{dtype.itemsize}") if kind in (8, 9) else dtype
    function = _ATOMIC_FUNCTIONS[kind - 1] if 0 < kind <= len(_ATOMIC_FUNCTIONS) else None
    result = np.zeros((len(group.programs), *type_.shape), dtype)
    for access in _accesses(group, op, pointer, second if kind else None):
        allocation, offsets, programs = access.allocation, access.offsets, access.programs(group)
        memory, writers = allocation.view(dtype), allocation.shadow(allocation.writers, dtype)
        operands = [dtypes.cast(access.of(each), dtype) for each in ([first] if kind else [first, second])]  # type: ignore[arg-type]
        if not group.launch.is_ordered:
            _race(group, op, Code.WRITE_RACE, access, programs, writers[offsets].clip(0))
        writers[offsets] = _SEVERAL
        allocation.written_bytes += operands[0].nbytes
        if function and op.results[0] not in group.launch.kernel.used:
            function.at(memory, offsets, operands[0])
            continue
        olds = np.empty_like(operands[0])
        for turn in _turns(offsets):
            old, value = memory[offsets[turn]], operands[-1][turn]
            new = (
                function(old, value) if function else value if kind else np.where(old == operands[0][turn], value, old)
            )
            olds[turn], memory[offsets[turn]] = old, new
        result[... if access.mask is None else access.mask] = olds.reshape(access.shape if access.mask is None else -1)
    return np.asarray(dtypes.widen(result.view(dtypes.numpy(type_.element))))


def _turns(offsets: Array) -> list[Array]:
    """The places of each element's first access, then those of the second, and so on."""
    order = offsets.argsort(kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(offsets[order], offsets[order])
    return np.split(order[ranks.argsort(kind="stable")], np.bincount(ranks).cumsum()[:-1])


def _note_read(group: Group, op: Operation, access: _Access, dtype: DType) -> None:
    allocation, offsets, programs = access.allocation, access.offsets, access.programs(group)
    if allocation.written_bytes:
        _race(
            group, op, Code.READ_RACE, access, programs, allocation.shadow(allocation.writers, dtype)[offsets].clip(0)
        )
    readers = allocation.shadow(allocation.readers, dtype)
    earlier = readers[offsets]
    readers[offsets] = programs
    readers[offsets[(readers[offsets] != programs) | ((earlier != 0) & (earlier != programs))]] = _SEVERAL


def _check_write(group: Group, op: Operation, access: _Access, programs: Array, dtype: DType, changes: Array) -> None:
    allocation = access.allocation
    for code, shadows in ((Code.WRITE_RACE, allocation.writers), (Code.READ_RACE, allocation.readers)):
        if dtype.itemsize in shadows:
            _race(group, op, code, access, programs, shadows[dtype.itemsize][access.offsets] * changes)


def _race(group: Group, op: Operation, code: Code, access: _Access, programs: Array, others: Array) -> None:
    """`others` has, for each element, the program whose access conflicts, or 0."""
    launch = group.launch
    if (code, op) in launch.findings or not others.any() or not (clashes := (others != 0) & (others != programs)).any():
        return
    first = clashes.argmax()
    other = "other programs" if others[first] == _SEVERAL else launch.name_of(others[first] - 1)
    is_load = op.name == "tt.load"
    message = (
        f"In {launch.name_of(programs[first] - 1)}, tl.{op.name[3:]} {'reads' if is_load else 'changes'} element "
        f"{access.offsets[first]:,} of {access.allocation.name}, which {other} "
        f"{'read' if code == Code.READ_RACE and not is_load else 'wrote'}. Programs run in any order. "
        "Give each its own elements, or use an atomic operation."
    )
    severity, verdict = ("warning", None) if is_load or launch.is_ordered else ("error", "mismatch")
    launch.findings[code, op] = Finding(code, message, severity, op.location, verdict)  # type: ignore[arg-type]


def _suspect(group: Group, op: Operation, allocation: Allocation, stored: Array) -> None:
    """A NaN has been stored."""
    launch = group.launch
    if launch.undefined and dtypes.tags(stored).any():
        message = f"Undefined values reach {allocation.name}, from {launch.undefined}."
        launch.findings.setdefault(
            allocation, Fault(Code.UNINITIALISED_MEMORY, message, location=op.location).finding()
        )
        return
    if Code.FIRST_NAN in launch.suspicions:
        return

    def any_nan(names: list[str]) -> bool:
        return any(isinstance(value := group.values.get(each), np.ndarray) and has_nan(value) for each in names)

    makers = (each for each in launch.kernel.operations if any_nan(each.results) and not any_nan(each.operands))
    if maker := next((each for each in makers if each.location and not each.name.startswith("scf.")), None):
        message = f"A NaN that reaches {allocation.name} first shows here, in {maker.name}."
        launch.suspicions[Code.FIRST_NAN] = Finding(Code.FIRST_NAN, message, "note", maker.location)
