"""X @ W.T and the sum of squares of each row of X, in one pass on the Ascend 950.

Each block takes a slice of K: its cube core multiplies, while its two vector cores square half of the rows each.
Block 0 stores its results, and after a barrier the other blocks add theirs atomically.

npuq submit kernels/splitk_gemm.py --k 2048 --splits 8
"""

import argparse

import tilelang
import tilelang.ascend.language as T
import torch
import torch_npu  # noqa: F401

BLOCK_M, BLOCK_K = 64, 128
STORED = 0  # The flag of the barrier.


@tilelang.jit(target="ascend", out_idx=[2, 3])
def splitk_gemm(m, n, k, splits):
    if m % BLOCK_M or k % (splits * BLOCK_K):
        raise ValueError(f"m must be a multiple of {BLOCK_M}, and k of {splits * BLOCK_K}")
    steps, half = k // splits // BLOCK_K, BLOCK_M // 2

    @T.prim_func
    def splitk_gemm(
        X: T.Tensor((m, k), "bfloat16"),
        W: T.Tensor((n, k), "bfloat16"),
        product: T.Tensor((m, n), "float32"),
        norms: T.Tensor((m,), "float32"),
    ):
        with T.MixedKernel(splits) as (split, side):
            x_tile = T.alloc_l1((BLOCK_M, BLOCK_K), "bfloat16")
            w_tile = T.alloc_l1((n, BLOCK_K), "bfloat16")
            partial = T.alloc_l0c((BLOCK_M, n), "float32")
            x_half = T.alloc_shared((half, BLOCK_K), "bfloat16")
            partial_half = T.alloc_shared((half, n), "float32")
            norms_half = T.alloc_shared((half,), "float32")

            if split > 0:
                T.set_atomic("add", "float32")
            for tile in T.serial(m // BLOCK_M):
                row = tile * BLOCK_M + side * half
                with T.SimtVF(threads=128):
                    T.clear(norms_half)
                for step in T.serial(steps):
                    start = (split * steps + step) * BLOCK_K
                    T.copy(X[tile * BLOCK_M, start], x_tile)
                    T.copy(W[0, start], w_tile)
                    T.gemm(x_tile, w_tile, partial, transpose_B=True, clear_accum=step == 0)
                    T.copy(X[row, start], x_half)
                    with T.SimtVF(threads=128):
                        squares = T.alloc_fragment((half, BLOCK_K), "float32")
                        sums = T.alloc_fragment((half,), "float32")
                        for i, j in T.Parallel(half, BLOCK_K):
                            squares[i, j] = T.float32(x_half[i, j]) * T.float32(x_half[i, j])
                        T.reduce_sum(squares, sums, dim=1)
                        for i in T.Parallel(half):
                            norms_half[i] += sums[i]
                T.dual_copy(partial, partial_half)

                with T.PerCoreTask():
                    for phase in T.serial(2):
                        if phase == T.min(split, 1):
                            with T.Task():
                                T.copy(partial_half, product[row, 0])
                                T.copy(norms_half, norms[row])
                        T.ascend_sync_inter_arrive("PIPE_MTE3", STORED)
                        T.ascend_sync_inter_wait("PIPE_MTE3", STORED)
            if split > 0:
                T.set_atomic_none()

    return splitk_gemm


def main():
    parser = argparse.ArgumentParser(description="Check the product and the row norms against torch.")
    parser.add_argument("--m", type=int, default=128)
    parser.add_argument("--n", type=int, default=64)
    parser.add_argument("--k", type=int, default=1024)
    parser.add_argument("--splits", type=int, default=4, help="at most the number of cube cores")
    args = parser.parse_args()

    x = torch.randn(args.m, args.k, dtype=torch.bfloat16, device="npu")
    w = torch.randn(args.n, args.k, dtype=torch.bfloat16, device="npu")
    product, norms = splitk_gemm(args.m, args.n, args.k, args.splits)(x, w)
    torch.testing.assert_close(product, x.float() @ w.float().T, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(norms, x.float().square().sum(-1), rtol=1e-4, atol=1e-3)


if __name__ == "__main__":
    main()
