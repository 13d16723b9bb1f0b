"""The blockwise comparison, against torch's own."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from npuq_base.poison import poison_
from npuq_base.protocol import Options
from npuq_runner.compare import difference
from npuq_runner.compare.difference import EXACT, Tolerance, compare
from npuq_runner.compare.tolerances import tolerance_for


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 6), max_size=3), st.integers(0, 1000), st.sampled_from([1, 7, 1000]), st.booleans())
def test_it_agrees_with_isclose_whatever_the_blocks(shape, seed, block, equal_nan):
    values = torch.tensor([0.0, 1.0, 1.05, -3.0, math.inf, -math.inf, math.nan])
    picks = torch.randint(len(values), (2, *shape), generator=torch.Generator().manual_seed(seed))
    actual, expected = values[picks].transpose(1, -1).unbind() if shape else values[picks].unbind()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(difference, "BLOCK", block)
        found = compare(actual, expected, Tolerance(0.1, 0.01, equal_nan))

    wrong = ~torch.isclose(actual, expected, 0.1, 0.01, equal_nan)
    assert (found.mismatched, found.total) == (wrong.sum(), wrong.numel())
    if shape and found.mismatched:
        document, matrix = found.document(), wrong.reshape(-1, wrong.shape[-1])
        assert wrong[tuple(document["worst"]["index"])]
        for ranges, bad in ((document["rows"], matrix.any(1)), (document["columns"], matrix.any(0))):
            assert [each for first, last in ranges for each in range(first, last + 1)] == bad.nonzero()[:, 0].tolist()


def test_a_large_comparison_makes_only_small_tensors():
    sizes = []

    class Sizes(TorchDispatchMode):
        _should_skip_dynamo = classmethod(lambda cls: False)

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and not func.is_view:
                sizes.append(result.numel())
            return result

    actual, expected = torch.zeros(1024, 1024).T, torch.ones(1024, 1024)
    with Sizes():
        found = compare(actual, expected, tolerance_for(expected, Options(), narrow_work=False))
    assert found.mismatched == 1024 * 1024
    assert max(sizes) <= difference.BLOCK
    assert sum(map(len, found.document()["error_map"]["rows"])) <= 48 * 96


def test_an_unwritten_tail_is_named():
    actual = torch.ones(300, 8)
    poison_(actual[256:])
    text = compare(actual, torch.ones(300, 8), EXACT).describe()
    assert text == "352 of 2,400 elements (14.7%) were never written, in the last 44 rows (256-299) and columns 0-7."


def test_the_largest_integers_are_told_apart():
    assert compare(torch.tensor([2**62]), torch.tensor([2**62 + 1]), EXACT).mismatched == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "finish",
    [lambda x: x, torch.relu, torch.nn.functional.silu, lambda x: (x / 16).softmax(-1), lambda x: x / 1e4],
    ids=["sum", "relu", "silu", "softmax", "tiny"],
)
def test_default_tolerances_allow_rounding_but_not_a_lost_term(dtype, finish):
    a, b = torch.randn(2, 64, 1024, generator=torch.Generator().manual_seed(0)).to(dtype).float()
    expected = finish(a.double() @ b.double().T).to(dtype)
    tolerance = tolerance_for(expected, Options(), narrow_work=False)
    in_order = sum(a[:, k : k + 4] @ b[:, k : k + 4].T for k in range(0, 1024, 4))
    assert not compare(finish(in_order).to(dtype), expected, tolerance).mismatched
    assert compare(finish(a[:, 1:] @ b[:, 1:].T).to(dtype), expected, tolerance).mismatched
