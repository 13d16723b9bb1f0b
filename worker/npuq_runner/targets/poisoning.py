"""Poisons the outputs and workspaces that TileLang allocates, so that stale memory cannot pass for a result."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from npuq_base.poison import poison_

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
