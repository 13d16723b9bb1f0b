"""The `npu` device of torch, on the CPU."""

from functools import cache

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from npuq_base import patching
from npuq_emulator.device import autocast, extension, generator, lazy, runtime, storage, tensor


@cache
def register() -> None:
    """Make `torch.npu` and `import torch_npu` work."""
    _setup_privateuseone_for_python_backend(rename="npu", backend_module=runtime)
    tensor.register_factories()
    patching.replace(torch, "Generator", generator.Generator)
    extension.install()
    autocast.register()
    lazy.install()
    storage.install()
