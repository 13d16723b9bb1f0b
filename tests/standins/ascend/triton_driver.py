"""Stands in for Triton-Ascend's driver and its last compiler stage, which need CANN. Every kernel adds two tensors."""

from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

# Triton loads its backend from a file, and not as a module that can be imported.
backend = triton.backends.backends["ascend"].compiler.add_stages.__globals__


def to_binary(linalg, metadata, options):
    return backend["_parse_linalg_metadata"](linalg, metadata)[0].encode()


def launch(*arguments):
    x, y, out, _size = arguments[9:]
    torch.add(x, y, out=out)


backend["linalg_to_bin_enable_npu_compile_A2_A3"] = to_binary
utilities = SimpleNamespace(get_device_properties=lambda _: {"max_shared_mem": 1}, load_binary=lambda *_: (1, 1, 0, 0))
driver = SimpleNamespace(
    utils=utilities,
    launcher_cls=lambda *_: launch,
    get_current_device=torch.npu.current_device,
    get_current_stream=lambda _: 0,
    get_current_target=lambda: GPUTarget("npu", "Ascend910B3", 0),
)
triton.runtime.driver.set_active(driver)
