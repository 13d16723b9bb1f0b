"""What the cube computes."""

import numpy as np
import torch

from npuq_base.findings import Code
from npuq_emulator.interpreter import dtypes, ir
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Fault


def matrix(core: Core, region: ir.Region, direction: int = ir.READ) -> Array:
    tile = core.tile(region)
    return core.borrow(tile.window(), direction).reshape(tile.extents[-2:])


def multiply(left: Array, right: Array, result: Array, clear: bool) -> None:
    """Add `left @ right` to `result` in place, accumulating in float32 or exactly in integers."""
    if left.shape[1] != right.shape[0] or result.shape != (left.shape[0], right.shape[1]):
        shapes = f"{list(left.shape)} by {list(right.shape)} into {list(result.shape)}"
        raise Fault(Code.GEMM_SHAPES, f"A matrix product's tiles do not fit: {shapes}.")
    a, b = dtypes.to_torch(left), dtypes.to_torch(right)
    if result.dtype == dtypes.FLOAT32:
        dtypes.to_torch(result).addmm_(a.float(), b.float(), beta=0 if clear else 1)
        return
    product = torch.mm(a.double(), b.double()).numpy()
    if not dtypes.is_float(result.dtype):
        product = product.astype(np.int64)
    result[...] = dtypes.cast(product if clear else product + dtypes.widen(result), result.dtype)
