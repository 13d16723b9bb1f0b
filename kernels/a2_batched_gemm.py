"""C[i] = relu(A[i] @ B[i] + bias) on an A2 or A3. The compiler picks the memories, the cores and the flags.

The cube core leaves each product in a workspace, and its two vector cores finish half of the rows each.
"""

import tilelang
import tilelang.language as T
import torch

BATCH, M, N, K = 3, 128, 256, 192
BLOCK_M, BLOCK_N, BLOCK_K = 64, 128, 64

AUTOMATIC = {
    tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True,
    tilelang.PassConfigKey.TL_ASCEND_MEMORY_PLANNING: True,
    tilelang.PassConfigKey.TL_ASCEND_AUTO_CV_COMBINE: True,
    tilelang.PassConfigKey.TL_ASCEND_AUTO_CV_SYNC: True,
}


@tilelang.jit(out_idx=[3], workspace_idx=[4], pass_configs=AUTOMATIC)
def batched_gemm(batch, m, n, k, block_m, block_n, block_k):
    tiles_m, tiles_n = tilelang.cdiv(m, block_m), tilelang.cdiv(n, block_n)
    tiles = batch * tiles_m * tiles_n
    half = block_m // 2

    @T.prim_func
    def main(
        A: T.Tensor((batch, m, k), "float16"),
        B: T.Tensor((batch, k, n), "float16"),
        bias: T.Tensor((n,), "float32"),
        C: T.Tensor((batch, m, n), "float16"),
        workspace: T.Tensor((tiles, block_m, block_n), "float32"),
    ):
        with T.Kernel(tiles, is_npu=True) as (cid, vid):
            item = cid // (tiles_m * tiles_n)
            row = cid // tiles_n % tiles_m * block_m
            column = cid % tiles_n * block_n
            a_tile = T.alloc_shared((block_m, block_k), "float16")
            b_tile = T.alloc_shared((block_k, block_n), "float16")
            product = T.alloc_fragment((block_m, block_n), "float32")
            bias_row = T.alloc_shared((block_n,), "float32")
            total = T.alloc_shared((half, block_n), "float32")
            result = T.alloc_shared((half, block_n), "float16")

            for step in T.serial(T.ceildiv(k, block_k)):
                T.copy(A[item, row, step * block_k], a_tile)
                T.copy(B[item, step * block_k, column], b_tile)
                T.gemm_v0(a_tile, b_tile, product, init=step == 0)
            T.copy(product, workspace[cid, 0, 0])

            T.copy(workspace[cid, vid * half, 0], total)
            T.copy(bias[column], bias_row)
            for i in T.serial(half):
                T.tile.add(total[i, :], total[i, :], bias_row)
            T.tile.relu(total, total)
            T.copy(total, result)
            T.copy(result, C[item, row + vid * half, column])

    return main


if __name__ == "__main__":
    a = torch.randn(BATCH, M, K, dtype=torch.float16).npu()
    b = torch.randn(BATCH, K, N, dtype=torch.float16).npu()
    bias = torch.randn(N).npu()
    c = batched_gemm(BATCH, M, N, K, BLOCK_M, BLOCK_N, BLOCK_K)(a, b, bias)
    torch.testing.assert_close(c, torch.relu(a.float() @ b.float() + bias).half(), rtol=1e-2, atol=1e-2)
