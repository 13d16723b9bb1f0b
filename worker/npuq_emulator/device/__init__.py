"""The `npu` device of torch, on the CPU."""

import sys
from functools import cache

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from npuq_emulator.device import extension, generator, runtime, tensor


@cache
def register() -> None:
    """Make `torch.npu` and `import torch_npu` work."""
    _setup_privateuseone_for_python_backend(rename="npu", backend_module=runtime)
    tensor.register_factories()
    vars(torch)["Generator"] = generator.Generator
    sys.modules |= extension.modules()
