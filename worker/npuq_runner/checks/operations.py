"""What each of torch's operations, known by its name, does to the taint of its operands."""

from collections.abc import Collection, Sequence, Set
from dataclasses import replace

import torch

from npuq_runner.checks.taint import CLEAN, Taint, merged
from npuq_runner.compare.opinion import Grade, Opinion, Sample
from npuq_runner.records import KernelRecord

Operand = tuple[torch.Tensor, Taint]

_SHAPED_AS_THE_FIRST = {
    *(f"{filling}_like" for filling in ("empty", "full", "ones", "rand", "randint", "randn", "zeros")),
    *(f"new_{filling}" for filling in ("empty", "empty_strided", "full", "ones", "tensor", "zeros")),
}
_FINITENESS = {"isfinite", "isinf", "isnan"}
_OF_THE_FIRST = {"expand_as", "reshape_as", "to", "type_as", "view_as"}
_SUBTRACTIONS = {"dist", "rsub", "sub", "subtract"}
_DIFFERENCES = {"sub", "subtract", "rsub", "eq", "equal", "ne", "not_equal", "isclose"}
_MEETINGS = _DIFFERENCES | {"cosine_similarity", "dist", "pairwise_distance"}
_MEETINGS |= {f"{name}_loss" for name in ("huber", "l1", "mse", "smooth_l1")}
_REDUCTIONS = {"amax", "amin", "linalg_norm", "linalg_vector_norm", "max", "mean", "min", "norm", "std", "sum", "var"}
_BOUNDS = {"ge", "greater", "greater_equal", "gt", "le", "less", "less_equal", "lt"}
SUMMARIES = _REDUCTIONS | _BOUNDS | {"argmax", "argmin", "histc", "median", "quantile", "sign", "sort", "topk"}
"""Many different tensors give the same result in these."""
SUMMARIES |= {"argsort", "count_nonzero", "kthvalue", "logsumexp", "mode", "nanmean", "nansum", "prod"}
SUMMARIES |= {"group_norm", "instance_norm", "layer_norm", "log_softmax", "normalize", "rms_norm", "softmax"}
SUMMARIES |= {"abs", "bool", "ceil", "clamp", "clip", "floor", "relu", "round", "sgn", "signbit", "trunc"}
LISTINGS = {"argwhere", "nonzero", "unique", "where"}
"""These can give the positions at which a mask holds. The size of that result is a count of elements."""
_COPIES = _OF_THE_FIRST | {
    "bfloat16",
    "clone",
    "contiguous",
    "cpu",
    "deepcopy",
    "double",
    "float",
    "half",
    "int",
    "long",
}
_COPIES |= {"cat", "concat", "copy", "flatten", "npu", "ravel", "reshape", "setitem", "stack", "type"}
_MOVES = {"copy", "masked_fill", "setitem", "where"}
SELECTIONS = {"getitem", "gather", "index_select", "masked_select", "take"}
_MASKINGS = {"and", "logical_and", "masked_fill", "mul", "multiply", "where"}


def plain_name(name: str) -> str:
    """`sub` for `sub_`, `__sub__` and `__isub__` too."""
    return name[3:-2] if name in ("__isub__", "__imul__", "__itruediv__") else name.strip("_")


def derive(
    name: str, operands: Sequence[Operand], sizes: Collection[int], may_read: bool, escaped: Set[KernelRecord]
) -> Taint:
    """The taint of the result. Call this first, as the operation may work in place. `sizes` are those of outputs."""
    operands = operands[:1] if name in _OF_THE_FIRST else operands[1:] if name in _SHAPED_AS_THE_FIRST else operands
    taint = merged(each for _, each in operands)
    if name in _FINITENESS and taint.origin and may_read and not operands[0][0].isfinite().all():
        return Taint(is_finiteness=True)
    if name in _FINITENESS:
        return CLEAN
    if taint.is_copy and not _only_copies(name, operands):
        taint = replace(taint, is_copy=False)
    arrays = [each for each in operands if each[0].numel() > 1]
    if len(arrays) > 1 and name in _DIFFERENCES and taint.origin and _cancel(*arrays[:2]):
        return CLEAN
    try:
        return _with_opinion(name, taint, arrays or operands, sizes, escaped) if may_read and operands else taint
    except (TypeError, ValueError, RuntimeError):  # Sparse, packed or batched values: the script's own check stands.
        return taint


