"""What the cube computes."""

from typing import Any

import numpy as np
import torch

from npuq_base.findings import Code
from npuq_emulator.interpreter import dtypes, ir
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Fault


def matrix(core: Core, region: ir.Region, direction: int = ir.READ) -> Array:
    tile = core.tile(region)
    return core.borrow(tile.window(), direction).reshape(core.shape[: core.block.count > 1] + tile.extents[-2:])


def transposed(matrices: Array, wanted: Any = True) -> Array:
    return matrices.swapaxes(-1, -2) if wanted else matrices


def multiply(core: Core, left: Array, right: Array, result: Array, clear: bool) -> None:
    """Add `left @ right` to `result` in place: in float32 or exactly in integers. Each may be a batch."""
    if left.shape[-1] != right.shape[-2] or result.shape[-2:] != (left.shape[-2], right.shape[-1]):
        shapes = f"{list(left.shape)} by {list(right.shape)} into {list(result.shape)}"
        raise Fault(Code.GEMM_SHAPES, f"A matrix product's tiles do not fit: {shapes}.")
    if core.skips:
        return
    a, b = dtypes.to_torch(left), dtypes.to_torch(right)
    if result.dtype == dtypes.FLOAT32:
        total, (a, b) = dtypes.to_torch(result), (each.float().expand(*result.shape[:-2], -1, -1) for each in (a, b))
        (total.addmm_ if result.ndim == 2 else total.baddbmm_)(a, b, beta=0 if clear else 1)
        return
    product = torch.matmul(a.double(), b.double()).numpy()
    if not dtypes.is_float(result.dtype):
        product = product.astype(np.int64)
    result[...] = dtypes.cast(product if clear else product + dtypes.widen(result), result.dtype)
