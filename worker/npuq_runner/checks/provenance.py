"""Taint tracking: follows what kernels wrote through the script's torch operations, into each comparison."""

import math
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily

from npuq_base.patching import wrap
from npuq_runner.records import KernelRecord, Launch

Origin = Mapping[KernelRecord, int]
"""The kernels that a value came through, each with the number of launches in a row that led to its output."""
Line = tuple[str, int]

# Operations whose result holds no value of their tensors, or of any but the first.
_VALUELESS = {
    *(f"{filling}_like" for filling in ("empty", "full", "ones", "rand", "randint", "randn", "zeros")),
    *(f"new_{filling}" for filling in ("empty", "empty_strided", "full", "ones", "tensor", "zeros")),
    *("isfinite", "isinf", "isnan"),
}
_OF_THE_FIRST = {"expand_as", "reshape_as", "to", "type_as", "view_as"}
_DIFFERENCES = {"__sub__", "sub", "subtract", "__eq__", "eq", "__ne__", "ne", "isclose"}
# Operations by which values leave torch, beyond where they can be followed.
_TO_NUMBER = {"__bool__", "__complex__", "__float__", "__index__", "__int__", "item"}
_TO_ARRAY = {"__array__", "__dlpack__", "numpy", "tolist"}
_OVERWRITES = {"copy_", "fill_", "zero_"}
# Operations that move, convert or summarise one tensor.
_SUMMARIES = {"abs", "amax", "amin", "cpu", "float", "max", "mean", "min", "norm", "std", "sum", "to", "var"}
_MOST_NUMBERS = 4096


def merged(origins: Iterable[Origin]) -> Origin:
    result: dict[KernelRecord, int] = {}
    for origin in origins:
        for kernel, depth in origin.items():
            result[kernel] = max(depth, result.get(kernel, 0))
    return result


def told_apart(one: Origin, other: Origin) -> list[KernelRecord]:
    """The kernels that comparing two values puts to the test: those that did not make both sides alike."""
    return [kernel for kernel in {**one, **other} if one.get(kernel) != other.get(kernel)]


def stack_lines() -> list[Line]:
    return [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe(1))]


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            if not isinstance(each, int | float):
                yield from tensors_in(each)


def tensor_behind(value: Any) -> Any:
    """The tensor whose memory an array shares, if there is one. Anything else comes back as it is."""
    base = value
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, torch.Tensor) else value


class _Number(NamedTuple):
    value: float
    """Keeping it keeps its id from being reused."""
    origin: Origin
    is_raw: bool


