"""Y += alpha * X, in place, with a function that checks it.

npuq submit kernels/axpy.py --entry check -p rows=16 -p alpha=0.5
"""

import tilelang
import tilelang.ascend.language as T
import torch


@tilelang.jit(target="ascend")
def axpy(X, Y, alpha: T.float32):
    rows, columns = T.const("rows, columns")
    X: T.Tensor((rows, columns), T.float32)
    Y: T.Tensor((rows, columns), T.float32)

    with T.Kernel(rows) as row, T.SimtVF(threads=256):
        for j in T.Parallel(columns):
            Y[row, j] += alpha * X[row, j]


def check(rows, columns=256, alpha=2.0):
    x, y = torch.randn(2, rows, columns).unbind()
    updated = y.npu()
    axpy(x.npu(), updated, alpha)
    torch.testing.assert_close(updated.cpu(), y + alpha * x)
