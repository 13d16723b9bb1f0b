"""Moving values between the host and the device, and running a reference on the host."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from npuq_base.findings import Code, Finding
from npuq_runner.compare.tolerances import is_narrow
from npuq_runner.errors import Stop
from npuq_runner.records import KernelRecord
from npuq_runner.targets.poisoning import DispatchMode

_PRODUCTS = {getattr(torch.ops.aten, name) for name in ("addmm", "baddbmm", "bmm", "convolution", "mm", "mv")}


def copied(values: Any, device: str) -> Any:
    """The values, with a copy on that device in the place of each tensor."""
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().to(device, copy=True), values)


def widened(values: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda each: each.float() if is_narrow(each.dtype) else each, values)


def scaled(values: Any, factor: float) -> Any:
    """8-bit floats have no arithmetic, and integers may be indices."""
    return tree_map_only(torch.Tensor, lambda each: each * factor if has_arithmetic(each) else each, values)


def has_arithmetic(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.itemsize > 1


def as_tensor(value: Any) -> torch.Tensor | None:
    if isinstance(value, np.ndarray | np.generic | int | float):
        return torch.from_numpy(np.array(value))
    return value if isinstance(value, torch.Tensor) else None


def leaves(value: Any, name: str) -> dict[str, Any]:
    """What a tuple, list or dict holds, however nested, by names such as `output[1]`."""
    if not isinstance(value, list | tuple | dict):
        return {name: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {path: leaf for key, each in items for path, leaf in leaves(each, f"{name}[{key!r}]").items()}


class WideProducts(DispatchMode):
    """Multiplies narrow floats in float32, as an NPU accumulates them. Most CPUs take minutes otherwise."""

    def __torch_dispatch__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "overloadpacket", None) in _PRODUCTS and "out" not in kwargs:
            dtype, *others = {each.dtype for each in args if isinstance(each, torch.Tensor)}
            if is_narrow(dtype) and not others and args[0].is_cpu:
                return func(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs).to(dtype)
        return func(*args, **kwargs)


@contextmanager
def launched_within(kernels: Sequence[KernelRecord]) -> Iterator[set[KernelRecord]]:
    """Gives a set that holds, afterwards, the kernels that were launched meanwhile."""
    before, launched = {kernel: kernel.launches for kernel in kernels}, set[KernelRecord]()
    yield launched
    launched.update(kernel for kernel in kernels if kernel.launches > before.get(kernel, 0))


def no_reference(name: str, kernel: KernelRecord) -> Stop:
    message = f"{name} launches {kernel.name}, the kernel under test, so it is no reference."
    return Stop(Finding(Code.BAD_REFERENCE, message, location=kernel.location, verdict="unverified"))
