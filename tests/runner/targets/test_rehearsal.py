"""Compiling without the card: the real TileLang calls a stand-in bisheng, and torch_npu is never loaded."""

import uuid

import pytest

from tests.runner.scripts import CHECK, line_of, with_add


def new_user():
    return uuid.uuid4().hex


def test_the_device_run_compiles_nothing_and_still_has_the_whole_record(npu):
    user = new_user()
    npu.script(compiler_warning="unused variable 'tile'")
    rehearsed = npu.rehearse(with_add(), user=user)
    assert rehearsed.verdict is None, rehearsed
    assert [(entry["event"], entry["device"]) for entry in npu.journal()] == [("compile", None), ("compiled", None)]

    npu.reset()
    ran = npu.run(with_add(), user=user)
    assert ran.verdict == "passed", ran
    assert not npu.journal("compile")
    for job, cached in ((rehearsed, False), (ran, True)):
        (kernel,) = job.kernels
        assert (kernel.compile.reached, kernel.compile.cached) == ("binary", cached)
        assert "--npu-arch=dav-3510" in kernel.compile.log
        assert "warning: unused variable 'tile'" in kernel.compile.log
        assert (kernel.memory["ub"].used, kernel.memory["ub"].limit) == (4096, 216 * 1024)
        assert b"add_kernel" in job.files[kernel.source]
    asking = "import torch\nprint(torch.npu.get_device_properties(0).L2_cache_size)"
    assert npu.rehearse(asking, user=user).log == f"{128 * 2**20}\n"
    versions = ran.ran_on.versions
    assert (versions["cann"], versions["bisheng"]) == ("9.2.0", "stand-in clang version 15.0.5")


def test_the_compilers_error_is_final(cardless):
    cardless.script(compiler_error="no matching function for call to 'Add'")
    source = with_add()
    job = cardless.rehearse(source, user=new_user())
    assert job.verdict == "compile_error", job
    finding, (kernel,) = job.finding("compiler_error"), job.kernels
    assert finding.message == "bisheng rejected `add`: add.cpp:12:5: error: no matching function for call to 'Add'"
    assert finding.line == line_of("def add", source)
    assert kernel.compile.reached == "lowered"
    assert kernel.compile.log.endswith("1 error generated.")
    assert b"add_kernel" in job.files["add.cpp"]


def test_a_compilers_segfault_is_a_compile_error(cardless):
    cardless.script(compiler_crash=True)
    job = cardless.rehearse(with_add(), user=new_user())
    assert job.verdict == "compile_error", job
    assert "bisheng crashed (Segmentation fault)" in job.finding("compiler_crash").message
    assert not job.suspect


def test_a_kernel_over_capacity_is_refused_every_time(cardless):
    source = with_add("build(n=2**17, tile=2**16)")
    for _ in range(2):
        job = cardless.rehearse(source)
        assert job.verdict == "compile_error", job
        assert "needs 524288 bytes of UB" in job.finding("over_capacity").message
        assert job.kernels[0].memory["ub"].used == 2**19


def test_a_host_without_a_compiler_does_not_blame_the_kernel(npu):
    source = with_add("import os\nos.environ['PATH'] = ''\n", CHECK)
    assert npu.rehearse(source).verdict is None
    job = npu.run(source)
    assert (job.verdict, job.codes) == ("service_error", ["missing_compiler"])


def test_compile_only_needs_no_device(cardless):
    job = cardless.rehearse(with_add(), compile_only=True)
    assert job.verdict == "compiled", job
    assert (job.kernels[0].compile.reached, job.kernels[0].latency, job.checks) == ("binary", None, [])
    assert not cardless.journal("load", "init", "launch")


@pytest.mark.parametrize(
    "before",
    [
        "torch.set_default_device('npu')\nassert torch.ones(3).device.type == 'npu' and torch.ones(3).is_npu",
        "torch.npu.set_device(0); torch.npu.synchronize(); torch.manual_seed(1); torch.empty(2, device='npu:0')",
        "torch.nn.Linear(1024, 4).npu().half()(a.to(torch.device('npu'), torch.float16))",
        "huge = torch.randn(2**17, 2**17, device='npu'); (huge @ huge).cpu().double().sum()",
        "error = (a.cpu() - torch.ones(1024)).abs().max().item(); print(f'{a.sum():.3f}', a); assert error < 1e-3",
        "assert torch.allclose(a, b) and torch.equal(a, b) and (a == b).all()",
        "sizes = torch.tensor([512, 512]); assert int(sizes.sum()) == 1024",
        "from tilelang.profiler import do_bench\nprint(1 / do_bench(lambda: a + b, backend='msprof'))",
        "graph = torch.npu.NPUGraph()\nwith torch.npu.graph(graph): c = a + b\ngraph.replay()",
        "assert torch.npu.get_device_properties(0).cube_core_num == 32",
    ],
)
def test_a_rehearsal_gets_past_what_scripts_do_before_a_kernel(cardless, before):
    job = cardless.rehearse(with_add(f"{before}\n", CHECK), compile_only=True)
    assert (job.verdict, job.codes) == ("compiled", []), job


@pytest.mark.parametrize(
    "source",
    [
        with_add("build(tile=a.int().max().item())"),
        with_add("torch_npu.npu_rms_norm(a, b)"),
        with_add("raise ValueError"),
        with_add("import os; os.abort()"),
        with_add().replace("T.Kernel(blocks)", "T.Kernel(torch.npu.get_device_properties(0).clock_rate)"),
        with_add().replace("T.Kernel(blocks)", "T.Kernel(torch.npu.get_device_limit(0)['cube_core_num'])"),
    ],
    ids=["an integer of the device's", "an operator", "an exception", "a crash", "a property", "a query"],
)
def test_whatever_else_stops_it_leaves_the_verdict_to_the_device(cardless, source):
    job = cardless.rehearse(source)
    assert (job.verdict, job.kernels) == (None, []), job


def test_the_cython_launcher_is_built_but_not_loaded(cardless):
    """Its library links to the driver's. What the stand-in compiler writes could not be loaded at all."""
    source = with_add("tilelang.compile(program(), out_idx=-1, execution_backend='cython')(a, b)")
    job = cardless.rehearse(source, compile_only=True)
    assert job.verdict == "compiled", job
    assert "bisheng" in job.kernels[0].compile.log
