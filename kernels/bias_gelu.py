"""gelu(X + bias), with no driver: npuq makes the inputs, and checks the result against `reference`.

npuq submit kernels/bias_gelu.py -p rows=100 -p columns=512
"""

import tilelang
import tilelang.ascend.language as T
import torch


@tilelang.jit(target="ascend")
def bias_gelu(X, bias, block_rows: int = 8):
    rows = T.dynamic("rows")
    columns = T.const("columns")
    X: T.Tensor((rows, columns), T.float32)
    bias: T.Tensor((columns,), T.float32)
    Y = T.empty((rows, columns), T.float32)

    with T.Kernel(T.ceildiv(rows, block_rows)) as block:
        tile = T.alloc_shared((block_rows, columns), T.float32)
        shift = T.alloc_shared((columns,), T.float32)
        T.copy(X[block * block_rows, 0], tile)
        T.copy(bias, shift)
        with T.SimtVF(threads=256):
            for i, j in T.Parallel(block_rows, columns):
                x = tile[i, j] + shift[j]
                tile[i, j] = x / (1 + T.exp(-1.5957691 * (x + 0.044715 * x * x * x)))
        T.copy(tile, Y[block * block_rows, 0])

    return Y


def reference(x, bias):
    return torch.nn.functional.gelu(x + bias, approximate="tanh")
