"""Follows what kernels wrote through torch's operations. What it cannot follow is foreign, and left to a control."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily

from npuq_base.patching import wrap
from npuq_runner.checks import operations
from npuq_runner.checks.operations import Operand
from npuq_runner.checks.taint import CLEAN, FOREIGN, Taint, merged, whole_output
from npuq_runner.records import KernelRecord, Launch

_METADATA = {"dim", "element_size", "get_device", "hash", "len", "ndimension", "nelement", "numel", "size", "stride"}
_METADATA |= {
    "get",
    "has_compatible_shallow_copy_type",
    "is_complex",
    "is_contiguous",
    "is_floating_point",
    "is_pinned",
}
_METADATA |= {"record_stream", "register_hook", "retain_grad", "storage_offset"}
_AS_TEXT = {"format", "repr", "type"}
_FROM_PYTHON = {"as_tensor", "asarray", "new_tensor", "set", "tensor"}
_OVERWRITES = {"copy_", "fill_", "zero_"}


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    return (each for each in _values_in(value) if isinstance(each, torch.Tensor))


class Provenance(TorchFunctionMode):
    def __init__(self, may_read: Callable[[], bool]) -> None:
        """`may_read` says whether tensors may be read now, which a graph capture or a timer forbids."""
        super().__init__()
        self.read: set[KernelRecord] = set()
        """The kernels whose output the script has used."""
        self.escaped: set[KernelRecord] = set()
        """Those whose output has left torch, as numbers, an array or bytes."""
        self.sizes: set[int] = set()
        """Those of the outputs."""
        self.on_leaving: Callable[[torch.Tensor, Any, Taint], None] = lambda tensor, value, taint: None
        """Hears of each tainted tensor of which Python learns something."""
        self._may_read = may_read
        self._taints: WeakKeyDictionary[torch.UntypedStorage, Taint] = WeakKeyDictionary()
        self._has_shown = False
        self._may_replay = False
        """A graph's replay writes its tensors again out of this mode's sight."""
        self._launches = 0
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

        def from_numpy(convert: Callable[..., torch.Tensor], array: Any) -> torch.Tensor:
            tensor = convert(array)
            if not self.paused:
                with self.pause():
                    self._mark(tensor, FOREIGN if self._has_shown else CLEAN)
            return tensor

        wrap(threading.Thread, "start", start_followed)
        wrap(torch, "from_numpy", from_numpy)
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

    def of(self, value: Any) -> Taint:
        return merged(self._of_one(each) for each in _values_in(value))

    def launched(self, launch: Launch) -> None:
        kernel, inputs = launch.kernel, self.of(launch.inputs)
        self.read.update(inputs.origin)
        origin = {**inputs.origin, kernel: inputs.depth + 1}
        for name, tensor in launch.written.items():
            for storage in _storages(tensor):
                # A kernel may write only a part, so what the tensor held before may still be there.
                own = Taint(origin, {**inputs.parts, **whole_output(kernel, name)})
                held = merged([self._taints.get(storage, CLEAN), own])
                self._taints[storage] = Taint(held.origin, held.parts, max(held.size, tensor.numel()), is_copy=True)
                self.sizes.add(tensor.numel())
        self._may_replay |= not launch.inspectable
        self._launches += 1

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or self.paused:
            return func(*args, **kwargs)
        full_name = getattr(func, "__name__", "")
        name = operations.plain_name(full_name)
        if name in _METADATA:
            result = func(*args, **kwargs)
            if self._launches and getattr(func, "__self__", None) is torch.Tensor.grad:
                self._estrange(result)
            return result
        operands, taint, launches = [], CLEAN, self._launches
        if launches:
            self._forget_overwritten(full_name, args, kwargs)
            operands = [(each, self._of_one(each)) for each in tensors_in([args, kwargs])]
            if name in operations.SUMMARIES or any(each is not CLEAN for _, each in operands):
                taint = operations.derive(name, operands, self.sizes, self._may_read(), self.escaped)
        result = func(*args, **kwargs)
        if self._launches > launches:  # A custom operator or a backward pass works out of this mode's sight.
            self._estrange([result, args, kwargs] if result is None else result)
        elif taint is CLEAN:
            self._mark(result, FOREIGN if self._has_shown and name in _FROM_PYTHON else CLEAN)
        else:
            with self.pause():
                self._pass_on(full_name, operands, result, taint)
        return result

    def _pass_on(self, full_name: str, operands: list[Operand], result: Any, taint: Taint) -> None:
        name, given = operations.plain_name(full_name), [tensor for tensor, _ in operands]
        tensors = list(tensors_in(result))
        self.read.update(taint.origin)
        if name == "setitem":
            self._mark(given[0], taint)
        elif result is None:
            self._estrange(given)
        elif not tensors:
            self._leave(name, given[0], result, merged([operands[0][1], taint]))
        elif name in operations.LISTINGS and len(operands) == 1:  # The size of the result is a count of elements.
            self.on_leaving(given[0], None, taint)
        works_in_place = full_name.startswith("__i") or (full_name.endswith("_") and not full_name.endswith("__"))
        for tensor in tensors:
            is_view = any(storage is own for storage in _storages(given[:1]) for own in _storages(tensor))
            if works_in_place or not is_view:
                self._mark(
                    tensor, taint.selected(tensor.numel(), id(taint)) if name in operations.SELECTIONS else taint
                )

    def _leave(self, name: str, tensor: torch.Tensor, value: Any, taint: Taint) -> None:
        is_answer = isinstance(value, bool) or (tensor.numel() == 1 and taint.opinion is not None)
        self._has_shown |= not is_answer
        if name not in _AS_TEXT:
            self.escaped.update(() if is_answer else taint.origin)
            self.on_leaving(tensor, value, taint)

    def _of_one(self, value: Any) -> Taint:
        if torch.nn.parameter.is_lazy(value):
            return CLEAN
        if isinstance(value, torch.Tensor):
            unknown = FOREIGN if self._launches else CLEAN
            taint = next((self._taints.get(storage, unknown) for storage in _storages(value)), unknown)
            if value.numel() >= taint.size:
                return taint
            how = value.storage_offset(), value.shape, value.stride()
            return taint.selected(value.numel(), how) if value.numel() else CLEAN
        base = value
        while isinstance(base, np.ndarray):  # That of `tensor.numpy()` is the tensor.
            base = base.base
        if isinstance(base, torch.Tensor):
            return self._of_one(base).selected(value.size, (value.ctypes.data, value.shape, value.strides))
        return FOREIGN if self.escaped and isinstance(value, np.ndarray) else CLEAN

    def _forget_overwritten(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """An output that the script replaces whole, as with its reference, no longer shows anything."""
        if name in _OVERWRITES or (name == "__setitem__" and _is_everything(args[1])):
            target, sources = args[0], args[1:]
        else:
            target, sources = kwargs.get("out"), [args, [value for key, value in kwargs.items() if key != "out"]]
        for storage in _storages(target) if isinstance(target, torch.Tensor) and not self._may_replay else ():
            is_whole = target.numel() * target.element_size() == storage.nbytes()
            if is_whole and not any(storage is source for source in _storages(sources)):
                self._taints[storage] = CLEAN

    def _estrange(self, value: Any) -> None:
        """Whatever a kernel did not write itself may now hold anything."""
        self._mark([each for each in tensors_in(value) if not self._of_one(each).origin], FOREIGN)

    def _mark(self, value: Any, taint: Taint) -> None:
        for tensor in tensors_in(value):
            for storage in _storages(tensor):
                earlier = self._taints.setdefault(storage, CLEAN)
                if taint is not CLEAN:
                    # What works in place has its operand's taint in its own, with any newer opinion.
                    kept = replace(earlier, opinion=None) if tensor.numel() >= earlier.size else earlier
                    self._taints[storage] = replace(merged([kept, taint]), size=max(earlier.size, tensor.numel()))


def _values_in(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        if not (isinstance(value, list) and value and isinstance(value[0], int | float)):
            for each in value.values() if isinstance(value, dict) else value:
                yield from _values_in(each)
    else:
        yield value


def _is_everything(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return all(part is ... or (isinstance(part, slice) and part == slice(None)) for part in parts)


def _storages(value: Any) -> Iterator[torch.UntypedStorage]:
    """Views of one memory share a storage, and so their origin."""
    for tensor in tensors_in(value):
        try:
            yield tensor.untyped_storage()
        except (NotImplementedError, RuntimeError, ValueError):  # A sparse, batched or lazy tensor has none.
            continue
