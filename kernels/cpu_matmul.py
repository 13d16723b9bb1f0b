"""A blocked matrix product on TileLang's CPU target, which gives a real latency with no NPU.

npuq submit kernels/cpu_matmul.py --device cpu --sweep block=8,16,32
"""

import argparse

import tilelang
import tilelang.language as T
import torch


@tilelang.jit(out_idx=[-1], target="c")
def build(m: int, n: int, k: int, block: int):
    @T.prim_func
    def matmul(A: T.Tensor((m, k), "float32"), B: T.Tensor((k, n), "float32"), C: T.Tensor((m, n), "float32")):
        with T.Kernel(m // block, n // block) as (row, column):
            total = T.alloc_local((block, block), "float32")
            for i, j in T.grid(block, block):
                total[i, j] = 0.0
            for step, i, j in T.grid(k, block, block):
                total[i, j] += A[row * block + i, step] * B[step, column * block + j]
            for i, j in T.grid(block, block):
                C[row * block + i, column * block + j] = total[i, j]

    return matmul


def main() -> None:
    parser = argparse.ArgumentParser(description="C = A @ B on the CPU")
    parser.add_argument("--m", type=int, default=128)
    parser.add_argument("--n", type=int, default=128)
    parser.add_argument("--k", type=int, default=128)
    parser.add_argument("--block", type=int, default=16)
    args = parser.parse_args()
    if args.m % args.block or args.n % args.block:
        parser.error("--m and --n must be multiples of --block")

    a, b = torch.randn(args.m, args.k), torch.randn(args.k, args.n)
    c = build(args.m, args.n, args.k, args.block)(a, b)
    torch.testing.assert_close(c, a @ b, rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    main()
