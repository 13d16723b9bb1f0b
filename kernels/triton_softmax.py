"""A softmax over rows in Triton, in bfloat16 with float32 inside. Each program takes one row.

npuq submit kernels/triton_softmax.py --rows 512 --columns 1000
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl

ROWS, COLUMNS = 24, 200


@triton.jit
def softmax_kernel(x, out, columns, BLOCK: tl.constexpr):
    across = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * columns + across
    row = tl.load(x + offsets, mask=across < columns, other=float("-inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + offsets, weights / tl.sum(weights, 0), mask=across < columns)


def softmax(x):
    out = torch.empty_like(x)
    softmax_kernel[(x.shape[0],)](x, out, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return out


if __name__ == "__main__":
    # Some rows are so large that they would overflow without their maximum taken off.
    x = (torch.randn(ROWS, COLUMNS) * torch.logspace(0, 2, ROWS)[:, None]).bfloat16().npu()
    torch.testing.assert_close(softmax(x), x.float().softmax(-1).bfloat16())
