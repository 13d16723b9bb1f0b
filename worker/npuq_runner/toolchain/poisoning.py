"""Poisons the outputs and workspaces that TileLang allocates, so that stale memory cannot pass for a result."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from npuq_base.findings import Code, Finding
from npuq_base.poison import is_poisoned, poison_
from npuq_runner.toolchain.records import Launch

_ALLOCATORS = {
    getattr(torch.ops.aten, name) for name in ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
}


class DispatchMode(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operator imports torch's compiler, which takes seconds."""
        return False


class PoisonAllocations(DispatchMode):
    """Mainline allocates from C++ and the adapter from Cython, but both go through torch's dispatcher."""

    def __init__(self, synchronize: Callable[[], None]) -> None:
        super().__init__()
        self._synchronize = synchronize

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket in _ALLOCATORS and result.numel():
            poison_(result)
            # torch_npu queues its operators on another thread, and TileLang's launch would overtake this one.
            self._synchronize()
        return result


def find_unwritten(launch: Launch) -> Iterator[Finding]:
    """Outputs that still hold poison. Only a wide float proves it: any other type may hold those bits by right."""
    for name, output in launch.outputs.items():
        if not (output.is_floating_point() and output.element_size() > 1):
            continue
        poisoned = is_poisoned(output)
        if poisoned.any():
            message = (
                f"`{launch.kernel.name}` left {int(poisoned.sum()):,} of the {output.numel():,} elements of its output "
                f"`{name}` unwritten, or filled them from memory that was."
            )
            yield Finding(Code.OUTPUT_UNWRITTEN, message, location=launch.kernel.location, verdict="mismatch")
