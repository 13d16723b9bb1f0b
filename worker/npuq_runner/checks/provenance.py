"""Taint tracking: follows what kernels wrote through the script's operations, into each comparison."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily

from npuq_base.patching import wrap
from npuq_runner.checks import arrays, operations
from npuq_runner.checks.operations import Operand
from npuq_runner.checks.trace import UNTRACED, Trace, merged, whole_output
from npuq_runner.records import KernelRecord, Launch

Line = tuple[str, int]

_LEAVING = {"array", "bool", "complex", "dlpack", "float", "index", "int", "item", "numpy", "tolist"}
"""Operations by which values leave torch, unless they give a tensor."""
_AS_BYTES = {"storage", "tobytes", "untyped_storage"}
_OVERWRITES = {"copy_", "fill_", "zero_"}
_MOST_NUMBERS = 4096


def stack_lines() -> list[Line]:
    return [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe(1))]


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    return (each for each in _values_in(value) if isinstance(each, torch.Tensor))


class Provenance(TorchFunctionMode):
    def __init__(self, is_users: Callable[[str], bool], may_read: Callable[[], bool]) -> None:
        """`may_read` says whether tensors may be read now, which a graph capture or a timer forbids."""
        super().__init__()
        self.read: set[KernelRecord] = set()
        """The kernels whose output the script has used."""
        self.nan_at: set[Line] = set()
        """The lines that were running when a NaN left torch, as a number."""
        self.has_reloaded = False
        """Whether the script has made a tensor from bytes, after it took an output's bytes."""
        self._has_given_bytes = False
        self._is_users, self._may_read = is_users, may_read
        self._traces: WeakKeyDictionary[torch.UntypedStorage, Trace] = WeakKeyDictionary()
        self._numbers: dict[int, tuple[Any, Trace]] = {}
        """By their ids, which keeping them keeps from being reused."""
        self._left_at: dict[Line, Trace] = {}
        self._asserted: set[Line] = set()
        self._sizes: set[int] = set()
        self._in_gradients = UNTRACED
        self._may_replay = False
        """A graph's replay writes its tensors again out of this mode's sight."""
        self._follows_numpy = False
        self._launched_within: list[list[Trace]] = []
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

        def from_bytes(make: Callable[..., Any], *args: Any, **options: Any) -> Any:
            self.has_reloaded |= self._has_given_bytes and not self.paused
            return make(*args, **options)

        wrap(threading.Thread, "start", start_followed)
        for module in (torch, np):
            wrap(module, "frombuffer", from_bytes)
        for name in ("_rebuild_tensor", "_rebuild_tensor_v3"):
            wrap(torch._utils, name, from_bytes)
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

    def of(self, value: Any) -> Trace:
        return merged(trace for _, trace in self._operands(value))

    def left_at(self, lines: Iterable[Line]) -> Trace:
        """What has left torch while these lines ran. It is kept until they run again."""
        found = {line: self._left_at[line] for line in lines if line in self._left_at}
        self._asserted.update(found)
        return merged(found.values())

    def launched(self, launch: Launch) -> None:
        kernel = launch.kernel
        read = {parameter.name for parameter in kernel.parameters if parameter.reads}
        inputs = self.of([value for name, value in launch.arguments.items() if name in read])
        self.read.update(inputs.origin)
        origin, traces = {**inputs.origin, kernel: inputs.depth + 1}, []
        for name, tensor in launch.written.items():
            if isinstance(tensor, torch.Tensor):
                own = Trace(origin, whole_output(kernel, name))
                traces.append(merged([Trace(parts=inputs.parts), own]))
                for storage in _storages(tensor):
                    # A kernel may write only a part, so what the tensor held before may still be there.
                    held = merged([self._traces.get(storage, UNTRACED), traces[-1]])
                    self._traces[storage] = Trace(held.origin, held.parts, max(held.size, tensor.numel()), is_raw=True)
                self._sizes.add(tensor.numel())
        self._may_replay |= not launch.inspectable
        for launches in self._launched_within:
            launches += traces

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or self.paused:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name == "__get__":
            result = func(*args, **kwargs)
            if getattr(func, "__self__", None) is torch.Tensor.grad:
                self._mark(result, self._in_gradients)
            return result
        if self._traces and not self._may_replay:
            self._forget_overwritten(name, args, kwargs)
        return self._follow(name, [args, kwargs], partial(func, *args, **kwargs))

    def _follow(self, full_name: str, arguments: Any, run: Callable[[], Any]) -> Any:
        name, trace = operations.plain_name(full_name), UNTRACED
        operands = list(self._operands(arguments)) if self._sizes else []
        if name in operations.SUMMARIES or any(each is not UNTRACED for _, each in operands):
            with self.pause():
                trace = operations.derive(name, operands, self._sizes, self._may_read())
        # A custom operator or a backward pass launches its kernels out of this mode's sight.
        launches: list[Trace] = []
        self._launched_within = [*self._launched_within, launches]
        try:
            result = run()
        finally:
            self._launched_within = [each for each in self._launched_within if each is not launches]
        if (trace := merged([trace, *launches])) is UNTRACED:
            return result
        if name in _LEAVING or isinstance(result, torch.Tensor | np.ndarray | str):
            self.read.update(trace.origin)
        with self.pause():
            return self._passed_on(full_name, operands, result, trace, bool(launches))

    def _passed_on(self, full_name: str, operands: list[Operand], result: Any, trace: Trace, launched: bool) -> Any:
        name, given = operations.plain_name(full_name), [value for value, _ in operands]
        self._has_given_bytes |= name in _AS_BYTES and bool(trace.origin)
        if name in operations.LISTINGS and len(operands) == 1 and trace.opinion:
            self._left_torch(None, trace)
        if name == "backward":
            self._in_gradients = merged([self._in_gradients, trace])
        elif name == "setitem" or (launched and result is None):
            self._mark(given[:1] if name == "setitem" else given, trace)
        elif isinstance(result, np.ndarray | np.generic) or (name in _LEAVING and not torch.is_tensor(result)):
            # Leaving is no arithmetic, so the value stays as raw as it was.
            return self._left_torch(result, operands[0][1] if name in _LEAVING and operands else trace)
        else:
            works_in_place = full_name.startswith("__i") or (full_name.endswith("_") and not full_name.endswith("__"))
            for tensor in tensors_in(result):
                is_view = any(storage is own for storage in _storages(given[:1]) for own in _storages(tensor))
                if works_in_place or launched or not is_view:
                    is_selection = name in operations.SELECTIONS
                    self._mark(tensor, trace.selected(tensor.numel(), id(trace)) if is_selection else trace)
        return result

    def _operands(self, arguments: Any) -> Iterator[Operand]:
        for value in _values_in(arguments):
            if isinstance(value, torch.Tensor):
                trace = next((self._traces.get(storage, UNTRACED) for storage in _storages(value)), UNTRACED)
                if trace.size and value.numel() < trace.size:
                    trace = trace.selected(value.numel(), (value.storage_offset(), value.shape, value.stride()))
                yield value, trace
            elif isinstance(value, np.ndarray):
                yield value, arrays.trace_of(value)
            elif number := self._numbers.get(id(value)):
                yield number

    def _forget_overwritten(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """An output that the script replaces whole, as with its reference, no longer shows anything."""
        if name in _OVERWRITES or (name == "__setitem__" and _is_everything(args[1])):
            target, sources = args[0], args[1:]
        else:
            target, sources = kwargs.get("out"), [args, [value for key, value in kwargs.items() if key != "out"]]
        for storage in _storages(target) if isinstance(target, torch.Tensor) else ():
            is_whole = target.numel() * target.element_size() == storage.nbytes()
            if is_whole and not any(storage is source for source in _storages(sources)):
                self._traces.pop(storage, None)

    def _left_torch(self, value: Any, trace: Trace) -> Any:
        """Python's arithmetic cannot be followed. So the lines that were running keep the trace too."""
        lines = [line for line in stack_lines() if self._is_users(line[0])]
        for line in lines:
            self._left_at[line] = merged(
                [UNTRACED if line in self._asserted else self._left_at.get(line, UNTRACED), trace]
            )
        self._asserted.difference_update(lines)
        if isinstance(value, np.ndarray):
            self.follow_numpy()
            return arrays.traced(value, replace(trace, size=value.size)) if trace.origin else value
        # Every copy of a list shares its numbers, so the first stands for it.
        number = next(_values_in(value), None)
        if isinstance(number, float | np.generic) and not isinstance(number, np.bool_):
            if len(self._numbers) == _MOST_NUMBERS:
                del self._numbers[next(iter(self._numbers))]
            self._numbers[id(number)] = number, trace
            if number is value and value != value:
                self.nan_at.update(lines)
            if number is not value:
                self.follow_numpy()
        return value

    def follow_numpy(self) -> None:
        """Begins only once the script shows a use of numpy, since these patches slow the emulator."""

        def follow(name: str, operands: Any, run: Callable[[], Any]) -> Any:
            return run() if self.paused else self._follow(name, operands, run)

        def converting(convert: Callable[..., Any], *args: Any, **options: Any) -> Any:
            if self.paused:
                return convert(*args, **options)
            return self._follow("to", args[:1], partial(convert, *args, **options))

        if not self._follows_numpy:
            self._follows_numpy, arrays.array.follow = True, follow
            wrap(np, "array", converting)
            wrap(np, "asarray", converting)
            wrap(torch, "from_numpy", converting)

    def _mark(self, value: Any, trace: Trace) -> None:
        for tensor in tensors_in(value) if trace is not UNTRACED else ():
            for storage in _storages(tensor):
                earlier = self._traces.get(storage, UNTRACED)
                is_whole = tensor.numel() >= earlier.size
                # What works in place has its operand's trace in its own, with any newer opinion.
                kept = replace(earlier, opinion=None) if is_whole and earlier.opinion else earlier
                self._traces[storage] = replace(merged([kept, trace]), size=max(earlier.size, tensor.numel()))


def _values_in(value: Any) -> Iterator[Any]:
    """Of a list of numbers, only the first."""
    if isinstance(value, list) and value and isinstance(value[0], int | float):
        yield value[0]
    elif isinstance(value, list | tuple | dict):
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
        except (NotImplementedError, RuntimeError):  # A sparse or batched tensor has none.
            continue
