"""Flash attention on the Ascend 950: both products on the cube core, the online softmax in vector registers.

A block takes 64 queries of one head, and each of its vector cores half of those. A row of scores, like a row of the
output, fills exactly one register of 64 floats.

npuq submit kernels/flash_attention.py --heads 4 --queries 256 --keys 512
"""

import argparse

import tilelang
import tilelang.ascend.language as T
import torch
import torch_npu  # noqa: F401
from tilelang.ascend.language import simd

BLOCK = DIM = 64


@tilelang.jit(target="ascend", out_idx=[3])
def flash_attention(heads, queries, keys):
    if queries % BLOCK or keys % BLOCK:
        raise ValueError(f"queries and keys must be multiples of {BLOCK}")
    tiles, half, scale = queries // BLOCK, BLOCK // 2, DIM**-0.5

    @T.prim_func
    def flash_attention(
        Q: T.Tensor((heads, queries, DIM), "float16"),
        K: T.Tensor((heads, keys, DIM), "float16"),
        V: T.Tensor((heads, keys, DIM), "float16"),
        out: T.Tensor((heads, queries, DIM), "float32"),
    ):
        with T.MixedKernel(heads * tiles) as (block, side):
            q = T.alloc_l1((BLOCK, DIM), "float16")
            k = T.alloc_l1((BLOCK, DIM), "float16")
            v = T.alloc_l1((DIM, BLOCK), "float16")
            weights = T.alloc_l1((BLOCK, BLOCK), "float16")
            scores = T.alloc_l0c((BLOCK, BLOCK), "float32")
            update = T.alloc_l0c((BLOCK, DIM), "float32")
            scores_half = T.alloc_shared((half, BLOCK), "float32")
            weights_half = T.alloc_shared((half, BLOCK), "float16")
            update_half = T.alloc_shared((half, DIM), "float32")
            # The running state. Each row of `peak` and `total` holds one number 64 times, ready to load.
            peak = T.alloc_shared((half, BLOCK), "float32")
            total = T.alloc_shared((half, BLOCK), "float32")
            result = T.alloc_shared((half, DIM), "float32")
            head = block // tiles
            first = block % tiles * BLOCK

            T.copy(Q[head, first, 0], q)
            with T.SimdVF():
                for i in T.serial(half):
                    simd.vsts(peak[i, 0], simd.vdup(-T.infinity("float32"), "float32"))
                    simd.vsts(total[i, 0], simd.vdup(T.float32(0), "float32"))
                    simd.vsts(result[i, 0], simd.vdup(T.float32(0), "float32"))

            for step in T.serial(keys // BLOCK):
                start = step * BLOCK
                T.copy(K[head, start, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                T.dual_copy(scores, scores_half)
                with T.SimdVF():
                    floats = simd.pset(32)
                    for i in T.serial(half):
                        row = simd.vmuls(simd.vld(scores_half[i, 0]), T.float32(scale))
                        old_peak = simd.vld(peak[i, 0])
                        new_peak = simd.vmax(old_peak, simd.vdupv(simd.vcmax(row)))
                        decay = simd.vexpdif(old_peak, new_peak)
                        weight = simd.vexpdif(row, new_peak)
                        decayed = simd.vmul(simd.vld(total[i, 0]), decay)
                        simd.vsts(peak[i, 0], new_peak)
                        simd.vsts(total[i, 0], simd.vadd(decayed, simd.vdupv(simd.vcadd(weight))))
                        simd.vsts(result[i, 0], simd.vmul(simd.vld(result[i, 0]), decay))
                        simd.vsts(weights_half[i, 0], simd.vcvt(weight, "float16", floats), floats, dist="PK_B32")
                T.dual_copy(weights_half, weights)
                T.copy(V[head, start : start + BLOCK, :], v, transpose=True)
                T.gemm(weights, v, update, transpose_B=True, clear_accum=True)
                T.dual_copy(update, update_half)
                with T.SimdVF():
                    for i in T.serial(half):
                        simd.vsts(result[i, 0], simd.vadd(simd.vld(result[i, 0]), simd.vld(update_half[i, 0])))

            with T.SimdVF():
                for i in T.serial(half):
                    simd.vsts(result[i, 0], simd.vdiv(simd.vld(result[i, 0]), simd.vld(total[i, 0])))
            T.copy(result, out[head, first + side * half, 0])

    return flash_attention


def main():
    parser = argparse.ArgumentParser(description="Check flash attention against torch.")
    parser.add_argument("--heads", type=int, default=2)
    parser.add_argument("--queries", type=int, default=128)
    parser.add_argument("--keys", type=int, default=192)
    args = parser.parse_args()

    q, k, v = (
        torch.randn(args.heads, length, DIM, dtype=torch.float16, device="npu")
        for length in (args.queries, args.keys, args.keys)
    )
    expected = torch.softmax(q.float() @ k.float().mT * DIM**-0.5, -1) @ v.float()
    out = flash_attention(args.heads, args.queries, args.keys)(q, k, v)
    torch.testing.assert_close(out, expected, rtol=2e-3, atol=2e-3)


if __name__ == "__main__":
    main()
