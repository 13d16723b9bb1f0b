"""Matrix multiplication."""

import numpy as np

from npuq_base.findings import Code
from npuq_emulator.ascend950.copies import BLOCK_SCALED, COPIES, HINTS
from npuq_emulator.interpreter import dtypes, ir
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.interpreter.matmul import matrix, multiply
from npuq_emulator.interpreter.operations import Table
from npuq_emulator.interpreter.product_loop import Load, Product

OPERATIONS = Table()

_SCALED_TOGETHER = 32
"""Elements along K that share one scale."""


def classify(call: ir.Call) -> Load | Product | None:
    if call.name in COPIES and call.annotations.keys() <= HINTS and call.args[0].buffer.scope == "global":
        return Load(*call.args[:2])
    return Product._make((*call.args[:5], call.args[9])) if call.name == "tl.tileop.gemm" else None


def _operands(core: Core, call: ir.Call) -> tuple[Array, Array, Array, bool]:
    """M by K, K by N, the accumulator, and whether to clear it."""
    left, right, result = (matrix(core.tile(region)) for region in call.args[:3])
    transpose_left, transpose_right, clear = (core.integer(call.args[index]) for index in (3, 4, 9))
    return left.T if transpose_left else left, right.T if transpose_right else right, result, bool(clear)


@OPERATIONS.register("tl.tileop.gemm")
def _gemm(core: Core, call: ir.Call) -> None:
    multiply(*_operands(core, call))


@OPERATIONS.register(BLOCK_SCALED)
def _gemm_blockscaled(core: Core, call: ir.Call) -> None:
    left, right, result, clear = _operands(core, call)
    left_scales, right_scales = (matrix(core.tile(region)) for region in call.args[-3:-1])
    multiply(_scaled(left, left_scales), _scaled(right.T, right_scales).T, result, clear)


def _scaled(rows: Array, scales: Array) -> Array:
    """Each byte of the scales is a power of two."""
    factors = dtypes.widen(np.ascontiguousarray(scales).view(dtypes.numpy("float8_e8m0fnu")))
    factors = factors[: rows.shape[0]].repeat(_SCALED_TOGETHER, -1)[:, : rows.shape[1]]
    if factors.shape != rows.shape:
        raise Fault(
            Code.GEMM_SHAPES, f"Scales of shape {list(scales.shape)} do not cover a tile of {list(rows.shape)}."
        )
    return np.asarray(dtypes.widen(rows) * factors)
