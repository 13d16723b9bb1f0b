"""The suite for an Ascend host: `pytest -m npu`, under the settings of `npuq worker`, with that worker stopped."""

import shutil
import uuid

import pytest

from npuq_pool.settings import load_settings
from npuq_worker.host import Host
from tests.runner.scripts import with_add
from tests.support.helpers import KERNELS
from tests.support.runner_fixtures import run_in

pytestmark = [
    pytest.mark.npu,
    pytest.mark.skipif(not shutil.which("npu-smi"), reason="no Ascend driver here: npu-smi is not on PATH"),
    pytest.mark.timeout(1200),
]

EXAMPLES = {
    "mainline": ["gemm_relu.py", "rmsnorm.py", "splitk_gemm.py"],
    "adapter": ["a2_gemm.py", "a2_batched_gemm.py", "a2_rmsnorm_graph.py"],
}
GRAPH = """
    import torch, torch_npu

    x, graph = torch.randn(256, 256).npu(), torch.npu.NPUGraph()
    expected = (x + x).relu().cpu()
    with torch.npu.graph(graph):
        y = (x + x).relu()
    graph.replay()
    torch.testing.assert_close(y.cpu(), expected)
"""


class Card:
    """The first free NPU that a toolchain serves."""

    def __init__(self, host, placement):
        self.dialect = placement.toolchain
        self.example = KERNELS / EXAMPLES[self.dialect][0]
        self.sandbox = host.sandbox(placement.toolchain, placement.device.name)
        self.no_device = host.sandbox(placement.toolchain)
        self.soc = placement.device.soc

    def run(self, source, **settings):
        sandbox = self.no_device if settings.get("mode") == "rehearse" else self.sandbox
        return run_in(sandbox, source, **{"kind": "npu", "soc": self.soc, "timeout": 600} | settings)


@pytest.fixture(scope="module", params=EXAMPLES)
def card(request):
    host = Host(load_settings(), "tests")
    chips = host.survey()
    family = ("950",) if request.param == "mainline" else ("a2", "a3")
    devices = [device for device in host.devices if device.family in family and not chips[device.name].pids]
    if request.param not in host.toolchains or not devices:
        pytest.skip(f"this host has no {request.param} toolchain, or no free NPU for it")
    card = Card(host, host.placement(devices[0], dialect=request.param))
    with card.sandbox, card.no_device:
        card.soc = card.run({}, mode="probe").ran_on.soc
        yield card


def test_a_forked_job_can_use_the_device(card):
    probe = card.run({}, mode="probe")
    assert probe.verdict == "passed", probe
    assert not card.sandbox.cold, "only a cold start passes the probe"


@pytest.mark.parametrize("number", range(3))
def test_an_example_passes_and_is_timed(card, number):
    job = card.run(KERNELS / EXAMPLES[card.dialect][number])
    assert job.verdict == "passed", job
    for kernel in job.kernels:
        assert kernel.compile.reached == "binary"
        assert kernel.memory
        assert 0 < kernel.latency.min_us <= kernel.latency.median_us, job
        assert (kernel.throughput.tflops or 0) <= (kernel.throughput.peak_tflops or float("inf"))


def test_the_rehearsal_leaves_nothing_to_compile(card):
    user = uuid.uuid4().hex
    rehearsed, ran = card.run(card.example, mode="rehearse", user=user), card.run(card.example, user=user)
    assert [kernel.compile.reached for kernel in rehearsed.kernels] == ["binary"], rehearsed
    assert [kernel.compile.cached for kernel in ran.kernels] == [True], ran


def test_an_output_that_is_never_written_is_found(card):
    lines = card.example.read_text().splitlines()
    last_store = max(number for number, line in enumerate(lines) if "copy(" in line and " C[" in line)
    del lines[last_store]
    job = card.run("\n".join(lines))
    assert (job.verdict, "output_unwritten" in job.codes) == ("mismatch", True), job


def test_a_profile_has_pipes_and_a_trace(card):
    job = card.run(card.example, profile=True)
    assert max(job.kernels[0].pipes.values(), default=0) > 0, job
    assert any(name.endswith(".trace.json") for name in job.files)


def test_a_graphs_replay_is_timed(card):
    job = card.run(GRAPH)
    assert job.verdict == "passed", job
    assert job.comparisons[0].latency.median_us > 0
    assert job.comparisons[0].baseline_latency.median_us > 0


def test_the_device_serves_the_next_job_after_a_fault(card):
    if card.dialect != "mainline":
        pytest.skip("the adapter clips every copy to its tensor")
    stray = with_add("build({'tl.disable_safe_memory_legalize': True})(a, b)").replace(
        "a[i] = a[i] + b[i]", "C[block * 2**30 + i] = a[i]"
    )
    job = card.run(stray)
    assert (job.verdict, job.suspect) == ("runtime_error", True), job
    assert job.finding("core_exception")
    assert job.files["plog.txt"]
    assert card.run(card.example).verdict == "passed"
