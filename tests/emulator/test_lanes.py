"""An index that is linear in the lanes stands for the array of its values."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from npuq_emulator.interpreter.lanes import Affine

TERMS = st.dictionaries(st.integers(0, 2), st.tuples(st.integers(-16, 16), st.integers(1, 5)), min_size=1)


@given(st.builds(Affine, st.integers(-50, 50), TERMS), st.integers(1, 16))
def test_a_division_that_stays_linear_has_the_same_values(index, divisor):
    for part, expected in zip(index.divided(divisor) or (), np.divmod(index.array(), divisor), strict=False):
        assert (expected == (part.array() if isinstance(part, Affine) else part)).all()


def test_a_fused_index_comes_apart():
    row, column = Affine(0, {0: (1, 8), 1: (8, 4)}).divided(8)
    assert (row.terms, column.terms) == ({1: (1, 4)}, {0: (1, 8)})
