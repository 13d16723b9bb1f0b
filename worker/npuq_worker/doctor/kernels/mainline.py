"""The self-test's kernel for the 950: a difference of two vectors. With WRONG it leaves a tile out."""

import tilelang
import tilelang.ascend.language as T
import torch

WRONG = False
CORES, TILE = 4, 2048
SIZE = CORES * TILE


@T.prim_func
def difference(X: T.Tensor((SIZE,), "float32"), Y: T.Tensor((SIZE,), "float32"), Z: T.Tensor((SIZE,), "float32")):
    with T.Kernel(CORES - WRONG) as core:
        x = T.alloc_shared((TILE,), "float32")
        y = T.alloc_shared((TILE,), "float32")
        z = T.alloc_shared((TILE,), "float32")
        T.copy(X[core * TILE : (core + 1) * TILE], x)
        T.copy(Y[core * TILE : (core + 1) * TILE], y)
        with T.SimtVF(threads=256):
            for i in T.Parallel(TILE):
                z[i] = x[i] - y[i]
        T.copy(z, Z[core * TILE : (core + 1) * TILE])


left, right = torch.randn(2, SIZE)
result = tilelang.compile(difference, out_idx=-1)(left.npu(), right.npu())
torch.testing.assert_close(result.cpu(), left - right)