class Provenance(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.read: set[KernelRecord] = set()
        """The kernels whose output the script has used."""
        self.in_arrays: Origin = {}
        """What has left torch as arrays or lists."""
        self.left_at: dict[Line, Origin] = {}
        """What has left torch in any form, by the lines that were running."""
        self.nan_at: set[Line] = set()
        """The lines that were running when a NaN left torch, as a number."""
        self._origins: WeakKeyDictionary[torch.UntypedStorage, Origin] = WeakKeyDictionary()
        self._raw: WeakSet[torch.UntypedStorage] = WeakSet()
        self._numbers: dict[int, _Number] = {}
        self._in_gradients: Origin = {}
        self._may_replay = False
        """A graph's replay writes its tensors again out of this mode's sight."""
        self._launched_within: list[list[Origin]] = []
        self._thread = threading.local()

    def install(self) -> None:
        """Follow this thread, and those that the script starts: a mode belongs to one thread."""

        def start_followed(start: Callable[..., None], thread: threading.Thread) -> None:
            def run_followed(run: Callable[[], None] = thread.run) -> None:
                with self:
                    run()

            if not self.paused:
                thread.run = run_followed  # type: ignore[method-assign]
            start(thread)

        wrap(threading.Thread, "start", start_followed)
        self.__enter__()  # type: ignore[no-untyped-call]

    @property
    def paused(self) -> bool:
        return getattr(self._thread, "paused", False)

    @contextmanager
    def pause(self) -> Iterator[bool]:
        """For work that is not the script's own. Gives whether it was paused already."""
        before, self._thread.paused = self.paused, True
        try:
            with _pop_mode_temporarily() if _get_current_function_mode() is self else nullcontext():
                yield before
        finally:
            self._thread.paused = before

    def of(self, value: Any) -> Origin:
        if isinstance(value, float):
            return number.origin if (number := self._numbers.get(id(value))) else {}
        return merged(self._origins.get(storage, {}) for storage in _storages(tensor_behind(value)))

    def is_raw(self, value: Any) -> bool:
        """Whether it is a kernel's output, or a summary of one, that has met no other value."""
        if isinstance(value, float):
            return id(value) in self._numbers and self._numbers[id(value)].is_raw
        return any(storage in self._raw for storage in _storages(value))

    def launched(self, launch: Launch) -> None:
        read = {parameter.name for parameter in launch.kernel.parameters if parameter.reads}
        inputs = self.of([value for name, value in launch.arguments.items() if name in read])
        self.read.update(inputs)
        origin = {**inputs, launch.kernel: max(inputs.values(), default=0) + 1}
        self._mark([launch.outputs, launch.written], origin)
        self._may_replay |= not launch.inspectable
        self._raw.update(_storages([launch.outputs, launch.written]))
        for launches in self._launched_within:
            launches.append(origin)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or self.paused:
            return func(*args, **kwargs)
        # A custom operator or a backward pass launches its kernels out of this mode's sight.
        launches: list[Origin] = []
        self._launched_within = [*self._launched_within, launches]
        try:
            result = func(*args, **kwargs)
        finally:
            self._launched_within = [each for each in self._launched_within if each is not launches]
        name = getattr(func, "__name__", "")
        if name == "__get__":
            if getattr(func, "__self__", None) is torch.Tensor.grad:
                self._mark(result, self._in_gradients)
        elif launches or self._origins:
            self._follow(name, args, kwargs, result, merged(launches))
        return result

    def _follow(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any, launched: Origin) -> None:
        if not self._may_replay:
            self._forget_overwritten(name, args, kwargs)
        origin = merged([launched, self.of(args[:1] if name in _OF_THE_FIRST else [args, kwargs])])
        if not origin:
            return
        if name in _TO_NUMBER or name in _TO_ARRAY:
            self._left_torch(result, origin, as_array=name in _TO_ARRAY, is_raw=self.is_raw(args[0]))
        elif name == "backward":
            self._in_gradients = merged([self._in_gradients, origin])
        elif name == "__setitem__" or (launched and result is None):
            self._mark(args[0] if name == "__setitem__" else args, origin)
        elif name not in _VALUELESS and not self._cancels(name, args):
            self._mark(result, origin)
            if name in _SUMMARIES and len(list(tensors_in(args))) == 1 and self.is_raw(args):
                self._raw.update(_storages(result))
            elif (name.endswith("_") and not name.endswith("__")) or name.startswith("__i"):  # It worked in place.
                self._raw.difference_update(_storages(result))
        if isinstance(result, torch.Tensor | str) or name in _TO_NUMBER or name in _TO_ARRAY:
            self.read.update(origin)

    def _forget_overwritten(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """An output that the script has replaced whole, as with its reference, no longer shows anything."""
        if name in _OVERWRITES or (name == "__setitem__" and _is_everything(args[1])):
            target, sources = args[0], args[1:]
        else:
            target, sources = kwargs.get("out"), [args, [value for key, value in kwargs.items() if key != "out"]]
        for storage in _storages(target) if isinstance(target, torch.Tensor) else ():
            is_whole = target.numel() * target.element_size() == storage.nbytes()
            if is_whole and not any(storage is source for source in _storages(sources)):
                self._origins.pop(storage, None)
                self._raw.discard(storage)

    def _cancels(self, name: str, args: Sequence[Any]) -> bool:
        """Whether this sets an output against itself, which leaves nothing that shows whether it is right."""
        if name not in _DIFFERENCES or len(args) < 2 or not all(isinstance(each, torch.Tensor) for each in args[:2]):
            return False
        return bool(args[0].shape == args[1].shape) and self.of(args[0]) == self.of(args[1])

    def _left_torch(self, value: Any, origin: Origin, *, as_array: bool, is_raw: bool) -> None:
        lines = stack_lines()
        self.left_at.update(dict.fromkeys(lines, origin))
        if as_array:
            self.in_arrays = merged([self.in_arrays, origin])
        elif isinstance(value, float):
            if len(self._numbers) == _MOST_NUMBERS:
                del self._numbers[next(iter(self._numbers))]
            self._numbers[id(value)] = _Number(value, origin, is_raw)
            if math.isnan(value):
                self.nan_at.update(lines)

    def _mark(self, value: Any, origin: Origin) -> None:
        if origin:
            for storage in _storages(value):
                self._origins[storage] = merged([self._origins.get(storage, {}), origin])


def _is_everything(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return all(part is ... or (isinstance(part, slice) and part == slice(None)) for part in parts)


def _storages(value: Any) -> Iterator[torch.UntypedStorage]:
    """Views of one memory share a storage, and so their origin."""
    for tensor in tensors_in(value):
        try:
            yield tensor.untyped_storage()
        except (NotImplementedError, RuntimeError):  # A sparse or batched tensor has none.
            continue
