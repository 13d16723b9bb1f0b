"""RMSNorm on the vector cores of an A2 or A3, captured in a graph once and replayed on new inputs."""

import tilelang
import tilelang.language as T
import torch

ROWS, HIDDEN = 96, 512
BLOCK_ROWS = 16
EPS = 1e-6

AUTOMATIC = {
    tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True,
    tilelang.PassConfigKey.TL_ASCEND_MEMORY_PLANNING: True,
}


@tilelang.jit(out_idx=[-1], pass_configs=AUTOMATIC)
def rmsnorm(rows, hidden, block_rows, eps):
    half = block_rows // 2

    @T.prim_func
    def main(
        X: T.Tensor((rows, hidden), "float16"),
        weight: T.Tensor((hidden,), "float32"),
        Y: T.Tensor((rows, hidden), "float16"),
    ):
        with T.Kernel(T.ceildiv(rows, block_rows), is_npu=True) as (cid, vid):
            first = cid * block_rows + vid * half
            narrow = T.alloc_ub((half, hidden), "float16")
            x = T.alloc_ub((half, hidden), "float32")
            squares = T.alloc_ub((half, hidden), "float32")
            weight_row = T.alloc_ub((hidden,), "float32")
            rms = T.alloc_ub((half,), "float32")
            with T.Scope("V"):
                T.copy(X[first, 0], narrow)
                T.copy(weight, weight_row)
                T.copy(narrow, x)
                T.tile.mul(squares, x, x)
                T.reduce_sum(squares, rms, dim=-1)
                T.tile.mul(rms, rms, 1 / hidden)
                T.tile.add(rms, rms, eps)
                T.tile.sqrt(rms, rms)
                for i in T.serial(half):
                    T.tile.div(x[i, :], x[i, :], rms[i])
                    T.tile.mul(x[i, :], x[i, :], weight_row)
                T.copy(x, narrow)
                T.copy(narrow, Y[first, 0])

    return main


def reference(x, weight):
    x = x.float()
    return (x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPS) * weight).half()


if __name__ == "__main__":
    kernel = rmsnorm(ROWS, HIDDEN, BLOCK_ROWS, EPS)
    x = torch.zeros(ROWS, HIDDEN, dtype=torch.float16).npu()
    weight = torch.randn(HIDDEN).npu()

    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        y = kernel(x, weight)

    # A replay reads the tensors that were captured, so new inputs are copied into them.
    for scale in (1.0, 8.0):
        x.copy_(scale * torch.randn(ROWS, HIDDEN))
        graph.replay()
        torch.testing.assert_close(y, reference(x, weight), rtol=1e-2, atol=1e-2)
