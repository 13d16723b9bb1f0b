"""How close a result must be to its reference."""

import torch

from npuq_base.protocol import Options
from npuq_runner.compare.difference import Tolerance, blocks

_RTOL = {"float64": 1e-7, "complex128": 1e-7, "float32": 1e-4, "complex64": 1e-4, "float16": 1e-2, "bfloat16": 2e-2}
_RTOL_OF_NARROW_WORK = 1e-2


def is_narrow(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize < 4


def tolerance_for(expected: torch.Tensor, options: Options, *, narrow_work: bool) -> Tolerance:
    """`narrow_work` says that the result was computed from, or in, floats of less than single precision."""
    rtol = atol = 0.0
    if expected.is_floating_point() or expected.is_complex():
        limits = torch.finfo(expected.dtype)
        rtol = _RTOL.get(str(expected.dtype).removeprefix("torch."), limits.eps)
        rtol = max(rtol, _RTOL_OF_NARROW_WORK) if narrow_work else rtol
        # A fixed figure would fail a long sum where it cancels, and pass zeros for a softmax.
        smallest_step = limits.smallest_normal * limits.eps
        atol = max(float(f"{rtol * _typical_magnitude(expected):.2g}"), smallest_step)
    return Tolerance(
        rtol if options.rtol is None else options.rtol, atol if options.atol is None else options.atol, equal_nan=True
    )


def _typical_magnitude(tensor: torch.Tensor) -> float:
    """The mean of what is finite and not zero, unless a few huge values, such as a mask's, make up that mean."""
    total, count, samples = 0.0, 0, []
    for block in blocks(tensor):
        sizes = (block if block.is_complex() else block.double()).abs()
        sizes = sizes[sizes.isfinite() & (sizes > 0)]
        total, count = total + sizes.sum().item(), count + len(sizes)
        samples.append(sizes[:: max(len(sizes) // 256, 1)].clone())
    if not count:
        return 0.0
    lower_quartile = torch.cat(samples).double().quantile(0.25).item()
    return min(total / count, max(1.0, 100 * lower_quartile))
