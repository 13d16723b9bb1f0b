"""One launch: binds its arguments, and runs its grid a group at a time."""

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from npuq_base import diagnostics
from npuq_emulator.interpreter import dtypes
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.triton import tiles  # noqa: F401 - it registers its operations
from npuq_emulator.triton.group import Group, Launch
from npuq_emulator.triton.memory import Allocation
from npuq_emulator.triton.ttir import Kernel
from npuq_emulator.triton.values import Pointer, Value, held_as

GROUP_ELEMENTS = 1 << 17
"""In a group's largest value, so that its arrays stay in the processor's cache."""
_QUIET_SECONDS = 5


def run(name: str, kernel: Kernel, grid: tuple[int, int, int], arguments: Mapping[str, Any]) -> Launch:
    """Tensors are the host's."""
    takes_locks = any(
        each.name == "tt.atomic_cas" or each.integers("atomic_rmw_op") == [10] for each in kernel.operations
    )
    counts_arrivals = any(each.name == "tt.atomic_rmw" and each.results[0] in kernel.used for each in kernel.operations)
    launch = Launch(kernel, grid, takes_locks or counts_arrivals)
    values = [_bind(launch, index, *each) for index, each in enumerate(arguments.items())]
    largest = max((math.prod(type_.shape) for each in kernel.operations for type_ in each.types), default=1)
    size, count = 1 if takes_locks else max(GROUP_ELEMENTS // largest, 1), math.prod(grid)
    began = told = time.monotonic()
    try:
        with np.errstate(all="ignore"):
            for first in range(0, count, size):
                Group(launch, np.arange(first, min(first + size, count))).run(kernel.entry.regions[0], values)
                if time.monotonic() - told > _QUIET_SECONDS:
                    told, sizes = (
                        time.monotonic(),
                        {n for each in arguments.values() for n in getattr(each, "shape", ())},
                    )
                    diagnostics.show(diagnostics.Progress(name, (first + 1) / count, told - began, sizes))
    finally:
        if told > began:
            diagnostics.show(None)
    return launch


def _bind(launch: Launch, index: int, name: str, value: Any) -> Value:
    type_ = launch.kernel.types[index]
    if not type_.is_pointer:
        return held_as(np.array([value]), type_)
    data, itemsize = _bytes_of(value), dtypes.numpy(type_.element).itemsize
    if not (allocation := _find(launch, data)):
        launch.allocations.append(allocation := Allocation(f"`{name}`", data, is_written=False))
    allocation.is_written |= "store" in launch.kernel.accesses[index]
    return Pointer(allocation, np.array([value.storage_offset() * value.element_size() // itemsize]), itemsize)


def _bytes_of(tensor: torch.Tensor) -> Array:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage()).numpy()


def _find(launch: Launch, data: Array) -> Allocation | None:
    return next((each for each in launch.allocations if data.size and each.address == data.ctypes.data), None)


def written_in(launch: Launch, tensor: torch.Tensor) -> torch.Tensor | None:
    """Which program wrote each element, or 0."""
    allocation = _find(launch, _bytes_of(tensor))
    if not allocation or allocation.writers.keys() - {tensor.element_size()}:
        return None
    writers = torch.from_numpy(allocation.shadow(allocation.writers, np.dtype(f"V{tensor.element_size()}")))
    return writers.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
