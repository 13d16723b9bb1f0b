"""A @ B in Triton, on the cube cores, with tails on every axis.

npuq submit kernels/triton_matmul.py --m 512 --n 512 --k 512
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl

M, N, K = 200, 136, 168


@triton.jit
def matmul_kernel(a, b, c, m, n, k: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, BLOCK):
        depth = start + tl.arange(0, BLOCK)
        left = tl.load(a + rows * k + depth[None, :], mask=(rows < m) & (depth[None, :] < k), other=0)
        right = tl.load(b + depth[:, None] * n + columns, mask=(depth[:, None] < k) & (columns < n), other=0)
        total += tl.dot(left, right)
    tl.store(c + rows * n + columns, total, mask=(rows < m) & (columns < n))


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, device=a.device)
    matmul_kernel[triton.cdiv(m, 64), triton.cdiv(n, 64)](a, b, c, m, n, k, BLOCK=64)
    return c


if __name__ == "__main__":
    a, b = torch.randn(M, K).half().npu(), torch.randn(K, N).half().npu()
    torch.testing.assert_close(matmul(a, b), a.float() @ b.float(), rtol=1e-3, atol=1e-3)
