"""`torch.npu` and the `npu` device, as scripts use them."""

import copy
import glob
import math
import os
from functools import partial
from pathlib import Path

import numpy as np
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


def test_the_runtime_takes_only_the_arguments_that_torch_npu_does():
    npu, event = torch.npu, torch.npu.Event()
    for function in (npu.Event, event.record, event.wait, npu.device_count, npu.memory_allocated, npu.default_stream):
        with pytest.raises(TypeError, match="misspelt"):
            function(misspelt=True)
    assert npu.is_bf16_supported(including_emulation=False)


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


def test_the_drivers_nodes_are_there_however_one_asks():
    assert os.path.exists("/dev/davinci_manager")  # noqa: PTH110
    assert Path("/dev/davinci0").is_char_device()
    assert os.access("/dev/davinci0", os.R_OK)
    assert glob.glob("/dev/davinci[0-9]*") == ["/dev/davinci0"]  # noqa: PTH207
    assert {"null", "devmm_svm"} <= {each.name for each in Path("/dev").iterdir()}
    assert not Path("/dev/davinci1").exists()


def test_torch_finds_the_accelerator():
    assert torch.accelerator.current_accelerator().type == "npu"
    torch.accelerator.synchronize()
    torch.accelerator.empty_cache()
    assert torch.accelerator.get_memory_info()[1] == torch.npu.get_device_properties().total_memory
    assert (torch_npu.npu.get_soc_version(), torch.npu.get_device_limit(0)["vector_core_num"]) == (260, 64)


def test_pinned_memory():
    staging = torch.zeros(4, pin_memory=True).copy_(torch.arange(4.0))
    assert [each.is_pinned() for each in (staging, staging[1:], staging.clone())] == [True, True, False]
    [batch] = torch.utils.data.DataLoader(staging, batch_size=4, pin_memory=True)
    assert batch.is_pinned()
    assert batch.to("npu", non_blocking=True).tolist() == [0, 1, 2, 3]
    with torch.device("npu"):
        assert torch.zeros(1).is_npu


@pytest.mark.parametrize("dtype", [torch.float32, torch.float8_e4m3fn])
@pytest.mark.parametrize("where", ["npu", torch.device("npu", 0), {"cpu": "npu:0"}])
def test_a_file_is_loaded_onto_the_device(tmp_path, dtype, where):
    saved = torch.randn(4, 3).to(dtype)
    torch.save({"row": saved[1]}, tmp_path / "golden.pt")
    loaded = torch.load(tmp_path / "golden.pt", map_location=where)["row"]
    assert (loaded.is_npu, loaded.float().tolist()) == (True, saved[1].float().tolist())
    assert torch.load(tmp_path / "golden.pt")["row"].is_cpu


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("layer", [torch.nn.LSTM, torch.nn.GRU, torch.nn.LSTMCell, torch.nn.GRUCell])
def test_a_recurrent_layer_moves_to_the_device_and_computes_there(layer, mode):
    with mode():
        model, x = layer(4, 4), torch.randn(3, 4)
        expected, actual = model(x)[0], model.npu()(x.npu())[0]
    assert actual.is_npu
    torch.testing.assert_close(actual.cpu(), expected)


def test_a_gradient_can_be_checked_numerically():
    assert torch.autograd.gradcheck(torch.sin, torch.randn(3, dtype=torch.float64).npu().requires_grad_())


@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16])
def test_autocast_narrows_products_widens_sums_and_keeps_gradients_whole(narrow):
    layer, x = torch.nn.Linear(8, 4).npu(), torch.randn(3, 8).npu()
    with torch.autocast("npu", dtype=narrow):
        y = layer(x)
        results = [y, y.relu(), y.softmax(-1), y.sum(), y**2, torch.addcmul(y, y, y.float()), x.cpu() @ x.cpu().T]
    assert [each.dtype for each in results] == [narrow] * 2 + [torch.float32] * 5
    assert torch.equal(y, torch.nn.functional.linear(x.to(narrow), layer.weight.to(narrow), layer.bias.to(narrow)))
    results[3].backward()
    assert (layer.bias.grad.dtype, layer.bias.grad.tolist()) == (torch.float32, [3.0] * 4)


def test_a_process_group_of_one_rank():
    torch.distributed.init_process_group("hccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    x, gathered = torch.arange(4.0).npu(), torch.empty(4, device="npu")
    torch.distributed.all_reduce(x)
    torch.distributed.all_gather_into_tensor(gathered, x)
    torch.distributed.destroy_process_group()
    assert gathered.tolist() == [0, 1, 2, 3]


def test_a_scaler_skips_the_step_whose_gradients_overflow():
    weight = torch.nn.Parameter(torch.ones(2).npu())
    optimiser, scaler = torch.optim.SGD([weight], lr=0.5), torch.npu.amp.GradScaler()
    for factor in (math.inf, 1):
        optimiser.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimiser)
        scaler.update()
    assert weight.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    "place", [lambda make: make().npu(), lambda make: make(device="npu"), lambda make: make().to("npu")]
)
def test_a_lazy_module_gets_its_weights_on_the_device(place):
    layers = place(partial(torch.nn.LazyLinear, 3)), place(torch.nn.LazyBatchNorm1d)
    model = torch.nn.Sequential(*layers).double()
    model(torch.randn(4, 5).double().npu()).sum().backward()
    made = [layers[0].weight, layers[0].weight.grad, layers[1].running_mean]
    assert [(each.is_npu, each.dtype, each.shape[-1]) for each in made] == [(True, torch.float64, n) for n in (5, 5, 3)]


def test_dlpack_shares_memory_but_not_with_the_host():
    x = torch.ones(2, 3).npu().T
    shared = [torch.from_dlpack(x), torch.from_dlpack(torch.utils.dlpack.to_dlpack(x))]
    x[0] = 5
    assert [(each.is_npu, each.tolist()) for each in shared] == [(True, x.tolist())] * 2
    with pytest.raises((RuntimeError, BufferError), match="device"):
        np.from_dlpack(x)


def test_a_bare_storage_is_on_the_device():
    storage = torch.UntypedStorage(8, device="npu")
    over_it = torch.empty(0, device="npu").set_(storage).fill_(3)
    moved = over_it.cpu().untyped_storage().to(device="npu")
    assert {each.device.type for each in (storage, moved, over_it.untyped_storage())} == {"npu"}
    assert torch.empty(0, device="npu").set_(moved).tolist() == [3, 3]


def test_a_script_runs_under_the_profiler(tmp_path):
    profiler, ended = torch_npu.profiler, []
    settings = profiler._ExperimentalConfig(profiler_level=profiler.ProfilerLevel.Level1)
    with profiler.profile(
        schedule=profiler.schedule(wait=0, warmup=1, active=1),
        on_trace_ready=ended.append,
        experimental_config=settings,
    ) as run:
        run.step()
    run.export_chrome_trace(tmp_path / "trace.json")
    assert (ended, (tmp_path / "trace.json").read_text()) == ([run], "[]")
