"""`exp` and its kind. On a chip, a kernel and torch's operators share them, and tests count on their last bit."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from npuq_emulator.interpreter.dtypes import Array


def _of_torch(name: str) -> Callable[[Any], Array]:
    apply = getattr(torch.Tensor, f"{name}_")

    def compute(values: Any) -> Array:
        results = np.array(values, np.result_type(values, np.float32), order="C")
        apply(torch.from_numpy(results))
        if np.isnan(results).any():
            np.copyto(results, values, where=np.isnan(values))  # A NaN keeps its tag.
        return results

    return compute


FUNCTIONS = {name: _of_torch(name) for name in "cos erf exp exp2 log log10 log1p log2 sigmoid sin tan tanh".split()}  # noqa: SIM905
exp, log = FUNCTIONS["exp"], FUNCTIONS["log"]
