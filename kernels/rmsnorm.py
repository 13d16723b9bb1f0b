"""RMSNorm on the Ascend 950's vector cores, with two outputs and a scalar argument.

npuq submit kernels/rmsnorm.py --rows 100 --hidden 2048
"""

import argparse

import tilelang
import tilelang.ascend.language as T
import torch
import torch_npu  # noqa: F401


@tilelang.jit(target="ascend", out_idx=[3, 4])
def rmsnorm(rows, hidden, block_rows=8):
    @T.prim_func
    def rmsnorm(
        X: T.Tensor((rows, hidden), "float32"),
        weight: T.Tensor((hidden,), "float32"),
        eps: T.float32,
        Y: T.Tensor((rows, hidden), "float32"),
        rstd: T.Tensor((rows,), "float32"),
    ):
        with T.Kernel(T.ceildiv(rows, block_rows)) as block:
            x = T.alloc_shared((block_rows, hidden), "float32")
            w = T.alloc_shared((hidden,), "float32")
            scales = T.alloc_shared((block_rows,), "float32")
            first = block * block_rows

            T.copy(X[first, 0], x)
            T.copy(weight, w)
            with T.SimtVF(threads=256):
                squares = T.alloc_fragment((block_rows, hidden), "float32")
                sums = T.alloc_fragment((block_rows,), "float32")
                for i, j in T.Parallel(block_rows, hidden):
                    squares[i, j] = x[i, j] * x[i, j]
                T.reduce_sum(squares, sums, dim=1)
                for i in T.Parallel(block_rows):
                    scales[i] = T.rsqrt(sums[i] / hidden + eps)
            with T.SimtVF(threads=256):
                for i, j in T.Parallel(block_rows, hidden):
                    x[i, j] = x[i, j] * scales[i] * w[j]
            T.copy(x, Y[first, 0])
            T.copy(scales, rstd[first])

    return rmsnorm


def main():
    parser = argparse.ArgumentParser(description="Check RMSNorm against torch.")
    parser.add_argument("--rows", type=int, default=36)
    parser.add_argument("--hidden", type=int, default=512)
    parser.add_argument("--eps", type=float, default=1e-5)
    args = parser.parse_args()

    # The first rows are so small that eps matters.
    x = torch.randn(args.rows, args.hidden, device="npu") * torch.logspace(-3, 1, args.rows).npu()[:, None]
    weight = torch.randn(args.hidden, device="npu")
    y, rstd = rmsnorm(args.rows, args.hidden)(x, weight, args.eps)

    expected_rstd = torch.rsqrt(x.square().mean(-1) + args.eps)
    torch.testing.assert_close(rstd, expected_rstd, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(y, x * expected_rstd[:, None] * weight, rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    main()
