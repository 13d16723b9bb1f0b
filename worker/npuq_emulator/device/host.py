"""Makes the machine look like an Ascend host: the driver's nodes, `torch.accelerator`, pinned memory."""

import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

import torch
import torch.utils._device

from npuq_base import diagnostics, patching
from npuq_base.findings import unsupported
from npuq_emulator.device import compiling, runtime

_NODES = ("davinci0", "davinci_manager", "devmm_svm", "hisi_hdc")
_REDIRECTED = {"/dev", "/dev/", *(f"/dev/{node}" for node in _NODES)}
_AS_ON_THE_DEVICE = "synchronize empty_cache memory_allocated max_memory_allocated memory_reserved max_memory_reserved"
_AS_ON_THE_DEVICE += " reset_peak_memory_stats memory_stats"
_FACTORIES = "arange as_tensor empty empty_like empty_strided full full_like ones ones_like rand randint randn tensor"
_FACTORIES += " randperm zeros zeros_like"

_pinned: WeakSet[torch.UntypedStorage] = WeakSet()
_list_folder = os.listdir


def install() -> None:
    for name in ("access", "listdir", "lstat", "scandir", "stat"):
        original = getattr(os, name)
        patching.wrap(os, name, _look_for_nodes)
        for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            functions.update([getattr(os, name)] if original in functions else [])

    for name in _AS_ON_THE_DEVICE.split():
        patching.replace(torch.accelerator, name, getattr(runtime, name))
    patching.replace(torch.accelerator, "get_memory_info", runtime.mem_get_info)

    torch.utils._device._device_constructors()  # It remembers the real factories.
    for name in _FACTORIES.split():
        patching.wrap(torch, name, _make_pinned)
    patching.replace(torch.Tensor, "pin_memory", lambda self, device=None: _pin(self.clone()))
    patching.replace(torch.Tensor, "is_pinned", lambda self, device=None: self.untyped_storage() in _pinned)

    if torch.distributed.is_available():
        patching.wrap(torch.distributed, "init_process_group", _one_rank)
    compiling.install()


def _one_rank(initialise: Callable[..., None], backend: str | None = None, *args: Any, **options: Any) -> None:
    """The CPU's collectives do HCCL's work."""
    if "hccl" in (backend or "hccl"):
        if int(options.get("world_size") or os.environ.get("WORLD_SIZE", 1)) > 1:
            diagnostics.fail(unsupported("a process group of several ranks"))
        backend, options = "gloo", options | {"device_id": None}
    initialise(backend, *args, **options)


def _look_for_nodes(look: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if args and isinstance(args[0], str | Path) and (path := str(args[0])) in _REDIRECTED:
        return look(_devices() + path.removeprefix("/dev"), *args[1:], **options)
    return look(*args, **options)


@cache
def _devices() -> str:
    """A folder with all that /dev has, and the driver's nodes."""
    folder = tempfile.mkdtemp()
    for name in {*_list_folder("/dev"), *_NODES}:
        Path(folder, name).symlink_to(os.devnull if name in _NODES else f"/dev/{name}")
    return folder


def _make_pinned(make: Callable[..., torch.Tensor], *args: Any, pin_memory: bool = False, **options: Any) -> Any:
    return _pin(make(*args, **options)) if pin_memory else make(*args, **options)


def _pin(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_cpu:
        raise RuntimeError(f"Only a tensor on the CPU can be pinned, and this one is on {tensor.device}.")
    _pinned.add(tensor.untyped_storage())
    return tensor
