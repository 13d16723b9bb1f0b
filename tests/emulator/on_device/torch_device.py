"""`torch.npu` and the `npu` device, as scripts use them."""

import copy
import math

import pytest
import torch
import torch_npu
from tilelang.profiler import do_bench


def test_tensors_know_their_device_and_moves_copy():
    host = torch.arange(6.0)
    moved = host.npu()
    assert (moved.device, moved.is_npu, moved.cpu().device.type) == (torch.device("npu", 0), True, "cpu")
    moved.add_(1)
    assert (host[0].item(), moved[0].item()) == (0, 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda device: torch.tensor([[1, 2], [3, 4]], device=device),
        lambda device: torch.as_tensor([1.5], device=device),
        lambda device: torch.arange(1, 9, 2, device=device),
        lambda device: torch.linspace(0, 1, 5, device=device),
        lambda device: torch.logspace(0, 2, 3, device=device),
        lambda device: torch.eye(3, device=device),
        lambda device: torch.full((2,), 7, device=device),
        lambda device: torch.ones(3, 3, device=device).tril().nonzero(),
        lambda device: torch.randn(4, device=device),
        lambda device: torch.randint(9, (4,), device=device),
        lambda device: torch.randperm(5, device=device),
        lambda device: torch.rand(4, device=device, generator=torch.Generator(device).manual_seed(3)),
    ],
)
def test_factories_give_what_they_do_on_the_cpu(make):
    torch.manual_seed(1)
    made = make("npu")
    torch.manual_seed(1)
    assert made.device.type == "npu"
    assert torch.equal(made.cpu(), make("cpu"))


def test_a_forgotten_move_is_an_error():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2).npu() + torch.ones(2)
    with pytest.raises(TypeError, match="numpy"):
        torch.ones(2).npu().numpy()


def test_views_share_memory():
    base = torch.zeros(2, 3, device="npu")
    base.T[1] = 5
    base.view(-1)[0] = 1
    assert base.tolist() == [[1, 5, 0], [0, 5, 0]]


def test_fresh_memory_is_not_zero():
    assert torch.empty(4, device="npu").isnan().all()
    assert torch.empty_like(torch.ones(4, dtype=torch.int32).npu()).ne(0).all()


def test_the_default_device():
    torch.set_default_device("npu")
    try:
        assert {torch.ones(1).device.type, torch.nn.Linear(2, 2).weight.device.type} == {"npu"}
    finally:
        torch.set_default_device(None)


def test_modules_and_gradients():
    layer, x = torch.nn.Linear(3, 2), torch.randn(4, 3)
    moved = copy.deepcopy(layer).npu()
    layer(x).square().sum().backward()
    moved(x.npu()).square().sum().backward()
    torch.testing.assert_close(moved.weight.grad.cpu(), layer.weight.grad)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_products_accumulate_in_float32(dtype):
    a, b = torch.randn(2, 3, 8, 512).to(dtype)
    expected = (a.float() @ b.float().mT).to(dtype)
    assert torch.equal((a.npu() @ b.npu().mT).cpu(), expected)
    torch.testing.assert_close(torch.einsum("bik,bjk->bij", a.npu(), b.npu()).cpu(), expected)


def test_properties_describe_one_device():
    properties = torch.npu.get_device_properties(0)
    assert (torch.npu.is_available(), torch.npu.device_count(), torch.npu.current_device()) == (True, 1, 0)
    assert properties.name == torch.npu.get_device_name()
    assert properties.vector_core_num == 2 * properties.cube_core_num > 0
    with pytest.raises(RuntimeError, match="one device"):
        torch.npu.set_device("npu:1")


def test_streams_nest():
    side, before = torch.npu.Stream(), torch.npu.current_stream()
    with torch.npu.stream(side):
        assert torch.npu.current_stream() is side
        doubled = torch.ones(2, device="npu") * 2
    before.wait_event(side.record_event())
    assert torch.npu.current_stream() is before
    assert doubled.tolist() == [2, 2]


