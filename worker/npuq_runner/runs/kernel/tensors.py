"""The tensors of a launch: their shapes, their random contents, and their place on the device."""

import math
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch

from npuq_base import poison, tir
from npuq_base.findings import Code
from npuq_runner.errors import Invalid
from npuq_runner.languages.tilelang import ir
from npuq_runner.records import KernelRecord

_BAND_BYTES = 1024
"""A multiple of every alignment that a device asks of a tensor."""
_BAND_FILLING = 0x5C
_TORCH_NAMES = {"float8_e4m3": "float8_e4m3fn"}
_LARGEST_INTEGER = 100


@dataclass(frozen=True)
class Layout:
    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


def symbolic_sizes(kernel: KernelRecord) -> list[str]:
    sizes = [size for buffer in kernel.function.buffer_map.values() for size in buffer.shape]
    return list(dict.fromkeys(str(variable.name) for size in sizes for variable in _variables(size)))


def layouts(kernel: KernelRecord, sizes: Mapping[str, int]) -> dict[str, Layout]:
    """Those of the tensors that the kernel is passed. A stride that it leaves open is that of a dense tensor."""
    buffers = {str(buffer.name): buffer for buffer in kernel.function.buffer_map.values()}
    found = {}
    for parameter in kernel.passed:
        if parameter.shape is not None:
            buffer = buffers[parameter.name]
            shape = tuple(_value(size, sizes) for size in buffer.shape)
            strides = torch.empty(shape, device="meta").stride()
            if buffer.strides and all(str(each.name) in sizes for one in buffer.strides for each in _variables(one)):
                strides = tuple(_value(stride, sizes) for stride in buffer.strides)
            found[parameter.name] = Layout(parameter.name, shape, strides, _dtype(parameter.name, parameter.dtype))
    return found


def size_of(kernel: KernelRecord, names: Collection[str], sizes: Mapping[str, int]) -> int:
    """The bytes of those tensors, whether the kernel is passed them or returns them."""
    buffers = [buffer for buffer in kernel.function.buffer_map.values() if str(buffer.name) in names]
    return sum(math.prod(_value(size, sizes) for size in each.shape) * each.dtype.bits // 8 for each in buffers)


def _variables(expression: tir.Node) -> list[tir.Node]:
    return tir.nodes(expression, "Var", "SizeVar")


def _value(expression: tir.Node, sizes: Mapping[str, int]) -> int:
    if variables := _variables(expression):
        numbers = {each: tir.module().IntImm(str(each.dtype), sizes[str(each.name)]) for each in variables}
        expression = tir.module().stmt_functor.substitute(expression, numbers)
    return int(sys.modules["tilelang"].tvm.arith.Analyzer().simplify(expression))


def _dtype(tensor: str, name: str) -> torch.dtype:
    dtype = getattr(torch, _TORCH_NAMES.get(name, name), None)
    if not isinstance(dtype, torch.dtype) or name.startswith(("int4", "uint4")):
        message = f"npuq cannot make a tensor of {name} for {tensor}. Drive this kernel from a script."
        raise Invalid(Code.UNKNOWN_DTYPE, message)
    return dtype


def addresses_by_data(kernel: KernelRecord) -> bool:
    """Whether integers that the kernel loads may end up in an index or a loop's bound."""
    expressions: list[tir.Node] = []
    for node in tir.nodes(kernel.function.body):
        match tir.kind(node):
            case "BufferLoad" | "BufferStore":
                expressions += list(node.indices)
            case "For":
                expressions += [node.min, node.extent]
            case "Bind" | "LetStmt":
                expressions.append(node.value)
    loads = (node for each in expressions for node in tir.nodes(each, "BufferLoad"))
    return any("int" in str(load.dtype) for load in loads)


def uses_hf32(kernel: KernelRecord) -> bool:
    return any("hf32" in ir.operation(node) for node in tir.nodes(kernel.function.body, "Call"))


def random_tensor(layout: Layout, index_limit: int | None) -> torch.Tensor:
    """Signed values, since a ReLU is the identity on others. With `index_limit`, wide integers are valid indices."""
    shape, dtype = layout.shape, layout.dtype
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=torch.float32, device="cpu").to(dtype)
    if dtype == torch.bool:
        low, high = 0, 1
    elif dtype.itemsize == 1:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    elif index_limit:
        low, high = 0, index_limit - 1
    else:
        low, high = -_LARGEST_INTEGER * dtype.is_signed, _LARGEST_INTEGER
    return torch.randint(low, high + 1, shape, device="cpu").to(dtype)


class Placed:
    """A tensor on the device between two bands of known bytes, which show a write that misses it."""

    def __init__(self, contents: torch.Tensor | None, layout: Layout, device: str) -> None:
        """With no contents, it is poisoned."""
        span = 1 + sum((size - 1) * stride for size, stride in zip(layout.shape, layout.strides, strict=True))
        size = span * layout.dtype.itemsize if all(layout.shape) else 0
        staged = torch.full((size + 2 * _BAND_BYTES,), _BAND_FILLING, dtype=torch.uint8, device="cpu")
        if contents is None:
            poison.poison_(_between_bands(staged, layout))
        else:
            _between_bands(staged, layout).copy_(contents)
        self._memory = staged.to(device)
        self.tensor = _between_bands(self._memory, layout)

    def bands_are_intact(self) -> bool:
        bands = (self._memory[:_BAND_BYTES], self._memory[-_BAND_BYTES:])
        return all(bool((band.cpu() == _BAND_FILLING).all()) for band in bands)


def _between_bands(memory: torch.Tensor, layout: Layout) -> torch.Tensor:
    return memory[_BAND_BYTES:-_BAND_BYTES].view(layout.dtype).as_strided(layout.shape, layout.strides)
