"""Small kernels that tests hand over, and edit."""

SOFTMAX = """\
import tilelang
import tilelang.ascend.language as T
import torch


@tilelang.jit(target="ascend")
def softmax(X):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), T.float32)
    Y = T.empty((M, N), T.float32)
    with T.Kernel(T.ceildiv(M, 8)) as block:
        rows = T.alloc_shared((8, 64), T.float32)
        T.copy(X[block * 8, 0], rows)
        with T.SimtVF(threads=128):
            values = T.alloc_fragment((8, 64), T.float32)
            peak = T.alloc_fragment((8,), T.float32)
            total = T.alloc_fragment((8,), T.float32)
            for i, j in T.Parallel(8, 64):
                values[i, j] = rows[i, j]
            T.reduce_max(values, peak, dim=1)
            for i, j in T.Parallel(8, 64):
                values[i, j] = T.exp(values[i, j] - peak[i])
            T.reduce_sum(values, total, dim=1)
            for i, j in T.Parallel(8, 64):
                rows[i, j] = values[i, j] / total[i]
        T.copy(rows, Y[block * 8, 0])
    return Y


def reference(x):
    return torch.softmax(x, -1)
"""
"""For the 950. It is right only where N is 64."""

DOUBLE = """\
import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1], pass_configs={tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True})
def double(M, N, dtype="float16"):
    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, 8), is_npu=True) as (block, core):
            tile = T.alloc_ub((4, N), dtype)
            with T.Scope("V"):
                T.copy(X[block * 8 + core * 4, 0], tile)
                T.tile.add(tile, tile, tile)
                T.copy(tile, Y[block * 8 + core * 4, 0])

    return main


def reference(x):
    return x * 2
"""
"""For the A2."""