def test_no_timer_gives_a_number():
    start, end = torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    start.record()
    end.record()
    end.synchronize()
    calls = []
    detail = do_bench(lambda: None, backend="msprof_detail")
    times = [start.elapsed_time(end), do_bench(lambda: calls.append(1)), detail.dur_us, detail.tflops(1e9)]
    assert all(map(math.isnan, [*times, *do_bench(lambda: None, quantiles=[0.2, 0.8])]))
    assert calls == [1]


def test_a_capture_records_and_does_not_execute():
    counter, graph = torch.zeros(1, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        assert torch.npu.is_current_stream_capturing()
        counter += 1
        doubled = counter * 2
    assert counter.item() == 0
    assert doubled.isnan().all()
    graph.replay()
    graph.replay()
    assert (counter.item(), doubled.item()) == (2, 4)


def test_a_replay_sees_new_values_but_not_new_tensors():
    x, scale, graph = torch.ones(2, 2, device="npu"), 3, torch.npu.NPUGraph()
    captured = x
    with torch.npu.graph(graph):
        y = (x @ x.T * scale).sum(0)[:1] + torch.ones(1, device="npu")
    captured.fill_(2)
    x, scale = torch.zeros(2, 2, device="npu"), 0
    graph.replay()
    assert y.tolist() == [49]


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: torch.npu.synchronize(),
        lambda x: torch.npu.current_stream().synchronize(),
        lambda x: x.sum().item(),
        lambda x: x.cpu(),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
    ],
)
def test_synchronising_in_a_capture_is_an_error(wait):
    x = torch.ones(2, device="npu")
    with pytest.raises(RuntimeError, match="while a graph is being captured"), torch.npu.graph(torch.npu.NPUGraph()):
        wait(x)
    assert not torch.npu.is_current_stream_capturing()


def test_a_graph_that_holds_nothing_cannot_be_replayed():
    with pytest.raises(RuntimeError, match="without a preceding successful capture"):
        torch.npu.NPUGraph().replay()


def test_torch_npu_operators():
    x, gamma = torch.randn(3, 8), torch.randn(8)
    normed, _ = torch_npu.npu_rms_norm(x.npu(), gamma.npu(), 1e-3)
    torch.testing.assert_close(normed.cpu(), torch.nn.functional.rms_norm(x, [8], gamma, 1e-3))


@pytest.mark.parametrize(
    ("forward", "backward"),
    [(torch_npu.npu_swiglu, torch_npu.npu_swiglu_backward), (torch.nn.functional.gelu, torch_npu.npu_gelu_backward)],
)
def test_backward_operators_agree_with_autograd(forward, backward):
    x = torch.randn(3, 8, requires_grad=True)
    y = forward(x)
    grad = torch.randn_like(y)
    torch.testing.assert_close(backward(grad.npu(), x.detach().npu()).cpu(), torch.autograd.grad(y, x, grad)[0])


def test_tokens_go_to_their_experts_and_back():
    tokens, experts = torch.tensor([[1.0], [10.0]]).npu(), torch.tensor([[2, 0], [1, 0]]).npu()
    copies, places = torch_npu.npu_moe_token_permute(tokens, experts)
    assert (copies.flatten().tolist(), places.tolist()) == ([1, 10, 10, 1], [3, 0, 2, 1])
    weights = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).npu()
    assert torch_npu.npu_moe_token_unpermute(copies, places, weights).tolist() == [[3], [70]]


@pytest.mark.parametrize("namespace", [lambda: torch_npu, lambda: torch.ops.npu])
def test_a_torch_npu_operator_that_is_lacking_is_named(namespace):
    with pytest.raises(RuntimeError, match=r"does not model `.*npu_fusion_attention`"):
        namespace().npu_fusion_attention(torch.ones(1).npu())
