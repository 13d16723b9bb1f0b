"""`ModelNew` for `problem.py`, as one fused kernel.

npuq submit kernels/kernelbench/solution.py --model kernels/kernelbench/problem.py -p rows=100
"""

import tilelang
import tilelang.ascend.language as T
import torch


@tilelang.jit(target="ascend")
def swiglu(gate, value, scale):
    rows, columns = T.const("rows, columns")
    gate: T.Tensor((rows, columns), T.float32)
    value: T.Tensor((rows, columns), T.float32)
    scale: T.Tensor((columns,), T.float32)
    out = T.empty((rows, columns), T.float32)

    with T.Kernel(rows) as row, T.SimtVF(threads=256):
        for j in T.Parallel(columns):
            out[row, j] = gate[row, j] / (1 + T.exp(-gate[row, j])) * value[row, j] * scale[j]

    return out


class ModelNew(torch.nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.randn(columns))

    def forward(self, gate, value):
        return swiglu(gate, value, self.scale.data)
