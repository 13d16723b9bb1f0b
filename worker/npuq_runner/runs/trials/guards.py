"""The ways in which a result can be wrong besides its values. Each guard gives a failed check, or nothing."""

from collections.abc import Callable

import torch

from npuq_base import poison
from npuq_base.findings import Code
from npuq_runner.checks.log import Check
from npuq_runner.compare.difference import EXACT, Difference, blocks, compare, unwritten
from npuq_runner.runs.trials.trial import Input, Output
from npuq_runner.wording import counted


def check_shape(output: Output) -> Check | None:
    if output.expected is None or output.actual.shape == output.expected.shape:
        return None
    remark = f"Its shape is {list(output.actual.shape)}, and the reference's is {list(output.expected.shape)}."
    return Check(False, output.name, remark=remark, code=Code.WRONG_SHAPE)


def check_dtype(output: Output) -> Check | None:
    if output.expected is None or output.actual.dtype == output.expected.dtype:
        return None
    remark = (
        f"Its dtype is {output.actual.dtype}, and the reference's is {output.expected.dtype}. "
        f"If that is meant, end the reference with .to({output.actual.dtype})."
    )
    return Check(False, output.name, remark=remark, code=Code.WRONG_DTYPE)


def check_written(output: Output) -> Check | None:
    """Where there is a reference, comparing with it shows this too, and more."""
    if output.expected is not None:
        return None
    # One narrow integer may hold the poison's value by chance; a whole tensor of them does not.
    if not poison.is_conclusive(output.actual.dtype) and not all(unwritten(b).all() for b in blocks(output.actual)):
        return None
    difference = _where(output.actual, unwritten)
    return Check(False, output.name, difference=difference) if difference else None


def check_not_nan(output: Output) -> Check | None:
    if output.expected is not None or not (difference := _where(output.actual, lambda block: block != block)):
        return None
    remark = (
        f"It holds NaN in {difference.mismatched:,} of {counted(difference.total, 'element')}"
        f"{difference.region.describe()}. If the kernel is not meant for signed inputs, define make_inputs()."
    )
    return Check(False, output.name, remark=remark, code=Code.OUTPUT_NOT_FINITE)


OUTPUT_GUARDS = (check_shape, check_dtype, check_written, check_not_nan)


def check_unchanged(given: Input) -> Check | None:
    remark = "This input was modified."
    if given.after.shape != given.before.shape:
        return Check(False, given.name, remark=remark, code=Code.INPUT_MODIFIED)
    difference = compare(given.after, given.before, EXACT)
    if not difference.mismatched:
        return None
    return Check(False, given.name, difference=difference, remark=remark, code=Code.INPUT_MODIFIED)


def _where(tensor: torch.Tensor, is_bad: Callable[[torch.Tensor], torch.Tensor]) -> Difference | None:
    """The bad elements, if there are any, as a difference from a tensor that has zeros in their place."""
    if not any(is_bad(block).any() for block in blocks(tensor)):
        return None
    difference = Difference(tensor, EXACT)
    for block in blocks(tensor):
        difference.add(block, torch.where(is_bad(block), torch.zeros_like(block), block))
    return difference
