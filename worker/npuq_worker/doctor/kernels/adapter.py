"""The self-test's kernel for the A2 and A3: a difference of two matrices. With WRONG it leaves a tile out."""

import tilelang
import tilelang.language as T
import torch

WRONG = False
CORES, ROWS, WIDTH = 4, 8, 256
SHAPE = (CORES * 2 * ROWS, WIDTH)


@tilelang.jit(out_idx=[-1])
def difference():
    @T.prim_func
    def main(X: T.Tensor(SHAPE, "float32"), Y: T.Tensor(SHAPE, "float32"), Z: T.Tensor(SHAPE, "float32")):
        with T.Kernel(CORES - WRONG, is_npu=True) as (cid, vid):
            x = T.alloc_ub((ROWS, WIDTH), "float32")
            y = T.alloc_ub((ROWS, WIDTH), "float32")
            z = T.alloc_ub((ROWS, WIDTH), "float32")
            with T.Scope("V"):
                T.copy(X[(cid * 2 + vid) * ROWS, 0], x)
                T.copy(Y[(cid * 2 + vid) * ROWS, 0], y)
                T.barrier_all()
                T.tile.sub(z, x, y)
                T.barrier_all()
                T.copy(z, Z[(cid * 2 + vid) * ROWS, 0])

    return main


left, right = torch.randn(2, *SHAPE)
result = difference()(left.npu(), right.npu())
torch.testing.assert_close(result.cpu(), left - right)