def is_plain(actual: Taint, expected: Taint, escaped: Set[KernelRecord]) -> bool:
    """Whether an output itself meets what owes nothing to it. What has left torch could have come back as anything."""
    return actual.is_copy and not expected.is_foreign and escaped.isdisjoint(actual.origin)


def _only_copies(name: str, operands: Sequence[Operand]) -> bool:
    if name in SELECTIONS:
        return not any(taint.origin for _, taint in operands[1:])
    if name in ("copy", "setitem"):  # What the script writes over an output may be its reference.
        return len(operands) > 1 and operands[-1][1].is_copy
    return name in _COPIES


def _cancel(one: Operand, other: Operand) -> bool:
    """An output that is set against itself leaves nothing that shows whether it is right."""
    return bool(one[0].shape == other[0].shape) and one[1].origin == other[1].origin


def _with_opinion(
    name: str, taint: Taint, arrays: Sequence[Operand], sizes: Collection[int], escaped: Set[KernelRecord]
) -> Taint:
    is_scalar = arrays[0][0].numel() == 1
    if len(arrays) == 1:
        is_summary = name in SUMMARIES and not (taint.opinion or is_scalar) and arrays[0][0].numel() in sizes
        return _with_sample(name, taint, arrays[0][0]) if is_summary else taint
    if name in SELECTIONS and taint.is_finiteness and not taint.origin:
        return _of_finite_elements(taint, arrays[0][0], arrays[1][0])
    (actual, of_actual), (expected, of_expected) = sorted(arrays[:2], key=lambda each: -each[1].depth)
    if is_scalar and not (of_actual.is_copy and name in _MEETINGS):
        return taint
    if taint.opinion and name in _MASKINGS and not taint.is_finiteness and not all(t.origin for _, t in arrays):
        return replace(taint, opinion=taint.opinion.of_a_selection())
    is_settled = taint.opinion is not None and taint.opinion.grade == Grade.AGREES
    if is_settled or actual.numel() != expected.numel() or of_actual.origin == of_expected.origin:
        return taint
    # Tensors meet in other operations for many reasons. If they are alike, it is to measure that.
    if name in _MEETINGS or (name not in _MOVES and _are_alike(actual, expected)):
        opinion = taint.judge(actual, expected)
        if opinion and opinion.grade == Grade.AGREES:
            opinion = taint.weakness_behind_summaries() or opinion
        # In `(out - x) - delta`, the first meeting was none with a reference.
        if opinion and not (taint.opinion and taint.opinion.grade <= opinion.grade):
            plain = is_plain(of_actual, of_expected, escaped)
            return replace(taint, opinion=replace(opinion, is_plain=plain, is_distance=name in _SUBTRACTIONS))
    return taint


def _with_sample(name: str, taint: Taint, tensor: torch.Tensor) -> Taint:
    if name in ("sort", "topk") and not tensor.is_floating_point():  # Indices may come in any order.
        return taint
    if taint.origin:
        return replace(taint, summarised={**taint.summarised, name: Sample.of(tensor)})
    return replace(taint, summarised_reference={**taint.summarised_reference, name: Sample.of(tensor)})


def _are_alike(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.is_floating_point() and other.is_floating_point() and Sample.of(one).resembles(Sample.of(other))


def _of_finite_elements(taint: Taint, reference: torch.Tensor, mask: torch.Tensor) -> Taint:
    """`ref[out.isfinite()]` may leave out only what is not finite in the reference either."""
    if mask.dtype != torch.bool or mask.shape != reference.shape or not reference.is_floating_point():
        return taint
    if not (hidden := int((reference.isfinite() & ~mask.to(reference.device)).sum())):
        return taint
    description = f"It leaves out {hidden:,} elements in which the output is not finite, and the reference is."
    return replace(taint, opinion=Opinion(Grade.NOT_FINITE, description))
