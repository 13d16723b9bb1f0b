"""A kernel inside a model that trains."""

import pytest

from tests.support.runner_fixtures import needs_triton

TILELANG = """
import tilelang
import tilelang.ascend.language as T

@tilelang.jit(target="ascend")
def forward(x):
    M, N = T.const("M, N")
    x: T.Tensor((M, N), T.float32)
    y = T.empty((M, N), T.float32)
    with T.Kernel(M) as i, T.SimtVF(threads=64):
        for j in T.Parallel(N):
            y[i, j] = x[i, j] / (1 + T.exp(-x[i, j]))
    return y

@tilelang.jit(target="ascend")
def backward(x, dy):
    M, N = T.const("M, N")
    x: T.Tensor((M, N), T.float32)
    dy: T.Tensor((M, N), T.float32)
    dx = T.empty((M, N), T.float32)
    with T.Kernel(M) as i, T.SimtVF(threads=64):
        for j in T.Parallel(N):
            s = 1 / (1 + T.exp(-x[i, j]))
            dx[i, j] = dy[i, j] * s * (1 + x[i, j] * (1 - s))
    return dx
"""

TRITON = """
import torch, triton
import triton.language as tl

@triton.jit
def silu(x, y):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(y + at, tl.load(x + at) * tl.sigmoid(tl.load(x + at)))

@triton.jit
def silu_backward(x, dy, dx):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    s = tl.sigmoid(tl.load(x + at))
    tl.store(dx + at, tl.load(dy + at) * s * (1 + tl.load(x + at) * (1 - s)))

def forward(x):
    silu[(len(x),)](x, y := torch.empty_like(x))
    return y

def backward(x, dy):
    silu_backward[(len(x),)](x, dy, dx := torch.empty_like(x))
    return dx
"""

TRAINING = """
import torch
from torch import nn
import kernels

@torch.library.custom_op("own::silu", mutates_args=())
def silu(x: torch.Tensor) -> torch.Tensor:
    return kernels.forward(x)

@torch.library.custom_op("own::silu_backward", mutates_args=())
def silu_backward(x: torch.Tensor, dy: torch.Tensor) -> torch.Tensor:
    return kernels.backward(x, dy.contiguous())

silu.register_fake(torch.empty_like)
silu_backward.register_fake(lambda x, dy: torch.empty_like(x))
silu.register_autograd(
    lambda ctx, dy: silu_backward(*ctx.saved_tensors, dy),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)

class Transformer(nn.Module):
    def __init__(self, activation):
        super().__init__()
        torch.manual_seed(1)
        self.activation, self.embed, self.norm = activation, nn.Embedding(16, 32), nn.LayerNorm(32)
        self.qkv, self.up, self.down = nn.Linear(32, 96), nn.Linear(32, 64), nn.Linear(64, 16)

    def forward(self, tokens):
        x = self.embed(tokens)
        q, k, v = self.qkv(self.norm(x)).view(2, 8, 3, 2, 16).permute(2, 0, 3, 1, 4)
        x = x + nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return self.down(self.activation(self.up(x).flatten(0, 1).float()))

def train(model, run):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(3):
        optimiser.zero_grad()
        with torch.autocast("npu", dtype=torch.bfloat16):
            logits = run(tokens)
            loss = nn.functional.cross_entropy(logits, tokens.flatten())
        loss.backward()
        optimiser.step()
    return logits, model.up.weight.grad

tokens = torch.randint(16, (2, 8)).npu()
ours, twin = Transformer(silu).npu(), Transformer(nn.functional.silu).npu()
expected, actual = train(twin, twin), train(ours, torch.compile(ours, fullgraph=True))
assert actual[0].dtype == torch.bfloat16 and torch._dynamo.utils.counters["aot_autograd"]["ok"] == 1
torch.testing.assert_close(actual[0], expected[0], rtol=2e-2, atol=3e-2)
torch.testing.assert_close(actual[1], expected[1], rtol=2e-2, atol=1e-3)
"""


@pytest.mark.parametrize(
    ("kernels", "verdict"),
    [
        pytest.param(TILELANG, "passed", id="TileLang"),
        pytest.param(TILELANG.replace("(1 - s)", "s"), "mismatch", id="a wrong backward"),
        pytest.param(TRITON, "passed", id="Triton", marks=needs_triton),
    ],
)
def test_a_transformer_trains_as_its_twin_does_under_autocast_and_compile(run_job, kernels, verdict):
    job = run_job({"train.py": TRAINING, "kernels.py": kernels}, strict=True)
    assert (job.verdict, [kernel.launches for kernel in job.kernels]) == (verdict, [3, 3]), job


@pytest.mark.parametrize(
    ("kernels", "is_traced"),
    [pytest.param(TILELANG, False, id="TileLang"), pytest.param(TRITON, True, id="Triton", marks=needs_triton)],
)
def test_only_a_triton_launch_fits_in_a_whole_graph(run_job, kernels, is_traced):
    script = """
        import torch, kernels
        x = torch.randn(16, 64).npu()
        try:
            y = torch.compile(lambda x: kernels.forward(x * 2), fullgraph=True)(x)
        except torch._dynamo.exc.Unsupported:
            print("broken")
            y = torch.compile(lambda x: kernels.forward(x * 2))(x)
        torch.testing.assert_close(y, torch.nn.functional.silu(x * 2))
    """
    job = run_job({"job.py": script, "kernels.py": kernels})
    assert (job.verdict, "broken" not in job.log) == ("passed", is_traced), job
