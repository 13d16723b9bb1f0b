"""What each of torch's and numpy's operations, known by its name, does to the trace of its operands."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from npuq_runner.checks.opinion import Grade, Opinion, Sample
from npuq_runner.checks.trace import UNTRACED, Trace, merged

Operand = tuple[Any, Trace]
"""A tensor, an array or a traced number."""

_SHAPED_AS_THE_FIRST = {
    *(f"{filling}_like" for filling in ("empty", "full", "ones", "rand", "randint", "randn", "zeros")),
    *(f"new_{filling}" for filling in ("empty", "empty_strided", "full", "ones", "tensor", "zeros")),
}
_FINITENESS = {"isfinite", "isinf", "isnan"}
_OF_THE_FIRST = {"expand_as", "reshape_as", "to", "type_as", "view_as"}
_DIFFERENCES = {"sub", "subtract", "rsub", "eq", "equal", "ne", "not_equal", "isclose"}
_MEETINGS = _DIFFERENCES | {"cosine_similarity", "dist", "pairwise_distance"}
_MEETINGS |= {f"{name}_loss" for name in ("huber", "l1", "mse", "smooth_l1")}
_REDUCTIONS = {"amax", "amin", "linalg_norm", "linalg_vector_norm", "max", "mean", "min", "norm", "std", "sum", "var"}
GREATER, LESS = {"ge", "greater", "greater_equal", "gt"}, {"le", "less", "less_equal", "lt"}
_BOUNDS = GREATER | LESS
SUMMARIES = _REDUCTIONS | _BOUNDS | {"argmax", "argmin", "histc", "median", "quantile", "sign", "sort", "topk"}
"""Many different tensors give the same result in these."""
SUMMARIES |= {"argsort", "count_nonzero", "kthvalue", "logsumexp", "mode", "nanmean", "nansum", "prod"}
SUMMARIES |= {"group_norm", "instance_norm", "layer_norm", "log_softmax", "normalize", "rms_norm", "softmax"}
SUMMARIES |= {"abs", "bool", "ceil", "clamp", "clip", "floor", "relu", "round", "sgn", "signbit", "trunc"}
LISTINGS = {"argwhere", "flatnonzero", "nonzero", "where"}
"""These can give the positions at which a mask holds. The size of that result is a count of elements."""
_KEEP_RAW = _REDUCTIONS | _BOUNDS | {"abs", "absolute", "all", "any", "clone", "cpu", "double", "float", "to"}
_MOVES = {"copy", "masked_fill", "setitem", "where"}
SELECTIONS = {"getitem", "gather", "index_select", "masked_select", "take"}
_MASKINGS = {"and", "logical_and", "masked_fill", "mul", "multiply", "where"}


def plain_name(name: str) -> str:
    """`sub` for `sub_`, `__sub__` and `__isub__` too."""
    return name[3:-2] if name in ("__isub__", "__imul__", "__itruediv__") else name.strip("_")


def derive(name: str, operands: Sequence[Operand], sizes: Collection[int], may_read: bool) -> Trace:
    """The trace of the result. Call this first, as the operation may work in place. `sizes` are those of outputs."""
    operands = operands[:1] if name in _OF_THE_FIRST else operands[1:] if name in _SHAPED_AS_THE_FIRST else operands
    trace = merged(each for _, each in operands)
    if name in _FINITENESS and trace.origin and may_read and not as_tensor(operands[0][0]).isfinite().all():
        return Trace(is_finiteness=True)
    if name in _FINITENESS:
        return UNTRACED
    if trace.is_raw and (name not in _KEEP_RAW or len(operands) > 1):
        trace = replace(trace, is_raw=False)
    arrays = [each for each in operands if isinstance(each[0], torch.Tensor | np.ndarray) and size_of(each[0]) > 1]
    if len(arrays) > 1 and name in _DIFFERENCES and trace.origin and _cancel(*arrays[:2]):
        return UNTRACED
    try:
        return _with_opinion(name, trace, arrays, sizes) if may_read and arrays else trace
    except (TypeError, ValueError, RuntimeError):  # Sparse, packed or batched values: the script's own check stands.
        return trace


def size_of(value: torch.Tensor | np.ndarray[Any, Any]) -> int:
    return value.numel() if isinstance(value, torch.Tensor) else value.size


def as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    return torch.from_numpy(np.require(value, requirements=["C", "W", "E"]))


def _cancel(one: Operand, other: Operand) -> bool:
    """An output that is set against itself leaves nothing that shows whether it is right."""
    return bool(one[0].shape == other[0].shape) and one[1].origin == other[1].origin


def _with_opinion(name: str, trace: Trace, arrays: Sequence[Operand], sizes: Collection[int]) -> Trace:
    if len(arrays) == 1:
        is_summary = name in SUMMARIES and not trace.opinion and size_of(arrays[0][0]) in sizes
        return _with_sample(name, trace, as_tensor(arrays[0][0])) if is_summary else trace
    if name in SELECTIONS and trace.is_finiteness and not trace.origin:
        return _of_finite_elements(trace, *(as_tensor(value) for value, _ in arrays[:2]))
    (actual, of_actual), (expected, of_expected) = sorted(arrays[:2], key=lambda each: -each[1].depth)
    if trace.opinion and name in _MASKINGS and not trace.is_finiteness and not all(t.origin for _, t in arrays):
        return replace(trace, opinion=trace.opinion.of_a_selection())
    is_settled = trace.opinion is not None and trace.opinion.grade == Grade.AGREES
    if is_settled or size_of(actual) != size_of(expected) or of_actual.origin == of_expected.origin:
        return trace
    # Tensors meet in other operations for many reasons. If they are alike, it is to measure that.
    if name in _MEETINGS or (name not in _MOVES and _are_alike(as_tensor(actual), as_tensor(expected))):
        opinion = trace.judge(as_tensor(actual), as_tensor(expected))
        if opinion and opinion.grade == Grade.AGREES:
            opinion = trace.doubt_behind_summaries() or opinion
        # In `(out - x) - delta`, the first meeting was none with a reference.
        if opinion and not (trace.opinion and trace.opinion.grade <= opinion.grade):
            return replace(trace, opinion=opinion)
    return trace


def _with_sample(name: str, trace: Trace, tensor: torch.Tensor) -> Trace:
    if name in ("sort", "topk") and not tensor.is_floating_point():  # Indices may come in any order.
        return trace
    if trace.origin:
        return replace(trace, summarised={**trace.summarised, name: Sample.of(tensor)})
    return replace(trace, summarised_reference={**trace.summarised_reference, name: Sample.of(tensor)})


def _are_alike(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.is_floating_point() and other.is_floating_point() and Sample.of(one).resembles(Sample.of(other))


def _of_finite_elements(trace: Trace, reference: torch.Tensor, mask: torch.Tensor) -> Trace:
    """`ref[out.isfinite()]` may leave out only what is not finite in the reference either."""
    if mask.dtype != torch.bool or mask.shape != reference.shape or not reference.is_floating_point():
        return trace
    if not (hidden := int((reference.isfinite() & ~mask.to(reference.device)).sum())):
        return trace
    description = f"It leaves out {hidden:,} elements in which the output is not finite, and the reference is."
    return replace(trace, opinion=Opinion(Grade.NOT_FINITE, description))
