"""Tests of `axpy.py`, which goes along because they import it.

npuq submit --pytest kernels/test_axpy.py --junit report.xml -- -v
"""

import pytest
import torch
from axpy import axpy, check

COLUMNS = 256


@pytest.mark.parametrize("alpha", [0.0, -1.5])
def test_matches_torch(alpha):
    check(4, COLUMNS, alpha)


def test_refuses_another_dtype():
    x = torch.randn(4, COLUMNS, device="npu")
    with pytest.raises((RuntimeError, TypeError, ValueError)):
        axpy(x.half(), x, 1.0)
