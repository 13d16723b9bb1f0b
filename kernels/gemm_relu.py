"""relu(A @ B.T) on the Ascend 950: the cube core multiplies, and its two vector cores clamp half a tile each.

npuq submit kernels/gemm_relu.py --m 256
"""

import argparse

import tilelang
import tilelang.ascend.language as T
import torch
import torch_npu  # noqa: F401


@tilelang.jit(target="ascend")
def gemm_relu(A, B, block_m: int = 256, block_n: int = 256, block_k: int = 128):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), T.bfloat16)
    B: T.Tensor((N, K), T.bfloat16)
    C = T.empty((M, N), T.float32)
    across = T.ceildiv(N, block_n)

    with T.Kernel(T.ceildiv(M, block_m) * across) as block:
        a_tile = T.alloc_l1((block_m, block_k), T.bfloat16)
        b_tile = T.alloc_l1((block_n, block_k), T.bfloat16)
        product = T.alloc_l0c((block_m, block_n), T.float32)
        half = T.alloc_shared((block_m // 2, block_n), T.float32)
        row = block // across * block_m
        column = block % across * block_n

        for step in T.Pipelined(T.ceildiv(K, block_k), num_stages=2):
            T.copy(A[row, step * block_k], a_tile)
            T.copy(B[column, step * block_k], b_tile)
            T.gemm(a_tile, b_tile, product, transpose_B=True, clear_accum=step == 0)
        T.dual_copy(product, half)
        with T.SimtVF(threads=128):
            for i, j in T.Parallel(block_m // 2, block_n):
                half[i, j] = T.max(half[i, j], 0)
        T.dual_copy(half, C[row : row + block_m, column : column + block_n])

    return C


def main():
    parser = argparse.ArgumentParser(description="Check relu(A @ B.T) against torch.")
    parser.add_argument("--m", type=int, default=256)
    parser.add_argument("--n", type=int, default=512)
    parser.add_argument("--k", type=int, default=512)
    size = parser.parse_args()

    a = torch.randn(size.m, size.k, dtype=torch.bfloat16, device="npu")
    b = torch.randn(size.n, size.k, dtype=torch.bfloat16, device="npu")
    torch.testing.assert_close(gemm_relu(a, b), torch.relu(a.float() @ b.float().T), rtol=1e-3, atol=1e-3)
    print(f"relu(A @ B.T) matches torch at m={size.m}, n={size.n}, k={size.k}")


if __name__ == "__main__":
    main()
