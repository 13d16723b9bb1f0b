"""Who does a model's work: torch's operators, code on the host, or the kernels."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from npuq_base.patching import wrap
from npuq_runner.records import Launch
from npuq_runner.targets.poisoning import DispatchMode

Tally = dict[str, list[int]]
"""For each operator: its calls, the flops of its products, the elements of its largest tensor, and its cost."""

ON_THE_HOST = "(values that left torch)"
_PRODUCTS = {"addbmm", "addmm", "addmv", "baddbmm", "bmm", "dot", "mm", "mv"}
_MOVES = {"_to_copy", "_unsafe_view", "cat", "clone", "constant_pad_nd", "copy", "fill", "repeat", "stack", "zero"}
_FACTORIES = ("_local_scalar", "arange", "empty", "full", "lift", "new_", "ones", "scalar_tensor", "zeros")
_PASSES = 4
"""What an element costs in an operator that is not pointwise, such as a softmax."""
_LEAVING = {"__array__", "__dlpack__", "__reduce_ex__", "numpy", "tolist"}
_SAMPLED = 1 << 16


class Effort(IntEnum):
    COPIES = 0
    REARRANGES = 1
    """Or it multiplies by one number, and adds one."""
    COMPUTES = 2


class Operators(DispatchMode):
    def __init__(self, launches: Callable[[], int]) -> None:
        super().__init__()
        self._launches = launches
        self.tally: Tally = {}
        self.is_paused = False

    @contextmanager
    def counting(self) -> Iterator[None]:
        with _Exits(self), self:
            yield

    def follow_threads(self) -> None:
        """A mode belongs to one thread."""

        def start_counted(start: Callable[..., None], thread: threading.Thread) -> None:
            def run_counted(run: Callable[[], None] = thread.run) -> None:
                with self.counting():
                    run()

            thread.run = run_counted  # type: ignore[method-assign]
            start(thread)

        wrap(threading.Thread, "start", start_counted)

    def add(self, name: str, flops: int, elements: int, cost: int) -> None:
        sums = self.tally.setdefault(name, [0, 0, 0, 0])
        sums[:] = [one + other for one, other in zip(sums, (1, flops, elements, cost), strict=True)]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        launches = self._launches()
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__.removesuffix("_")
        # An operator that launches a kernel is a wrapper around it.
        if not (self.is_paused or func.is_view or name.startswith(_FACTORIES) or self._launches() > launches):
            given, made = ([e for e in tree_leaves(each) if isinstance(e, torch.Tensor)] for each in (args, result))
            # A lookup does not touch all of its table.
            is_lookup = name.startswith(("embedding", "gather", "index"))
            elements = max((each.numel() for each in (made if is_lookup else given + made)), default=0)
            flops = _flops(name, given, made)
            passes = 0 if name in _MOVES else 1 if torch.Tag.pointwise in func.tags else _PASSES
            self.add(name, flops, elements, flops or passes * elements)
        return result


class _Exits(TorchFunctionMode):
    def __init__(self, operators: Operators) -> None:
        super().__init__()
        self._operators = operators

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _LEAVING and args[0].is_floating_point() and not self._operators.is_paused:
            self._operators.add(ON_THE_HOST, 0, args[0].numel(), _PASSES * args[0].numel())
        return func(*args, **(kwargs or {}))


def _flops(name: str, given: list[torch.Tensor], made: list[torch.Tensor]) -> int:
    if name in _PRODUCTS:
        return 2 * made[0].numel() * given[-2].shape[-1]
    if name == "convolution":
        is_transposed = given[0].shape[1] == given[1].shape[0] != made[0].shape[1]
        return 2 * (given if is_transposed else made)[0].numel() * math.prod(given[1].shape[1:])
    return 4 * given[0].numel() * given[1].shape[-2] if "attention" in name and given[1:] and given[1].dim() > 1 else 0


def cost_of(tally: Tally) -> int:
    return sum(each[3] for each in tally.values())


def effort_of(launch: Launch) -> Effort:
    """By its values, since `x + 0 * y` is a copy too. One that works in place has lost what it was given."""
    inputs = [each for name, each in launch.inputs.items() if torch.is_tensor(each) and name not in launch.written]
    efforts = (
        min((effort_between(given, output) for given in inputs), default=Effort.COMPUTES)
        for output in launch.written.values()
    )
    return max(efforts, default=Effort.COPIES)


def effort_between(given: torch.Tensor, output: torch.Tensor) -> Effort:
    if given.numel() != output.numel():
        return Effort.COMPUTES
    if given.is_complex() or output.is_complex() or "float4" in f"{given.dtype}{output.dtype}":
        return Effort.COMPUTES
    step = given.numel() // _SAMPLED | 1
    one, other = (each.detach().flatten()[::step].cpu().double() for each in (given, output))
    rounding = max(torch.finfo(each.dtype).eps if each.is_floating_point() else 0 for each in (given, output))
    if torch.isclose(other, one, rtol=2 * rounding, atol=0, equal_nan=True).all():
        return Effort.COPIES
    if len(one) < 3:
        return Effort.COMPUTES
    is_scaled = 1 - torch.corrcoef(torch.stack([one, other]))[0, 1].abs() < max(rounding**2, 1e-12)
    moments = [torch.stack([e.sum(), e.square().sum()]) for e in (given.detach().float(), output.detach().float())]
    is_moved = torch.allclose(moments[0].cpu(), moments[1].cpu(), rtol=1e-4)
    return Effort.REARRANGES if is_scaled or is_moved else Effort.COMPUTES
