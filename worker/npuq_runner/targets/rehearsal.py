"""An `npu` device that is not there, so that a script can reach its kernels and compile them without the card.

Its tensors are torch's meta tensors, which have a shape and no data. The emulator's device would serve too, but it
needs a later torch than Ascend hosts have.
"""

import importlib.machinery
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import rename_privateuse1_backend

from npuq_base import chips, notes, patching
from npuq_base.patching import answering
from npuq_runner.records import RehearsalOver
from npuq_runner.targets.ascend import Ascend

_SMALL = 2**16
"""CPU tensors up to this many elements keep their values, which may be sizes. Larger ones are a reference's data."""
_MAX_GUESSES = 1000
_VALUE_READERS = {"item", "__bool__", "__float__", "__int__", "__index__", "__format__", "tolist", "numpy", "__array__"}


class Inert:
    """A stream, an event, a graph or a library: whatever is asked of it succeeds."""

    npu_stream = 0

    def __init__(self, *args: Any, **options: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Callable[..., int]:
        return lambda *args, **options: 0

    def __enter__(self) -> "Inert":
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def elapsed_time(self, other: Any) -> float:
        return float("nan")


class _Properties(types.SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise RehearsalOver(f"only the device knows its {name}")


class Rehearsal(Ascend):
    is_rehearsal = True

    @classmethod
    def load(cls) -> None:
        """Stand in for torch_npu, whose driver library would claim every device in sight."""
        npu = types.ModuleType("torch_npu.npu")
        answers = dict.fromkeys(("synchronize", "set_device", "empty_cache", "manual_seed", "manual_seed_all", "init"))
        answers |= dict.fromkeys(("is_current_stream_capturing", "_is_in_bad_fork", "is_initialized"), False)
        answers |= {"is_available": True, "device_count": 1, "current_device": 0}
        vars(npu).update({name: answering(answer) for name, answer in answers.items()})
        inert = ("Event", "Stream", "NPUGraph", "graph", "stream", "device", "current_stream", "default_stream")
        vars(npu).update(dict.fromkeys(inert, Inert))
        package = types.ModuleType("torch_npu")
        vars(package).update(npu=npu, __spec__=importlib.machinery.ModuleSpec("torch_npu", None))
        patching.provide({"torch_npu": package, "torch_npu.npu": npu})
        rename_privateuse1_backend("npu")
        torch._register_device_module("npu", npu)
        torch.empty(1, device="meta").add(1)  # The first such operator imports a second's worth of torch.
        super().load()

    def begin(self) -> None:
        """Everything that enters a cache key must come out as it will on the device."""
        soc = chips.find_soc(self.soc)
        cores = {"cube_core_num": soc.cube_cores, "vector_core_num": soc.vector_cores} if soc else {}
        properties = _Properties(name=self.soc or "", **cores | notes.read(self._properties_file))
        vars(self.module).update(get_device_name=answering(self.soc or ""), get_device_properties=answering(properties))
        for owner in (torch.Tensor, torch.nn.Module):
            patching.add(owner, "npu", lambda self, *args, **options: self.to("npu"))
        patching.add(torch.Tensor, "is_npu", property(lambda self: self.is_meta))
        patching.wrap(torch, "set_default_device", lambda set_default, device: set_default(_without_npu(device)))
        patching.replace(torch.testing, "assert_close", answering(None))
        _NoArithmetic().__enter__()  # type: ignore[no-untyped-call]

    def is_fault(self, error: BaseException) -> bool:
        """The script met something that the real torch_npu would have had."""
        return isinstance(error, AttributeError) and any(
            error.obj is each for each in (self.module, sys.modules["torch_npu"])
        )


class _NoArithmetic(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._guesses = itertools.count(1)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        kwargs = dict(kwargs or {})
        if name in ("__get__", "__set__", "_has_compatible_shallow_copy_type") or func is torch.device:
            result = func(*args, **kwargs)
            return torch.device("npu", 0) if name == "__get__" and _is_meta_device(result) else result
        if "device" in kwargs:
            kwargs["device"] = _without_npu(kwargs["device"])
        if name == "to":
            args = tuple(map(_without_npu, args))
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
        if not any(tensor.is_meta or tensor.numel() > _SMALL for tensor in tensors):
            return func(*args, **kwargs)

        if name in ("allclose", "equal"):
            return True
        if name in _VALUE_READERS:
            return func(self._guess(args[0]), *args[1:], **kwargs)
        if name == "cpu":
            return args[0]
        if name == "to":
            args, kwargs = tree_map_only((str, torch.device), lambda _: "meta", (args, kwargs))
        args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), (args, kwargs))
        return func(*args, **kwargs)

    def _guess(self, tensor: torch.Tensor) -> torch.Tensor:
        """An error of zero, or a check that held. An integer might be a kernel's size, so none is ever made up."""
        if tensor.numel() > _SMALL or next(self._guesses) > _MAX_GUESSES:
            raise RehearsalOver("the script depends on values that the device computes")
        if not (tensor.is_floating_point() or tensor.dtype == torch.bool):
            raise RehearsalOver("the script reads an integer that the device computes")
        return torch.full(tensor.shape, tensor.dtype == torch.bool, dtype=tensor.dtype, device="cpu")


def _without_npu(value: Any) -> Any:
    return "meta" if isinstance(value, str | torch.device) and str(value).partition(":")[0] == "npu" else value


def _is_meta_device(value: Any) -> bool:
    return isinstance(value, torch.device) and value.type == "meta"
