"""C = A @ B on the cube cores of an A2 or A3, with explicit memories.

`T.gemm_v0` orders itself against the copies around it, so the two barriers only make that plain.

npuq submit kernels/a2_gemm.py --m 300 --k 200
"""

import tilelang
import tilelang.language as T
import torch

M, N, K = 256, 512, 256
BLOCK_M, BLOCK_N, BLOCK_K = 128, 128, 64


@tilelang.jit(out_idx=[-1])
def gemm(m, n, k, block_m, block_n, block_k):
    tiles_n = tilelang.cdiv(n, block_n)
    tiles = tilelang.cdiv(m, block_m) * tiles_n

    @T.prim_func
    def main(A: T.Tensor((m, k), "float16"), B: T.Tensor((k, n), "float16"), C: T.Tensor((m, n), "float16")):
        with T.Kernel(tiles, is_npu=True) as (cid, _):
            row = cid // tiles_n * block_m
            column = cid % tiles_n * block_n
            a_l1 = T.alloc_L1((block_m, block_k), "float16")
            b_l1 = T.alloc_L1((block_k, block_n), "float16")
            c_l0 = T.alloc_L0C((block_m, block_n), "float32")
            with T.Scope("C"):
                for step in T.serial(T.ceildiv(k, block_k)):
                    # A tile that hangs over the tensor's edge is clipped, and padded with zeros in L1.
                    T.copy(A[row, step * block_k], a_l1)
                    T.copy(B[step * block_k, column], b_l1)
                    T.barrier_all()
                    T.gemm_v0(a_l1, b_l1, c_l0, init=step == 0)
                    T.barrier_all()
                T.copy(c_l0, C[row, column])

    return main


if __name__ == "__main__":
    a = torch.randn(M, K, dtype=torch.float16).npu()
    b = torch.randn(K, N, dtype=torch.float16).npu()
    c = gemm(M, N, K, BLOCK_M, BLOCK_N, BLOCK_K)(a, b)
    torch.testing.assert_close(c, a @ b, rtol=1e-2, atol=1e-2)
