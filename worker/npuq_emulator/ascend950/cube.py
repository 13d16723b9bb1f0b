"""Matrix multiplication."""

import numpy as np

from npuq_base.findings import Code
from npuq_emulator.ascend950.copies import COPIES, HINTS, follow_unit_flag
from npuq_emulator.ascend950.sync import BETWEEN_PIPES
from npuq_emulator.interpreter import dtypes, ir
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.interpreter.matmul import matrix, multiply, transposed
from npuq_emulator.interpreter.operations import Table
from npuq_emulator.interpreter.product_loop import Load, Product, Sync

OPERATIONS = Table()

BLOCK_SCALED = "tl.tileop.gemm_blockscaled"
_SCALED_TOGETHER = 32
"""Elements along K that share one scale."""


def classify(call: ir.Call) -> Load | Product | Sync | None:
    if call.name in BETWEEN_PIPES:
        return Sync(is_barrier=False)
    if call.name == "npuq.pad":  # It is empty after a whole tile, and only those are fused.
        return Sync(is_barrier=True)
    if call.name in COPIES and call.annotations.keys() <= HINTS and call.args[0].buffer.scope == "global":
        return Load(*call.args[:2])
    return Product._make((*call.args[:5], call.args[9])) if call.name == "tl.tileop.gemm" else None


@OPERATIONS.register("tl.tileop.gemm", BLOCK_SCALED, blockwise=True)
def _gemm(core: Core, call: ir.Call) -> None:
    transpose_left, transpose_right, clear = (core.integer(call.args[index]) for index in (3, 4, 9))
    pipes, loads_l0 = core.pipes, call.args[0].buffer.scope.startswith("shared.l1")
    pipes.barrier("M")  # On the 950, one product follows another with no barrier.
    pipes.issue("MTE1" if loads_l0 else "M")
    left, right = (matrix(core, region) for region in call.args[:2])
    left, right = transposed(left, transpose_left), transposed(right, transpose_right)
    if call.name == BLOCK_SCALED:
        left_scales, right_scales = (matrix(core, region) for region in call.args[-3:-1])
        left, right = _scaled(left, left_scales), transposed(_scaled(transposed(right), right_scales))
    if loads_l0:
        pipes.hold("M", pipes.completed("MTE1"))
        pipes.issue("M")
    follow_unit_flag(core, call, "FIX", "M")
    multiply(core, left, right, matrix(core, call.args[2], ir.WRITE if clear else ir.READ | ir.WRITE), bool(clear))


def _scaled(rows: Array, scales: Array) -> Array:
    """Each byte of the scales is a power of two."""
    factors = dtypes.widen(np.ascontiguousarray(scales).view(dtypes.numpy("float8_e8m0fnu")))
    factors = factors[..., : rows.shape[-2], :].repeat(_SCALED_TOGETHER, -1)[..., : rows.shape[-1]]
    if factors.shape != rows.shape:
        raise Fault(
            Code.GEMM_SHAPES, f"Scales of shape {list(scales.shape)} do not cover a tile of {list(rows.shape)}."
        )
    return np.asarray(dtypes.widen(rows) * factors)
