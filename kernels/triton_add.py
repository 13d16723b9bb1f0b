"""x + y in Triton: each program takes one block, and a mask cuts off the last.

npuq submit kernels/triton_add.py --size 100000
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl

SIZE = 3000


@triton.jit
def add_kernel(x, y, out, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    total = tl.load(x + offsets, mask=inside) + tl.load(y + offsets, mask=inside)
    tl.store(out + offsets, total, mask=inside)


def add(x, y):
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), BLOCK=1024)
    return out


if __name__ == "__main__":
    x, y = torch.randn(SIZE, device="npu"), torch.randn(SIZE, device="npu")
    torch.testing.assert_close(add(x, y), x + y)
