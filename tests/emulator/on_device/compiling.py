"""`torch.compile` refuses what it refuses on a card. Then `transfer_to_npu`, which cannot be undone."""

import pytest
import torch
import torch_npu
from torch.testing import assert_close


def doubling(name, fake=None):
    @torch.library.custom_op(f"test::{name}", mutates_args=())
    def operator(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    if fake:
        operator.register_fake(fake)
    return torch.compile(lambda x: operator(x) + 1, fullgraph=True)


@pytest.mark.parametrize("options", [{"mode": "max-autotune"}, {"backend": "npu"}, {"backend": "eager"}])
def test_one_graph_holds_assertions_factories_and_operators(options):
    def layer(x):
        assert x.shape[-1] == 4
        x.mul_(2)
        return torch_npu.npu_swiglu(x) + torch.ones(2, device="npu")

    x = torch.randn(3, 4).npu()
    copy = x.clone()
    assert_close([torch.compile(layer, fullgraph=True, **options)(x), x], [layer(copy), copy])


def test_an_operator_with_a_right_fake_takes_any_size():
    compiled = doubling("right", torch.empty_like)
    assert [compiled(torch.ones(size).npu()).sum().item() for size in (2, 3)] == [6, 9]


@pytest.mark.parametrize(
    ("name", "fake", "words"),
    [
        ("missing", None, "fake"),
        ("short", lambda x: x.new_empty(3), "its fake gave"),
        ("narrow", lambda x: x.half(), "its fake gave torch.float16"),
        ("turned", lambda x: x.new_empty(3, 2).T, "its fake gave"),
    ],
)
def test_a_missing_or_wrong_fake_fails(name, fake, words):
    with pytest.raises(RuntimeError, match=words):
        doubling(name, fake)(torch.ones(2, 3).npu())


def test_a_break_fails_only_a_whole_graph():
    def broken(x):
        x = x + 1
        torch._dynamo.graph_break()
        return x * 2

    with pytest.raises(RuntimeError, match="graph_break"):
        torch.compile(broken, fullgraph=True)(torch.ones(1).npu())
    assert torch.compile(broken)(torch.ones(1).npu()).item() == 4


def test_a_graph_may_branch_on_values():
    signed = torch.compile(lambda x: torch.cond(x.sum() > 0, torch.neg, torch.abs, [x]), fullgraph=True)
    assert [signed(torch.tensor([each]).npu()).item() for each in (2.0, -3.0)] == [-2, 3]


def test_an_unknown_backend_fails():
    with pytest.raises(RuntimeError, match="Invalid backend"):
        torch.compile(torch.sin, backend="no_such_backend")


def test_code_for_cuda_is_transferred():
    from torch_npu.contrib import transfer_to_npu  # noqa: F401

    layer = torch.nn.Linear(4, 4).cuda()
    x = torch.randn(2, 4, device=torch.device("cuda"), generator=torch.Generator("cuda"))
    with torch.device("cuda"), torch.autocast("cuda"):
        results = [layer(x), torch.ones(1), x.cpu().to("cuda:0")]
    torch.cuda.synchronize()
    assert [(each.is_npu, each.is_cuda) for each in results] == [(True, True)] * 3
    assert (results[0].dtype, torch.cuda.is_available()) == (torch.float16, True)
